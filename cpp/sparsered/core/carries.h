// The scratch through which a fold joins the segments that its partition splits.
//
// A tile writes out all the segments that it finishes but the first, which may have begun earlier.
// That one's state goes to the tile's *head*, and the state of its trailing entries to its *tail*.
// A second pass merges each head with the tails before it.
#pragma once

#include "sparsered/core/arguments.h"
#include "sparsered/core/dtypes.h"
#include "sparsered/core/partition.h"
#include "sparsered/core/states.h"

namespace sparsered {

struct alignas(8) Split {
  int32_t segment;       // the first that the tile finishes, or kAbsent
  int32_t tiles_behind;  // whose tails belong to it

  // `slots` are those of the tile's first segment.
  template <class Index>
  static SPARSERED_INLINE Split of(const Partition& partition, const Tile& tile,
                                   const Span<Index>& slots) {
    if (tile.segments == 0) return {kAbsent, 0};
    const Index first = tile.first_slot;
    const std::make_unsigned_t<Index> behind = first - clamp<Index>(slots.begin, 0, first);
    return {static_cast<int32_t>(tile.first_segment),
            static_cast<int32_t>(ceil_div(behind, partition.items))};
  }
};

// Tiles are numbered through the whole batch. Heads and tails hold `width` states each.
template <class State>
class Carries {
 public:
  Carries(void* scratch, int64_t tiles, int64_t width)
      : count_(tiles),
        width_(width),
        states_(static_cast<State*>(scratch)),
        splits_(reinterpret_cast<Split*>(states_ + 2 * count_ * width_)) {}

  // With a state for each feature.
  Carries(void* scratch, const ProductShape& shape, const Partition& partition)
      : Carries(scratch, shape.batch * partition.tiles(), shape.width()) {}

  static int64_t bytes(int64_t tiles, int64_t width) {
    return tiles * (2 * width * sizeof(State) + sizeof(Split));
  }

  static int64_t bytes(const ProductShape& shape, const Partition& partition) {
    return bytes(shape.batch * partition.tiles(), shape.width());
  }

  SPARSERED_INLINE int64_t count() const { return count_; }
  SPARSERED_INLINE Split& split(int64_t tile) const { return splits_[tile]; }
  SPARSERED_INLINE State* head(int64_t tile) const { return states_ + 2 * tile * width_; }
  SPARSERED_INLINE State* tail(int64_t tile) const { return head(tile) + width_; }

 private:
  int64_t count_, width_;
  State* states_;
  Split* splits_;
};

inline int64_t sum_carries_bytes(const ProductShape& shape, const Partition& partition) {
  return visit_dtype(shape.dtype, [&]<class T>() {
    return Carries<Sum<Accumulator<T>>>::bytes(shape, partition);
  });
}

}  // namespace sparsered

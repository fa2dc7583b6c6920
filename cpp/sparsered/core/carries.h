// The scratch through which a fold joins the segments that its partition splits.
//
// Every tile leaves the state of its trailing entries in its *tail*. A tile that finishes a segment
// begun earlier leaves its own part in its *head*. A second pass merges the tails and the head.
#pragma once

#include "sparsered/core/arguments.h"
#include "sparsered/core/partition.h"

namespace sparsered {

struct Split {
  int32_t segment;
  int32_t tiles_behind;  // 0 where the tile finishes no split segment
};

// Tiles are numbered through the whole batch. Heads and tails hold one state a feature.
template <class State>
class Carries {
 public:
  Carries(void* scratch, const ProductShape& shape, const Partition& partition)
      : count_(shape.batch * partition.tiles()),
        width_(shape.width()),
        scratch_(static_cast<char*>(scratch)) {}

  SPARSERED_INLINE int64_t count() const { return count_; }
  int64_t bytes() const { return split_bytes() + 2 * count_ * width_ * sizeof(State); }

  SPARSERED_INLINE Split& split(int64_t tile) const {
    return reinterpret_cast<Split*>(scratch_)[tile];
  }
  SPARSERED_INLINE State* head(int64_t tile) const {
    return reinterpret_cast<State*>(scratch_ + split_bytes()) + 2 * tile * width_;
  }
  SPARSERED_INLINE State* tail(int64_t tile) const { return head(tile) + width_; }

 private:
  SPARSERED_INLINE int64_t split_bytes() const {
    return round_up<int64_t>(count_ * sizeof(Split), 128);
  }

  int64_t count_, width_;
  char* scratch_;
};

}  // namespace sparsered

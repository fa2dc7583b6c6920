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

SPARSERED_INLINE Split find_split(const ProductArgs& args, const Partition& partition,
                                  int64_t batch, int64_t index) {
  Split split;
  args.visit_pattern(batch, [&](const auto& pattern) {
    const Tile tile = partition.tile(pattern, index);
    split.segment = static_cast<int32_t>(tile.first_segment);
    const int64_t entries = tile.segments > 0 ? tile.behind(tile.slots(pattern, 0)) : 0;
    split.tiles_behind = static_cast<int32_t>(ceil_div(entries, partition.items));
  });
  return split;
}

// Tiles are numbered through the whole batch. Heads and tails hold one state a feature.
template <class State>
class Carries {
 public:
  Carries(void* scratch, const ProductShape& shape, const Partition& partition)
      : count_(shape.batch * partition.tiles()),
        width_(shape.width()),
        states_(static_cast<State*>(scratch)) {}

  SPARSERED_INLINE int64_t count() const { return count_; }
  int64_t bytes() const { return 2 * count_ * width_ * sizeof(State); }

  SPARSERED_INLINE State* head(int64_t tile) const { return states_ + 2 * tile * width_; }
  SPARSERED_INLINE State* tail(int64_t tile) const { return head(tile) + width_; }

 private:
  int64_t count_, width_;
  State* states_;
};

}  // namespace sparsered

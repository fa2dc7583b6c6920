// Offsets for sorted ids, and the milestones of any offsets.
#include <algorithm>

#include "sparsered/cpu/backend.h"

namespace sparsered::cpu {
namespace {

// Going backwards, each segment's first entry writes last, and needs no branch to be found.
template <class Index>
void find_starts(const StartsArgs& args, int64_t batch) {
  const int64_t segments = args.shape.segments, entries = args.shape.entries;
  const Index* const ids = static_cast<const Index*>(args.ids) + batch * entries;
  Index* const offsets = static_cast<Index*>(args.offsets) + batch * (segments + 1);
  std::fill_n(offsets, segments + 1, entries);
  for (int64_t i = entries - 1; i >= 0; --i) {
    if (in_range<Index>(ids[i], segments)) offsets[ids[i]] = i;
  }
  for (int64_t s = segments - 1; s >= 0; --s) offsets[s] = lesser(offsets[s], offsets[s + 1]);
}

}  // namespace

void Backend::run(const StartsArgs& args, void*) const {
  workers.for_each(args.shape.batch, [&](int64_t batch) {
    (args.shape.wide_indices ? find_starts<int64_t> : find_starts<int32_t>)(args, batch);
  });
}

void Backend::run(const MilestoneArgs& args) const {
  constexpr int64_t kPerTask = 2048;
  workers.for_each_range(args.shape.batch * args.count(), kPerTask, [&](auto begin, auto end) {
    for (int64_t i = begin; i < end; ++i) {
      args.shape.wide_indices ? args.find<int64_t>(i) : args.find<int32_t>(i);
    }
  });
}

}  // namespace sparsered::cpu

// The group engine: a counting sort. Each *part* of the entries counts its own ids, and a running
// sum over (segment, part) then tells each part where to put them, which keeps the sort stable.
#include <algorithm>
#include <utility>

#include "sparsered/cpu/backend.h"

namespace sparsered::cpu {
namespace {

// At most so many that the counts take no more room than the entries.
int64_t parts_of(const GroupShape& shape) {
  return clamp<int64_t>(shape.entries / greater<int64_t>(shape.segments, 1 << 16), 1, 16);
}

// With a gap, or threads that count few segments would fight over one cache line.
int64_t counts_per_part(const GroupShape& shape) { return shape.segments + 1 + 32; }

template <class Index>
void group(const Workers& workers, const GroupArgs& args, void* scratch) {
  const GroupShape& shape = args.shape;
  // A stable sort has one answer, so this may depend on the threads.
  const int64_t parts = clamp<int64_t>(workers.threads, 1, parts_of(shape));
  const int64_t part_size = ceil_div(shape.entries, parts);
  const int64_t num_keys = shape.segments + 1;
  const auto counts_of = [=](int64_t task) {
    return static_cast<Index*>(scratch) + task * counts_per_part(shape);
  };
  const auto for_each_key = [&](int64_t task, auto body) {
    const Index* ids = static_cast<const Index*>(args.ids) + task / parts * shape.entries;
    const int64_t first = task % parts * part_size, absent = shape.segments;
    for (int64_t i = first, end = lesser(first + part_size, shape.entries); i < end; ++i) {
      body(i, in_range<int64_t>(ids[i], absent) ? ids[i] : absent);
    }
  };

  workers.for_each(shape.batch * parts, [&](int64_t task) {
    Index* counts = counts_of(task);
    std::fill_n(counts, num_keys, 0);
    for_each_key(task, [&](int64_t, int64_t key) { ++counts[key]; });
  });
  workers.for_each(shape.batch, [&](int64_t element) {
    Index* offsets = static_cast<Index*>(args.offsets) + element * num_keys;
    Index slot = 0;
    for (int64_t key = 0; key < num_keys; ++key) {
      offsets[key] = slot;
      for (int64_t part = 0; part < parts; ++part) {
        const Index count = std::exchange(counts_of(element * parts + part)[key], slot);
        slot += count;
      }
    }
  });
  workers.for_each(shape.batch * parts, [&](int64_t task) {
    Index* next_slot = counts_of(task);
    Index* order = static_cast<Index*>(args.order) + task / parts * shape.entries;
    for_each_key(task, [&](int64_t i, int64_t key) { order[next_slot[key]++] = i; });
  });
}

}  // namespace

int64_t Backend::group_scratch_bytes(const GroupShape& shape) {
  return shape.batch * parts_of(shape) * counts_per_part(shape) * (shape.wide_indices ? 8 : 4);
}

void Backend::run(const GroupArgs& args, void* scratch) const {
  (args.shape.wide_indices ? group<int64_t> : group<int32_t>)(workers, args, scratch);
}

}  // namespace sparsered::cpu

// The group engine: a stable radix sort of the ids, on their significant bits.
#include <bit>
#include <utility>

#include "sparsered/cuda/backend.h"
#include "sparsered/cuda/radix_pass.cuh"

namespace sparsered::cuda {
namespace {

// A search for each segment costs the same however many of them are empty.
template <class Index>
__global__ void find_offsets(const GroupShape shape, const uint32_t* keys, Index* offsets) {
  const int64_t i = thread_in_grid(), size = shape.segments + 1;
  if (i >= shape.batch * size) return;
  const uint32_t key = i % size;
  keys += i / size * shape.entries;
  offsets[i] = count_while(shape.entries, [&](int64_t slot) { return keys[slot] < key; });
}

// The scratch holds two arrays that the passes write in turn, and the counts.
template <class Pass>
class Sort {
  using Index = typename Pass::Position;
  using Item = typename Pass::Item;

 public:
  explicit Sort(const GroupShape& shape)
      : shape_(shape), tiles_(ceil_div(shape.entries, Pass::kTile)) {
    const int bits = greater<int>(std::bit_width<uint64_t>(shape.segments), 2);
    passes_ = ceil_div(bits, kMaxDigitBits);
    digit_bits_ = ceil_div(bits, passes_);
  }

  int64_t scratch_bytes() const {
    return array_bytes(0) + array_bytes(1) +
           (shape_.batch * (tiles_ + 1) * sizeof(Index) << digit_bits_);
  }

  void run(cudaStream_t stream, const GroupArgs& args, void* scratch) const {
    Pass pass{shape_, tiles_, 0, 1u << digit_bits_, static_cast<const Index*>(args.ids)};
    char* const second = static_cast<char*>(scratch) + array_bytes(0);
    pass.sorted = static_cast<Item*>(scratch);
    pass.items = reinterpret_cast<Item*>(second);
    pass.counts = reinterpret_cast<Index*>(second + array_bytes(1));
    for (int i = 0; i < passes_; ++i, pass.shift += digit_bits_, pass.ids = nullptr) {
      if (i == passes_ - 1) pass.order = static_cast<Index*>(args.order);
      launch_pass(stream, pass);
      std::swap(pass.items, pass.sorted);
    }
    Launch{stream, ceil_div(shape_.batch * (shape_.segments + 1), kThreads), kThreads}(
        find_offsets<Index>, shape_, reinterpret_cast<uint32_t*>(pass.items),
        static_cast<Index*>(args.offsets));
  }

 private:
  // The last pass writes bare keys.
  int64_t array_bytes(int first_pass) const {
    const int64_t size = round_up(shape_.batch * shape_.entries, kWarpSize);
    const int later = passes_ - 1 - first_pass;
    return later < 0 ? 0 : size * (later == 0 ? sizeof(uint32_t) : sizeof(Item));
  }

  GroupShape shape_;
  uint32_t tiles_;
  int passes_, digit_bits_;
};

template <class Body>
auto visit_sort(const GroupShape& shape, const Body& body) {
  if (shape.wide_indices) return body(Sort<RadixPass<int64_t, kKeysPerThread / 2>>(shape));
  if (shape.entries < kMaxShortSort)
    return body(Sort<RadixPass<int32_t, kKeysPerThread / 4>>(shape));
  return body(Sort<RadixPass<int32_t, kKeysPerThread>>(shape));
}

}  // namespace

int64_t Backend::group_scratch_bytes(const GroupShape& shape) {
  return visit_sort(shape, [](const auto& sort) { return sort.scratch_bytes(); });
}

void Backend::run(const GroupArgs& args, void* scratch) const {
  visit_sort(args.shape, [&](const auto& sort) { sort.run(stream, args, scratch); });
}

}  // namespace sparsered::cuda

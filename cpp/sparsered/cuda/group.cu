// The group engine: one stable radix sort of (batch element, id) keys, on their significant bits.
#include <bit>
#include <cub/device/device_radix_sort.cuh>

#include "sparsered/cuda/backend.h"
#include "sparsered/cuda/launch.cuh"
#include "sparsered/cuda/tuning.h"

namespace sparsered::cuda {
namespace {

// Each batch element has a key for every segment, and one more for its absent entries.
__host__ __device__ int64_t keys_per_element(const GroupShape& shape) { return shape.segments + 1; }

// Sorts `shape.batch` elements whose keys together fit 32 bits.
struct Sort {
  GroupShape shape;

  int64_t size() const { return shape.batch * shape.entries; }
  int64_t key_bytes() const { return round_up(size() * 4, 256); }
  int64_t position_bytes() const { return round_up(size() * (shape.wide_indices ? 8 : 4), 256); }
  // CUB's own size query needs a GPU. It takes about 1 KiB for every few thousand keys.
  int64_t cub_bytes() const { return size() + (1 << 20); }
  int64_t bytes() const { return 2 * key_bytes() + position_bytes() + cub_bytes(); }
};

Sort largest_sort(GroupShape shape) {
  shape.batch = lesser(shape.batch, (int64_t{1} << 32) / keys_per_element(shape));
  return {shape};
}

template <class Index>
__global__ void make_keys(const GroupShape shape, const Index* ids, uint32_t* keys,
                          Index* positions) {
  const int64_t i = thread_in_grid();
  if (i >= shape.batch * shape.entries) return;
  const int64_t batch = shape.batch == 1 ? 0 : i / shape.entries, id = ids[i];
  keys[i] = batch * keys_per_element(shape) + (in_range(id, shape.segments) ? id : shape.segments);
  positions[i] = i - batch * shape.entries;
}

// A search for each segment costs the same however many of them are empty.
template <class Index>
__global__ void find_offsets(const GroupShape shape, const uint32_t* keys, Index* offsets) {
  const int64_t key = thread_in_grid();
  if (key >= shape.batch * keys_per_element(shape)) return;
  keys += key / keys_per_element(shape) * shape.entries;
  offsets[key] = count_while(shape.entries, [&](int64_t slot) { return keys[slot] < key; });
}

template <class Index>
void run_sort(cudaStream_t stream, const Sort& sort, const Index* ids, Index* offsets, Index* order,
              char* scratch) {
  const int64_t num_keys = sort.shape.batch * keys_per_element(sort.shape);
  const int bits = std::bit_width(static_cast<uint64_t>(num_keys - 1));
  cub::DoubleBuffer keys(reinterpret_cast<uint32_t*>(scratch),
                         reinterpret_cast<uint32_t*>(scratch + sort.key_bytes()));
  cub::DoubleBuffer positions(order, reinterpret_cast<Index*>(scratch + 2 * sort.key_bytes()));
  // CUB swaps buffers every 8 bits; starting in the right one saves the copy below.
  positions.selector = ceil_div(bits, 8) % 2;

  Launch{stream, ceil_div(sort.size(), kThreads), kThreads}(make_keys<Index>, sort.shape, ids,
                                                            keys.Current(), positions.Current());
  size_t cub_bytes = sort.cub_bytes();
  check(cub::DeviceRadixSort::SortPairs(scratch + sort.bytes() - cub_bytes, cub_bytes, keys,
                                        positions, sort.size(), 0, bits, stream));
  if (positions.Current() != order) {
    check(cudaMemcpyAsync(order, positions.Current(), sort.size() * sizeof(Index),
                          cudaMemcpyDeviceToDevice, stream));
  }
  Launch{stream, ceil_div(num_keys, kThreads), kThreads}(find_offsets<Index>, sort.shape,
                                                         keys.Current(), offsets);
}

template <class Index>
void group(cudaStream_t stream, const GroupArgs& args, void* scratch) {
  const GroupShape& shape = args.shape;
  Sort sort = largest_sort(shape);
  for (int64_t first = 0; first < shape.batch; first += sort.shape.batch) {
    sort.shape.batch = lesser(sort.shape.batch, shape.batch - first);
    run_sort(stream, sort, static_cast<const Index*>(args.ids) + first * shape.entries,
             static_cast<Index*>(args.offsets) + first * keys_per_element(shape),
             static_cast<Index*>(args.order) + first * shape.entries, static_cast<char*>(scratch));
  }
}

}  // namespace

int64_t Backend::group_scratch_bytes(const GroupShape& shape) {
  return largest_sort(shape).bytes();
}

void Backend::run(const GroupArgs& args, void* scratch) const {
  (args.shape.wide_indices ? group<int64_t> : group<int32_t>)(stream, args, scratch);
}

}  // namespace sparsered::cuda

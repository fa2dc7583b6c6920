// How a block stages its tile of the partition in shared memory.
#pragma once

#include "sparsered/core/partition.h"
#include "sparsered/cuda/pack.cuh"
#include "sparsered/cuda/tuning.h"
#include "sparsered/cuda/warp.cuh"

namespace sparsered::cuda {

// Calls `store(i, stage(column, read(position, exists)))` for each of the tile's entries, then for
// absent ones up to a multiple of kBatch. A thread takes kBatch entries through each step together,
// so that their loads overlap.
template <int kBatch, int kBlockThreads, class Index, class Read, class Stage, class Store>
__device__ __forceinline__ void stage_entries(const Pattern<Index>& pattern, const Tile& tile,
                                              const Read& read, const Stage& stage,
                                              const Store& store) {
  const int padded = round_up<uint32_t>(tile.entries, kBatch);
  // Threads are rotated within each window of entries, so that a warp's load takes one cache line.
  constexpr int kWindow = kBatch * kBlockThreads, kLast = kWindow - kBlockThreads;
  const int turned = threadIdx.x + (-tile.first_slot & (kWarpSize - 1));
  const int last_ahead = turned < kBlockThreads ? kLast : kLast - kWindow;
#pragma unroll 1
  for (int window = 0; window < padded; window += kWindow) {
    const int first = window + turned;
    int64_t slot = tile.first_slot + first;
    asm volatile("" : "+l"(slot));  // or every address gets registers of its own for the whole loop
    const auto each = [&](int end, const auto& step) {
#pragma unroll
      for (int k = 0; k < kBatch; ++k) {
        const int ahead = k < kBatch - 1 ? k * kBlockThreads : last_ahead;
        step(k, ahead, ahead < end - first);
      }
    };
    Index columns[kBatch];
    decltype(read(0, false)) values[kBatch];
    each(tile.entries, [&](int k, int ahead, bool exists) {
      columns[k] = load_once_if(exists, pattern.columns + slot + ahead, Index{kAbsent});
    });
    if (pattern.order) {
      Index positions[kBatch];
      each(tile.entries, [&](int k, int ahead, bool exists) {
        positions[k] = load_once_if(exists, pattern.order + slot + ahead, Index{0});
      });
      each(0, [&](int k, int, bool) {
        values[k] = read(pattern.checked_position(positions[k]), true);
      });
    } else {
      each(tile.entries,
           [&](int k, int ahead, bool exists) { values[k] = read(slot + ahead, exists); });
    }
    decltype(stage(0, values[0])) staged[kBatch];
    each(0, [&](int k, int, bool) {
      staged[k] = stage(pattern.checked_column(columns[k]), values[k]);
    });
    each(padded, [&](int k, int ahead, bool exists) {
      if (exists) store(first + ahead, staged[k]);
    });
  }
}

// Staged values that one thread reads together, with as few instructions as their size allows.
template <class T, int kCount>
struct alignas(lesser<size_t>(sizeof(T) * kCount, 16)) Run {
  T at[kCount];

  static __device__ __forceinline__ Run load(const T* from) {
    return *reinterpret_cast<const Run*>(from);
  }
};

}  // namespace sparsered::cuda

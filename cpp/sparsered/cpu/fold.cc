// The fold engine's fast path: each segment adds up its entries' weighted rows.
//
// A task takes one tile of the partition and sweeps it once for each *strip*, which is as many
// features as the registers hold. The segments that tiles split are joined afterwards, in order.
#include "sparsered/core/carries.h"
#include "sparsered/core/states.h"
#include "sparsered/cpu/backend.h"
#include "sparsered/cpu/dispatch.h"
#include "sparsered/cpu/simd.h"
#include "sparsered/cpu/tile.h"

namespace sparsered::cpu {
namespace {

constexpr int kMaxStripVectors = 8;
constexpr int64_t kCachedBytes = 16 << 20;

template <class T, template <class> class State>
struct FoldTask {
  using Acc = Accumulator<T>;
  static_assert(sizeof(State<Acc>) == sizeof(Acc),
                "carries take a vector of states as that many scalar states");

  const FoldArgs& args;
  const Partition& partition;
  const Carries<State<Acc>>& carries;
  int64_t task;

  int64_t batch() const { return task / partition.tiles(); }

  template <int kRegisterBytes>
  SPARSERED_INLINE void run() const {
    constexpr int kLanes = kRegisterBytes / sizeof(Acc);
    StagedTile tile;
    Acc staged[kMaxTileItems + kTilePadding];
    args.visit_pattern(batch(), [&](const auto& pattern) {
      tile.stage(partition, pattern, task % partition.tiles());
    });
    carries.split(task) = tile.split;
    for (int64_t head = 0; head < args.shape.heads; ++head) {
      const Acc* const weights = find_weights(tile, head, staged);
      if (args.shape.features == 1) {
        multiply_scalars<kLanes>(tile, weights, head, staged);
        fold_scalars<kLanes>(tile, staged, head);
      } else {
        fold_head<kLanes>(tile, weights, head * args.shape.features);
      }
    }
  }

  // In place where they can be, and else copied to `weights`.
  SPARSERED_INLINE const Acc* find_weights(const Tile tile, int64_t head, Acc* weights) const {
    const T* values = args.values.of<T>(batch());
    const int64_t heads = args.shape.heads;
    if (!values) {
      std::fill_n(weights, tile.entries, Acc{1});
    } else if (heads == 1 && !args.order.data) {
      if constexpr (std::is_same_v<T, Acc>) return values + tile.first_slot;
      for (int i = 0; i < tile.entries; ++i)
        weights[i] = Simd<T, 1>::load(values + tile.first_slot + i);
    } else {
      args.visit_pattern(batch(), [&](const auto& pattern) {
        for (int i = 0; i < tile.entries; ++i) {
          weights[i] =
              Simd<T, 1>::load(values + pattern.position(tile.first_slot + i) * heads + head);
        }
      });
    }
    return weights;
  }

  template <int kLanes>
  SPARSERED_INLINE void multiply_scalars(const StagedTile& tile, const Acc* weights, int64_t head,
                                         Acc* messages) const {
    const int64_t heads = args.shape.heads;
    const T* const x = args.x.of<T>(batch()) + head;
    const int entries = tile.entries;
    int32_t any_absent = 0;
    for (int i = 0; i < entries; ++i) any_absent |= tile.columns[i];
    int i = 0;
    for (; heads == 1 && any_absent >= 0 && i + kLanes <= entries; i += kLanes) {
      Vector<Acc, kLanes> gathered;
      SPARSERED_UNROLL
      for (int k = 0; k < kLanes; ++k) gathered[k] = Simd<T, 1>::load(x + tile.columns[i + k]);
      Simd<Acc, kLanes>::store(messages + i, Simd<Acc, kLanes>::load(weights + i) * gathered);
    }
    for (; i < entries; ++i) {
      const int32_t column = tile.columns[i];
      messages[i] =
          __builtin_expect(column < 0, 0) ? 0 : weights[i] * Simd<T, 1>::load(x + column * heads);
    }
    std::fill_n(messages + entries, kTilePadding, 0);
  }

  // With one feature, vectors run along the entries. A short segment is one masked vector, and so
  // has no branch to mispredict.
  template <int kLanes>
  SPARSERED_INLINE void fold_scalars(const StagedTile& tile, const Acc* messages,
                                     int64_t head) const {
    using Values = Vector<Acc, kLanes>;
    const int64_t heads = args.shape.heads;
    const auto fold_run = [&](int first, int stop) __attribute__((always_inline)) {
      Values sums{};
      for (; stop - first > kLanes; first += kLanes)
        sums += Simd<Acc, kLanes>::load(messages + first);
      const Values rest = Simd<Acc, kLanes>::load(messages + first);
      sums += lane_numbers<Acc, kLanes>() < static_cast<Acc>(stop - first) ? rest : Values{};
      return State<Acc>::lift(sum_lanes<Acc, kLanes>(sums));
    };
    const auto fold_segment = [&](int local) __attribute__((always_inline)) {
      return fold_in_runs<kMaxRun * kLanes>(tile.bounds[local], tile.bounds[local + 1], fold_run);
    };
    T* const out = args.out_row<T>(batch(), tile.first_segment) + head;
    carries.head(task)[head] = fold_segment(0);
    for (int local = 1, segments = tile.segments; local < segments; ++local) {
      Simd<T, 1>::store(out + local * heads, fold_segment(local).finish());
    }
    carries.tail(task)[head] = fold_segment(tile.segments);
  }

  // A head narrower than a register uses narrower vectors. Otherwise the last vector overlaps the
  // one before it, and rewrites the same results.
  template <int kLanes, int kMaxVectors = kMaxStripVectors>
  SPARSERED_INLINE void fold_head(const StagedTile& tile, const Acc* weights, int64_t begin) const {
    const int64_t features = args.shape.features, end = begin + features;
    if constexpr (kLanes > 2) {
      if (features < kLanes) return fold_head<kLanes / 2, 2>(tile, weights, begin);
    }
    for (int64_t first = begin; first < end; first += kMaxVectors * kLanes) {
      const int64_t stop = lesser(first + kMaxVectors * kLanes, end);
      fold_strip<kLanes, kMaxVectors>(tile, weights, lesser(first, end - kLanes), stop);
    }
  }

  template <int kLanes, int kVectors>
  SPARSERED_INLINE void fold_strip(const StagedTile& tile, const Acc* weights, int64_t begin,
                                   int64_t end) const {
    if constexpr (kVectors > 1) {
      if (end - begin <= (kVectors - 1) * kLanes) {
        return fold_strip<kLanes, kVectors - 1>(tile, weights, begin, end);
      }
    }
    using Lanes = Simd<T, kLanes>;
    using States = Each<State<typename Lanes::Values>, kVectors>;
    const int64_t width = args.shape.width(), last = end - begin - kLanes;
    const auto offset = [last](int v) { return v == kVectors - 1 ? last : v * kLanes; };
    const T* const x = args.x.of<T>(batch()) + begin;
    T* out = args.out_row<T>(batch(), tile.first_segment) + begin;
    // Rows that come from memory are asked for earlier, and to their last cache line.
    constexpr int kStripBytes = kVectors * kLanes * sizeof(T);
    const bool is_large = args.shape.columns * width * int64_t{sizeof(T)} > kCachedBytes;
    const int ahead =
        is_large ? clamp(4096 / kStripBytes, kPrefetchDistance, kTilePadding) : kPrefetchDistance;

    const auto fold_run = [&](int first, int stop) __attribute__((always_inline)) {
      States states = States::identity();
      for (int i = first; i < stop; ++i) {
        prefetch_row<kStripBytes>(x, tile.columns[i + ahead], width * sizeof(T));
        if (is_large)
          prefetch_row<1>(x + (end - begin - 1), tile.columns[i + ahead], width * sizeof(T));
        if (tile.columns[i] < 0) [[unlikely]]
          continue;
        const T* row = x + tile.columns[i] * width;
        SPARSERED_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          states.at[v].merge(states.at[v].lift(weights[i] * Lanes::load(row + offset(v))));
        }
      }
      return states;
    };

    for (int local = 0; local <= tile.segments; ++local, out += width) {
      const States states =
          fold_in_runs<kMaxRun>(tile.bounds[local], tile.bounds[local + 1], fold_run);
      const bool is_tail = local == tile.segments;
      if (is_tail || local == 0) [[unlikely]] {
        State<Acc>* carry = (is_tail ? carries.tail(task) : carries.head(task)) + begin;
        SPARSERED_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const auto state = states.at[v];
          std::memcpy(static_cast<void*>(carry + offset(v)), &state, sizeof state);
        }
      } else {
        SPARSERED_UNROLL
        for (int v = 0; v < kVectors; ++v) Lanes::store(out + offset(v), states.at[v].finish());
      }
    }
  }

  void join() const {
    const Split split = carries.split(task);
    if (split.segment == kAbsent) return;
    T* out = args.out_row<T>(batch(), split.segment);
    for (int64_t feature = 0; feature < args.shape.width(); ++feature) {
      State<Acc> state = merge_range(task - split.tiles_behind, task,
                                     [&](int64_t tile) { return carries.tail(tile)[feature]; });
      state.merge(carries.head(task)[feature]);
      Simd<T, 1>::store(out + feature, state.finish());
    }
  }
};

void fold(const Workers& workers, const FoldArgs& args, const Partition& partition,
          int64_t tiles_per_chunk, const PrepareChunk& prepare, void* scratch) {
  visit_dtype(args.shape.dtype, [&]<class T>() {
    const Carries<Sum<Accumulator<T>>> carries(scratch, args.shape, partition);
    const auto task = [&](int64_t i) { return FoldTask<T, Sum>{args, partition, carries, i}; };
    for (int64_t first = 0; first < partition.tiles(); first += tiles_per_chunk) {
      const int64_t tiles = lesser(tiles_per_chunk, partition.tiles() - first);
      prepare(first / tiles_per_chunk);
      workers.for_each(args.shape.batch * tiles, [&](int64_t i) {
        run_vectorized(task(i / tiles * partition.tiles() + first + i % tiles));
      });
    }

    workers.for_each_range(carries.count(), joins_per_task(args.shape), [&](auto begin, auto end) {
      for (int64_t i = begin; i < end; ++i) task(i).join();
    });
  });
}

Partition chunked_partition(const ProductShape& shape) {
  return {shape.segments, shape.entries, kChunkGrain};
}

}  // namespace

int64_t Backend::fold_scratch_bytes(const ProductShape& shape) {
  return sum_carries_bytes(shape, partition_of(shape));
}

int64_t Backend::chunked_fold_scratch_bytes(const ProductShape& shape) {
  return sum_carries_bytes(shape, chunked_partition(shape));
}

void Backend::run(const FoldArgs& args, void* scratch) const {
  const Partition partition = partition_of(args.shape);
  fold(workers, args, partition, partition.tiles(), [](int64_t) {}, scratch);
}

void Backend::run(const FoldArgs& args, const PrepareChunk& prepare, void* scratch) const {
  fold(workers, args, chunked_partition(args.shape), args.shape.columns / kChunkGrain, prepare,
       scratch);
}

}  // namespace sparsered::cpu

// The messages of a product: x's rows or elements, times their entries' weights.
#pragma once

#include "sparsered/core/arguments.h"
#include "sparsered/cuda/pack.cuh"
#include "sparsered/cuda/runs.cuh"

namespace sparsered::cuda {

// An entry's weight, which stays in its stored type until it is used.
template <class T>
__device__ __forceinline__ Pack<T, 1> read_weight(const T* values, int64_t position, bool exists) {
  const auto* word = reinterpret_cast<const typename Pack<T, 1>::Word*>(values) + position;
  return {
      load_once_if(exists & (values != nullptr), word, Pack<T, 1>::of([](int) { return 1; }).word)};
}

// A lane's pack of the row x[column], times a weight. With one head the weight is staged, and with
// several each lane fetches its own.
template <class T, int kPackWidth, bool kManyHeads>
class ScaledRows {
 public:
  using Args = FoldArgs;
  using Layout = Runs<ScaledRows>;
  static constexpr int kWidth = kPackWidth;

  struct Staged {
    int32_t column;
    std::conditional_t<kManyHeads, int64_t, Accumulator<T>> position_or_weight;
  };
  struct Fetched {
    Pack<T, kWidth> rows[kRowsInFlight];
    Accumulator<T> weights[kRowsInFlight];
  };

  static constexpr int blocks_per_sm(size_t) { return kFoldBlocksPerSm; }

  ScaledRows() = default;
  __device__ ScaledRows(const FoldArgs& args, int64_t batch)
      : x_(args.x.of<T>(batch)),
        values_(args.values.of<T>(batch)),
        row_bytes_(args.row_bytes),
        heads_(args.shape.heads),
        features_(args.shape.features) {}

  // The messages as the lane that starts at `feature` fetches them.
  __device__ __forceinline__ ScaledRows from(const Args&, uint32_t feature) const {
    ScaledRows moved = *this;
    moved.x_ += feature;
    if constexpr (kManyHeads) moved.values_ += feature / features_;
    return moved;
  }

  __device__ __forceinline__ auto read(const Args&, int64_t position, bool exists) const {
    if constexpr (kManyHeads) {
      return exists ? position * heads_ : 0;
    } else {
      return read_weight(values_, position, exists);
    }
  }

  static __device__ __forceinline__ Staged stage(const Args&, int32_t column, int64_t position) {
    return {column, position};
  }

  static __device__ __forceinline__ Staged stage(const Args&, int32_t column,
                                                 const Pack<T, 1>& weight) {
    return {column, weight[0]};
  }

  __device__ __forceinline__ Fetched fetch(const Args&,
                                           const Run<Staged, kRowsInFlight>& entries) const {
    Fetched fetched;
#pragma unroll
    for (int k = 0; k < kRowsInFlight; ++k) {
      const auto [column, position_or_weight] = entries.at[k];
      if (column >= 0) fetched.rows[k] = Pack<T, kWidth>::load(row_at(x_, column, row_bytes_));
      if constexpr (kManyHeads) {
        fetched.weights[k] = Pack<T, 1>::load(values_ + position_or_weight)[0];
      } else {
        fetched.weights[k] = position_or_weight;
      }
    }
    return fetched;
  }

  template <class State>
  static __device__ __forceinline__ void merge(const Staged& staged, const Fetched& fetched, int k,
                                               Each<State, kWidth>& states) {
    if (staged.column < 0) return;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      states.at[i].merge(State::lift(fetched.weights[k] * fetched.rows[k][i]));
    }
  }

 private:
  const T *x_, *values_;
  uint32_t row_bytes_, heads_, features_;
};

// x[column] times a weight, where x is a vector.
template <class T>
class ScaledScalars {
 public:
  using Args = FoldArgs;
  using Staged = Accumulator<T>;

  __device__ ScaledScalars(const FoldArgs& args, int64_t batch)
      : x_(args.x.of<T>(batch)), values_(args.values.of<T>(batch)) {}

  __device__ __forceinline__ Pack<T, 1> read(const Args&, int64_t position, bool exists) const {
    return read_weight(values_, position, exists);
  }

  __device__ __forceinline__ Staged gather(const Args&, int32_t column,
                                           const Pack<T, 1>& weight) const {
    const auto x = Pack<T, 1>::load(row_at(x_, greater(column, 0), sizeof(T)));
    return column >= 0 ? weight[0] * x[0] : 0;
  }

  static __device__ __forceinline__ Staged stage(const Args&, Staged message) { return message; }

  static __device__ __forceinline__ void merge(Staged staged, Sum<Staged>& state) {
    state.merge(state.lift(staged));
  }

 private:
  const T *x_, *values_;
};

}  // namespace sparsered::cuda

// What an entry contributes to its segment. A fold takes a message through three steps:
//   stage   once an entry, by one thread, into shared memory;
//   fetch   by each lane of a group, for several entries at once, to keep loads in flight;
//   merge   into the lane's states, if the entry is present.
#pragma once

#include "sparsered/core/arguments.h"
#include "sparsered/core/states.h"
#include "sparsered/cuda/pack.cuh"
#include "sparsered/cuda/tuning.h"

namespace sparsered::cuda {

template <class T>
__device__ __forceinline__ Accumulator<T> weight_at(const T* values, int64_t index) {
  return values ? Pack<T, 1>::load(values + index)[0] : Accumulator<T>{1};
}

// A lane's pack of the row x[column], times a weight. With one head the weight is staged, and with
// several each lane fetches its own.
template <class T, int kPackWidth, bool kManyHeads>
class ScaledRows {
 public:
  static constexpr int kWidth = kPackWidth;
  static constexpr int kInFlight = kRowsInFlight;

  struct Staged {
    int32_t column;
    std::conditional_t<kManyHeads, int64_t, Accumulator<T>> position_or_weight;
  };
  struct Fetched {
    Pack<T, kWidth> row;
    Accumulator<T> weight;
  };

  __device__ ScaledRows(const FoldArgs& args, int64_t batch, uint32_t feature)
      : x_(args.x.of<T>(batch) + feature),
        values_(args.values.of<T>(batch)),
        row_bytes_(args.row_bytes),
        heads_(args.shape.heads) {
    if constexpr (kManyHeads) values_ += feature / static_cast<uint32_t>(args.shape.features);
  }

  __device__ __forceinline__ Staged stage(const Entry& entry) const {
    if constexpr (kManyHeads) {
      return {entry.column, entry.position * heads_};
    } else {
      return {entry.column, weight_at(values_, entry.position)};
    }
  }

  __device__ __forceinline__ void fetch(const Staged& staged, Fetched& fetched) const {
    if (staged.column >= 0) {
      fetched.row = Pack<T, kWidth>::load(row_at(x_, staged.column, row_bytes_));
    }
    if constexpr (kManyHeads) {
      fetched.weight = Pack<T, 1>::load(values_ + staged.position_or_weight)[0];
    } else {
      fetched.weight = staged.position_or_weight;
    }
  }

  template <class State>
  __device__ __forceinline__ void merge(const Staged& staged, const Fetched& fetched,
                                        Each<State, kWidth>& states) const {
    if (staged.column < 0) return;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      states.at[i].merge(State::lift(fetched.weight * fetched.row[i]));
    }
  }

 private:
  const T *x_, *values_;
  uint32_t row_bytes_, heads_;
};

// With one feature the whole message is staged, so that neighbouring threads read neighbouring
// columns and share cache lines.
template <class T, class State>
class ScaledScalars {
 public:
  static constexpr int kWidth = 1;
  static constexpr int kInFlight = kScalarsInFlight;

  using Staged = State;
  struct Fetched {};

  __device__ ScaledScalars(const FoldArgs& args, int64_t batch, uint32_t)
      : x_(args.x.of<T>(batch)), values_(args.values.of<T>(batch)) {}

  __device__ __forceinline__ Staged stage(const Entry& entry) const {
    const auto weight = weight_at(values_, entry.position);
    const auto x = Pack<T, 1>::load(x_ + greater(entry.column, 0))[0];
    return entry.column >= 0 ? State::lift(weight * x) : State::identity();
  }

  __device__ __forceinline__ void fetch(const Staged&, Fetched&) const {}

  __device__ __forceinline__ void merge(const Staged& staged, const Fetched&,
                                        Each<State, 1>& states) const {
    states.at[0].merge(staged);
  }

 private:
  const T *x_, *values_;
};

}  // namespace sparsered::cuda

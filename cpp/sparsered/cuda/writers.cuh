// How a fold writes finished states. A writer stands at one feature of one segment, and is called
// with a pack of states for the segment `local` rows further down.
#pragma once

#include "sparsered/core/arguments.h"
#include "sparsered/cuda/pack.cuh"

namespace sparsered::cuda {

// Sums, rounded to T.
template <class T>
class SumWriter {
 public:
  using Args = FoldArgs;
  using State = Sum<Accumulator<T>>;

  __device__ SumWriter(const Args& args, int64_t batch, int64_t segment, uint32_t feature)
      : args_(args), out_(args.out_row<T>(batch, segment) + feature) {}

  template <int kWidth>
  __device__ __forceinline__ void operator()(int local, const Each<State, kWidth>& states) const {
    Pack<T, kWidth>::of([&](int i) {
      return states.at[i].finish();
    }).store(row_at(out_, local, args_.row_bytes));
  }

 private:
  const Args& args_;
  T* out_;
};

// The same for one head whose rows were padded, into rows that are not.
template <class T>
class UnpaddedSumWriter {
 public:
  using Args = FoldArgs;
  using State = Sum<Accumulator<T>>;

  __device__ UnpaddedSumWriter(const Args& args, int64_t batch, int64_t segment, uint32_t feature)
      : args_(args),
        out_(static_cast<T*>(args.out) +
             (batch * args.shape.segments + segment) * args.unpadded_width + feature),
        size_(args.unpadded_width - feature) {}

  template <int kWidth>
  __device__ __forceinline__ void operator()(int local, const Each<State, kWidth>& states) const {
    T* const to = row_at(out_, local, args_.unpadded_width * sizeof(T));
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if (i < size_) Pack<T, 1>::of([&](int) { return states.at[i].finish(); }).store(to + i);
    }
  }

 private:
  const Args& args_;
  T* out_;
  int size_;
};

// The statistics that the call asks for.
template <class Acc, class Fused>
class StatisticsWriter {
 public:
  using Args = SummaryArgs;
  using State = typename Fused::template State<Acc>;

  __device__ StatisticsWriter(const Args& args, int64_t batch, int64_t segment, uint32_t feature)
      : args_(args),
        first_((batch * args.shape.segments + segment) * args.shape.width() + feature) {}

  template <int kWidth>
  __device__ __forceinline__ void operator()(int local, const Each<State, kWidth>& states) const {
    const int64_t index = first_ + local * args_.shape.width();
    for_each_statistic<Acc, State>([&]<int kWhich>() {
      if (!(args_.statistics >> kWhich & 1)) return;
      const auto found = [&](int i) { return statistic<kWhich, Acc>(states.at[i]); };
      using T = decltype(found(0));
      Pack<T, kWidth>::of(found).store(static_cast<T*>(args_.out[kWhich]) + index);
    });
  }

 private:
  const Args& args_;
  int64_t first_;
};

}  // namespace sparsered::cuda

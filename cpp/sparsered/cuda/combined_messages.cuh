// The messages of a general reduction: x's rows or elements, combined with their entries' values.
//
// The storage type and the way to combine are run-time values, the same for every thread. A whole
// run of entries takes each branch together, and an absent one reads row 0 to need no branch of its
// own.
#pragma once

#include "sparsered/cuda/any_pack.cuh"
#include "sparsered/cuda/runs.cuh"

namespace sparsered::cuda {

// What is known of an entry from its position alone.
template <class Acc>
struct Located {
  int32_t position;
  AnyPacks<Acc, 1> value;

  // Loads `array[position]`, unless there is no such array or entry.
  static __device__ __forceinline__ Located read(const char* array, int64_t position, bool exists,
                                                 DType dtype) {
    Located located{exists ? static_cast<int32_t>(position) : 0, {}};
    if (exists && array)
      located.value.load(0, row_at(array, position, located.value.element_bytes(dtype)), dtype);
    return located;
  }
};

template <class Acc, int kCount>
__device__ __forceinline__ Numbers<Acc, kCount> combine_all(Combine how, Numbers<Acc, kCount> x,
                                                            const Numbers<Acc, kCount>& values) {
  const auto by = [&](Combine known) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) x.at[i] = combine(known, x.at[i], values.at[i]);
    return x;
  };
  if (how == Combine::kNone) return x;
  if (how == Combine::kMul) return by(Combine::kMul);
  if (how == Combine::kDiv) return by(Combine::kDiv);
  return how == Combine::kAdd ? by(Combine::kAdd) : by(Combine::kSub);
}

// A run's `x` rows and values. With one head an entry's value is staged, and with several each lane
// fetches its own.
template <class Acc, int kWidth, bool kManyHeads>
class Operands {
 public:
  using Packs = AnyPacks<Acc, kWidth, kRowsInFlight>;
  struct Fetched {
    typename Packs::Widened x, values;
  };

  // Registers that a run in flight takes, in bytes.
  static constexpr size_t kBytes = (1 + kManyHeads) * sizeof(Packs);

  Operands() = default;
  __device__ Operands(const Operand& x, const Operand& values, const ProductShape& shape,
                      int64_t batch)
      : x_(x.bytes(batch, storage_bytes(shape.dtype))),
        values_(values.bytes(batch, storage_bytes(shape.dtype))) {}

  __device__ __forceinline__ void move_to(const ProductShape& shape, uint32_t feature) {
    x_ += feature * Packs::element_bytes(shape.dtype);
    if constexpr (kManyHeads) {
      values_ +=
          feature / static_cast<uint32_t>(shape.features) * Packs::element_bytes(shape.dtype);
    }
  }

  __device__ __forceinline__ Located<Acc> read(const ProductShape& shape, int64_t position,
                                               bool exists) const {
    return Located<Acc>::read(kManyHeads ? nullptr : values_, position, exists, shape.dtype);
  }

  // For staged entries that have a `row`, a `position` and a `value`.
  template <class Staged>
  __device__ __forceinline__ Fetched fetch(const ProductShape& shape, uint32_t row_bytes,
                                           const Run<Staged, kRowsInFlight>& entries) const {
    Packs x, values;
#pragma unroll
    for (int k = 0; k < kRowsInFlight; ++k) {
      x.load(k, row_at(x_, greater(entries.at[k].row, 0), row_bytes), shape.dtype);
      if constexpr (kManyHeads) {
        const uint32_t value_bytes = shape.heads * Packs::element_bytes(shape.dtype);
        values.load_values(k, row_at(values_, entries.at[k].position, value_bytes), shape);
      }
    }
    Fetched fetched{x.widened(shape.dtype), {}};
    if constexpr (kManyHeads) {
      fetched.values = values.widened_values(shape);
    } else {
#pragma unroll
      for (int i = 0; i < kRowsInFlight * kWidth; ++i)
        fetched.values.at[i] = entries.at[i / kWidth].value;
    }
    return fetched;
  }

 private:
  const char *x_, *values_;
};

template <class Acc, int kPackWidth, bool kManyHeads>
class CombinedRows {
  using Source = Operands<Acc, kPackWidth, kManyHeads>;

 public:
  using Args = SummaryArgs;
  using Layout = Runs<CombinedRows>;
  static constexpr int kWidth = kPackWidth;

  struct Staged {
    int32_t row, position;  // the row is kAbsent if the entry is
    Acc value;
  };
  using Fetched = Numbers<Acc, kRowsInFlight * kWidth>;

  static constexpr int blocks_per_sm(size_t state_bytes) {
    return blocks_with_room_for(state_bytes * kWidth + kRowsInFlight * sizeof(Staged) +
                                Source::kBytes);
  }

  CombinedRows() = default;
  __device__ CombinedRows(const Args& args, int64_t batch)
      : source_(args.x, args.values, args.shape, batch) {}

  __device__ __forceinline__ CombinedRows from(const Args& args, uint32_t feature) const {
    CombinedRows moved = *this;
    moved.source_.move_to(args.shape, feature);
    return moved;
  }

  __device__ __forceinline__ Located<Acc> read(const Args& args, int64_t position,
                                               bool exists) const {
    return source_.read(args.shape, position, exists);
  }

  static __device__ __forceinline__ Staged stage(const Args& args, int32_t column,
                                                 const Located<Acc>& entry) {
    return {args.per_entry && column >= 0 ? entry.position : column, entry.position,
            entry.value.widened(args.shape.dtype).at[0]};
  }

  __device__ __forceinline__ Fetched fetch(const Args& args,
                                           const Run<Staged, kRowsInFlight>& entries) const {
    const auto [x, values] = source_.fetch(args.shape, args.row_bytes, entries);
    return combine_all(args.combine, x, values);
  }

  template <class State>
  static __device__ __forceinline__ void merge(const Staged& staged, const Fetched& messages, int k,
                                               Each<State, kWidth>& states) {
    states.share_counts();
    if (staged.row >= 0) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        states.at[i].merge(State::lift(messages.at[k * kWidth + i], staged.position));
      }
    }
    states.share_counts();
  }

 private:
  Source source_;
};

template <class Acc>
struct alignas(8) StagedScalar {
  Acc message;
  int32_t position;  // or kAbsent

  template <class State>
  __device__ __forceinline__ void merge_into(State& state) const {
    if (position >= 0) state.merge(State::lift(message, position));
  }
};

// Where x is a vector, which columns index.
template <class Acc>
class CombinedScalars {
 public:
  using Args = SummaryArgs;
  using Staged = StagedScalar<Acc>;

  struct Gathered {
    Located<Acc> entry;
    AnyPacks<Acc, 1> x;
  };

  __device__ CombinedScalars(const Args& args, int64_t batch)
      : x_(args.x.bytes(batch, args.row_bytes)),
        values_(args.values.bytes(batch, args.row_bytes)) {}

  __device__ __forceinline__ Located<Acc> read(const Args& args, int64_t position,
                                               bool exists) const {
    return Located<Acc>::read(values_, position, exists, args.shape.dtype);
  }

  __device__ __forceinline__ Gathered gather(const Args& args, int32_t column,
                                             const Located<Acc>& entry) const {
    const auto x = Located<Acc>::read(x_, args.per_entry ? entry.position : column, column >= 0,
                                      args.shape.dtype);
    return {{column >= 0 ? entry.position : kAbsent, entry.value}, x.value};
  }

  static __device__ __forceinline__ Staged stage(const Args& args, const Gathered& gathered) {
    const Acc value = gathered.entry.value.widened(args.shape.dtype).at[0];
    return {combine(args.combine, gathered.x.widened(args.shape.dtype).at[0], value),
            gathered.entry.position};
  }

  template <class State>
  static __device__ __forceinline__ void merge(Staged staged, State& state) {
    staged.merge_into(state);
  }

 private:
  const char *x_, *values_;
};

// The same in fewer instructions, where x has a float32 for each entry.
class EntryFloats {
 public:
  using Args = SummaryArgs;
  using Staged = StagedScalar<float>;

  __device__ EntryFloats(const Args& args, int64_t batch) : x_(args.x.of<float>(batch)) {}

  __device__ __forceinline__ Staged read(const Args&, int64_t position, bool exists) const {
    return {exists ? __ldg(x_ + position) : 0, static_cast<int32_t>(position)};
  }

  __device__ __forceinline__ Staged gather(const Args&, int32_t column, Staged entry) const {
    return {entry.message, column >= 0 ? entry.position : kAbsent};
  }

  static __device__ __forceinline__ Staged stage(const Args&, Staged entry) { return entry; }

  template <class State>
  static __device__ __forceinline__ void merge(Staged staged, State& state) {
    staged.merge_into(state);
  }

 private:
  const float* x_;
};

}  // namespace sparsered::cuda

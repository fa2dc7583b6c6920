// The messages of a general reduction: x's rows or elements, combined with their entries' values.
// The storage type and the way to combine are run-time values, the same for every thread.
#pragma once

#include "sparsered/cuda/any_pack.cuh"
#include "sparsered/cuda/tuning.h"

namespace sparsered::cuda {

// What is known of an entry from its position alone.
template <class Acc>
struct Located {
  int32_t position;
  AnyPack<Acc, 1> value;

  // Loads `array[position]` if it is `wanted`.
  static __device__ __forceinline__ Located read(const char* array, int64_t position, bool wanted,
                                                 DType dtype) {
    Located located{static_cast<int32_t>(position), {}};
    if (wanted)
      located.value.load(row_at(array, position, located.value.element_bytes(dtype)), dtype);
    return located;
  }
};

// Branches once for the whole pack.
template <class Acc, int kWidth>
__device__ __forceinline__ Features<Acc, kWidth> combine_pack(Combine how, Features<Acc, kWidth> x,
                                                              const Features<Acc, kWidth>& values) {
  const auto by = [&](Combine known) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) x.at[i] = combine(known, x.at[i], values.at[i]);
    return x;
  };
  if (how == Combine::kNone) return x;
  if (how == Combine::kMul) return by(Combine::kMul);
  if (how == Combine::kDiv) return by(Combine::kDiv);
  return how == Combine::kAdd ? by(Combine::kAdd) : by(Combine::kSub);
}

// With one head an entry's value is staged, and with several each lane fetches its own.
template <class Acc, int kPackWidth, bool kManyHeads>
class EntryValues {
 public:
  static constexpr int kWidth = kPackWidth;
  struct Nothing {};
  using Fetched = std::conditional_t<kManyHeads, HeadValues<Acc, kWidth>, Nothing>;

  EntryValues() = default;
  __device__ EntryValues(const Operand& values, const ProductShape& shape, int64_t batch)
      : values_(values.bytes(batch, storage_bytes(shape.dtype))) {}

  __device__ __forceinline__ EntryValues from(const ProductShape& shape, uint32_t feature) const {
    EntryValues moved = *this;
    if constexpr (kManyHeads) {
      moved.values_ += feature / static_cast<uint32_t>(shape.features) * storage_bytes(shape.dtype);
    }
    return moved;
  }

  __device__ __forceinline__ Located<Acc> read(const ProductShape& shape, int64_t position,
                                               bool exists) const {
    return Located<Acc>::read(values_, position, !kManyHeads && exists && values_, shape.dtype);
  }

  __device__ __forceinline__ void fetch(const ProductShape& shape, int32_t position,
                                        Fetched& fetched) const {
    if constexpr (kManyHeads) {
      fetched.load(row_at(values_, position, shape.heads * storage_bytes(shape.dtype)), shape);
    }
  }

  static __device__ __forceinline__ Features<Acc, kWidth> widened(const ProductShape& shape,
                                                                  Acc staged,
                                                                  const Fetched& fetched) {
    if constexpr (kManyHeads) {
      return fetched.widened(shape);
    } else {
      Features<Acc, kWidth> values;
#pragma unroll
      for (Acc& value : values.at) value = staged;
      return values;
    }
  }

 private:
  const char* values_;
};

template <class Acc, int kPackWidth, bool kManyHeads>
class CombinedRows {
  using Values = EntryValues<Acc, kPackWidth, kManyHeads>;

 public:
  using Args = SummaryArgs;
  static constexpr int kWidth = kPackWidth, kInFlight = rows_in_flight(kMaxPackBytes);

  struct Staged {
    int32_t row, position;
    Acc value;
  };
  struct Fetched {
    AnyPack<Acc, kWidth> row;
    typename Values::Fetched values;
  };

  static constexpr int blocks_per_sm(size_t state_bytes) {
    return blocks_with_room_for(state_bytes * kWidth +
                                kInFlight * (sizeof(Staged) + sizeof(Fetched)));
  }

  CombinedRows() = default;
  __device__ CombinedRows(const Args& args, int64_t batch)
      : x_(args.x.bytes(batch, storage_bytes(args.shape.dtype))),
        values_(args.values, args.shape, batch) {}

  __device__ __forceinline__ CombinedRows from(const Args& args, uint32_t feature) const {
    CombinedRows moved = *this;
    moved.x_ += feature * storage_bytes(args.shape.dtype);
    moved.values_ = values_.from(args.shape, feature);
    return moved;
  }

  __device__ __forceinline__ Located<Acc> read(const Args& args, int64_t position,
                                               bool exists) const {
    return values_.read(args.shape, position, exists);
  }

  static __device__ __forceinline__ Staged stage(const Args& args, int32_t column,
                                                 const Located<Acc>& entry) {
    return {args.per_entry && column >= 0 ? entry.position : column, entry.position,
            entry.value.widened(args.shape.dtype).at[0]};
  }

  __device__ __forceinline__ void fetch(const Args& args, const Staged& staged,
                                        Fetched& fetched) const {
    if (staged.row < 0) return;
    fetched.row.load(row_at(x_, staged.row, args.row_bytes), args.shape.dtype);
    values_.fetch(args.shape, staged.position, fetched.values);
  }

  template <class State>
  __device__ __forceinline__ void merge(const Args& args, const Staged& staged,
                                        const Fetched& fetched, Each<State, kWidth>& states) const {
    if (staged.row < 0) return;
    const auto messages = combine_pack(args.combine, fetched.row.widened(args.shape.dtype),
                                       Values::widened(args.shape, staged.value, fetched.values));
#pragma unroll
    for (int i = 0; i < kWidth; ++i)
      states.at[i].merge(State::lift(messages.at[i], staged.position));
  }

 private:
  const char* x_;
  Values values_;
};

template <class Acc>
class CombinedScalars {
 public:
  using Args = SummaryArgs;

  struct Gathered {
    Located<Acc> entry;  // with x in place of a value, if there is an x for each entry
    AnyPack<Acc, 1> x;
  };
  struct alignas(8) Staged {
    Acc message;
    int32_t position;  // or kAbsent
  };

  __device__ CombinedScalars(const Args& args, int64_t batch)
      : x_(args.x.bytes(batch, args.row_bytes)),
        by_position_(args.per_entry ? x_ : args.values.bytes(batch, args.row_bytes)) {}

  __device__ __forceinline__ Located<Acc> read(const Args& args, int64_t position,
                                               bool exists) const {
    return Located<Acc>::read(by_position_, position, exists && by_position_, args.shape.dtype);
  }

  __device__ __forceinline__ Gathered gather(const Args& args, int32_t column,
                                             const Located<Acc>& entry) const {
    const auto x = Located<Acc>::read(x_, column, column >= 0 && !args.per_entry, args.shape.dtype);
    return {{column >= 0 ? entry.position : kAbsent, entry.value}, x.value};
  }

  static __device__ __forceinline__ Staged stage(const Args& args, const Gathered& gathered) {
    const Acc value = gathered.entry.value.widened(args.shape.dtype).at[0];
    if (args.per_entry) return {value, gathered.entry.position};
    return {combine(args.combine, gathered.x.widened(args.shape.dtype).at[0], value),
            gathered.entry.position};
  }

  template <class State>
  static __device__ __forceinline__ void merge(Staged staged, State& state) {
    if (staged.position >= 0) state.merge(State::lift(staged.message, staged.position));
  }

 private:
  const char *x_, *by_position_;
};

}  // namespace sparsered::cuda

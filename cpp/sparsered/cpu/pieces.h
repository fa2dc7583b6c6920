// Rows of any width and storage type, taken a *piece* at a time: one vector's worth of features.
//
// A row's last piece may be short. Its spare lanes hold whatever follows, and are never stored.
#pragma once

#include "sparsered/core/arguments.h"
#include "sparsered/cpu/vector_numbers.h"

namespace sparsered::cpu {

struct Piece {
  int64_t number, head, feature;  // the last is counted through all heads
  int size;
};

// A piece stays inside one head, unless each head is a single feature.
struct Pieces {
  int64_t heads, features;
  int lanes;

  Pieces(const ProductShape& shape, int lanes)
      : heads(shape.features == 1 ? 1 : shape.heads),
        features(shape.width() / heads),
        lanes(lanes) {}

  int64_t count() const { return heads * ceil_div(features, lanes); }

  template <class Body>
  SPARSERED_INLINE void for_each(const Body& body) const {
    for (int64_t head = 0, number = 0; head < heads; ++head) {
      for (int64_t first = 0; first < features; first += lanes) {
        body(Piece{number++, head, head * features + first,
                   static_cast<int>(lesser<int64_t>(lanes, features - first))});
      }
    }
  }
};

// One batch element of an operand that is `[rows, width]`.
template <class Acc, int kLanes>
class Rows {
 public:
  using Values = Vector<Acc, kLanes>;

  Rows(const Operand& operand, int64_t batch, int64_t rows, int64_t width, DType dtype)
      : data_(operand.bytes(batch, storage_bytes(dtype))),
        size_(rows * width),
        width_(width),
        bytes_(storage_bytes(dtype)),
        dtype_(dtype) {}

  // Stored in the accumulator's own type.
  Rows(const Operand& operand, int64_t batch, int64_t rows, int64_t width)
      : Rows(operand, batch, rows, width, sizeof(Acc) == 8 ? DType::kFloat64 : DType::kFloat32) {}

  SPARSERED_INLINE Values load(int64_t row, int64_t feature) const {
    const int64_t index = row * width_ + feature;
    if (index + kLanes <= size_) [[likely]]
      return widened<kLanes>(data_, index);
    Acc last[kLanes] = {};
    std::memcpy(last, data_ + index * bytes_, (size_ - index) * bytes_);
    return widened<kLanes>(last, 0);
  }

  // Whether `load_plain` may stand in for `load`, in all rows up to `last_row`.
  SPARSERED_INLINE bool is_plain(int64_t last_row, const Piece& piece) const {
    return last_row * width_ + piece.feature + kLanes <= size_ && !is_half(dtype_);
  }

  SPARSERED_INLINE Values load_plain(int64_t row, int64_t feature) const {
    return Simd<Acc, kLanes>::load(reinterpret_cast<const Acc*>(data_) + row * width_ + feature);
  }

  // A per-entry operand's value for each of a piece's features.
  SPARSERED_INLINE Values load_values(const ProductShape& shape, int64_t position,
                                      const Piece& piece) const {
    if (!data_) return Values{};
    if (shape.features == 1) return load(position, piece.feature);
    return widened<1>(data_, position * width_ + piece.head) - Values{};  // which keeps -0
  }

  SPARSERED_INLINE void prefetch(int32_t row, int64_t feature) const {
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(data_) +
                                                     (row * width_ + feature) * bytes_));
  }

 private:
  template <int kCount>
  SPARSERED_INLINE Vector<Acc, kCount> widened(const void* data, int64_t index) const {
    if constexpr (std::is_same_v<Acc, float>) {
      if (dtype_ == DType::kFloat16)
        return Simd<Half, kCount>::load(static_cast<const Half*>(data) + index);
      if (dtype_ == DType::kBFloat16)
        return Simd<BFloat16, kCount>::load(static_cast<const BFloat16*>(data) + index);
    }
    return Simd<Acc, kCount>::load(static_cast<const Acc*>(data) + index);
  }

  const char* data_;
  int64_t size_, width_, bytes_;
  DType dtype_;
};

// Writes the first `size` lanes.
template <class T, int kLanes>
SPARSERED_INLINE void store_piece(void* array, int64_t index, int size,
                                  const Vector<Accumulator<T>, kLanes>& values) {
  T* const to = static_cast<T*>(array) + index;
  if (size == kLanes) return Simd<T, kLanes>::store(to, values);
  T all[kLanes];
  Simd<T, kLanes>::store(all, values);
  if (size == 1) {
    *to = all[0];
  } else {
    std::memcpy(to, all, size * sizeof(T));
  }
}

template <class Acc, int kLanes, class State>
SPARSERED_INLINE void store_statistics(const SummaryArgs& args, int64_t index, int size,
                                       const State& state) {
  using Values = Vector<Acc, kLanes>;
  for_each_statistic<Values, State>([&]<int kWhich>() __attribute__((always_inline)) {
    using T = std::conditional_t<(kWhich < kFirstIntegerStatistic), Acc, int32_t>;
    if (!args.out[kWhich]) return;
    const auto found = statistic<kWhich, Values>(state);
    store_piece<T, kLanes>(args.out[kWhich], index, size,
                           __builtin_convertvector(found, Vector<T, kLanes>));
  });
}

}  // namespace sparsered::cpu

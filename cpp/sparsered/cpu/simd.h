// Vectors of accumulators, loaded from and stored to any storage type at any alignment.
#pragma once

#include <cstring>
#include <utility>

#include "sparsered/core/dtypes.h"
#include "sparsered/core/portable.h"

namespace sparsered::cpu {

template <class T, int kLanes>
struct VectorOf {
  typedef T type __attribute__((vector_size(sizeof(T) * kLanes)));
};
template <class T>
struct VectorOf<T, 1> {
  using type = T;
};
template <class T, int kLanes>
using Vector = typename VectorOf<T, kLanes>::type;

template <class T, int kLanes>
struct Simd {
  using Values = Vector<Accumulator<T>, kLanes>;

  static SPARSERED_INLINE Values load(const T* from) {
    if constexpr (std::is_arithmetic_v<T>) {
      return read<Values>(from);
    } else if constexpr (std::is_same_v<T, BFloat16>) {
      return as<Values>(upper_halves(read<Halves>(from)));
    } else {
      return from_half(upper_halves(read<Halves>(from)));
    }
  }

  static SPARSERED_INLINE void store(T* to, const Values& values) {
    if constexpr (std::is_arithmetic_v<T>) {
      std::memcpy(to, &values, sizeof values);
    } else {
      const Words words = std::is_same_v<T, Half> ? to_half(values) : to_bfloat16(values);
      Halves halves;
      if constexpr (kLanes == 1) {
        halves = words;
      } else {
        halves = __builtin_convertvector(words, Halves);
      }
      std::memcpy(to, &halves, sizeof halves);
    }
  }

 private:
  using Halves = Vector<uint16_t, kLanes>;
  using Words = Vector<uint32_t, kLanes>;
  static constexpr uint32_t kSign = 0x80000000, kInfinity = 0x7f800000;
  static constexpr uint32_t kRebias = (127 - 15) << 23;          // between the two exponent biases
  static constexpr uint32_t kLeastNormal = kRebias + (1 << 23);  // 2^-14, float16's least normal

  template <class To>
  static SPARSERED_INLINE To read(const void* from) {
    To to;
    std::memcpy(&to, from, sizeof to);
    return to;
  }

  template <class To, class From>
  static SPARSERED_INLINE To as(const From& from) {
    return __builtin_bit_cast(To, from);
  }

  static SPARSERED_INLINE Words upper_halves(const Halves& halves) {
    if constexpr (kLanes == 1) {
      return Words{halves} << 16;
    } else {
      return __builtin_convertvector(halves, Words) << 16;
    }
  }

  // No step makes a subnormal float32, which XLA's threads would flush to zero.
  static SPARSERED_INLINE Values from_half(const Words& upper) {
    const Words rebiased = ((upper & ~kSign) >> 3) + kRebias;
    const Words subnormal = as<Words>(as<Values>(rebiased + (1 << 23)) - 0x1p-14f);
    const Words normal = rebiased >= kRebias + (31 << 23) ? rebiased + kRebias : rebiased;
    return as<Values>((rebiased < kLeastNormal ? subnormal : normal) | (upper & kSign));
  }

  // Both narrowings round to the nearest value, ties to even.
  static SPARSERED_INLINE Words to_half(const Values& values) {
    const Words bits = as<Words>(values), size = bits & ~kSign;
    // Beside 0.5, a float32's last place is float16's least subnormal.
    const Words subnormal = as<Words>(as<Values>(size) + 0.5f) - as<uint32_t>(0.5f);
    const Words normal = (size - kRebias + 0xfff + ((size >> 13) & 1)) >> 13;
    const Words finite = size < kLeastNormal ? subnormal : normal;
    const Words clipped = finite > 0x7c00 ? Words{} + 0x7c00 : finite;
    return (size > kInfinity ? Words{} + 0x7e00 : clipped) | ((bits & kSign) >> 16);
  }

  static SPARSERED_INLINE Words to_bfloat16(const Values& values) {
    const Words bits = as<Words>(values);
    const Words rounded = bits + 0x7fff + ((bits >> 16) & 1);
    return ((bits & ~kSign) > kInfinity ? bits | (1 << 22) : rounded) >> 16;
  }
};

template <class Acc, int kLanes>
SPARSERED_INLINE Vector<Acc, kLanes / 2> add_halves(const Vector<Acc, kLanes>& values) {
  Vector<Acc, kLanes / 2> halves[2];
  std::memcpy(halves, &values, sizeof values);
  return halves[0] + halves[1];
}

template <class Acc, int kLanes>
SPARSERED_INLINE Acc sum_lanes(const Vector<Acc, kLanes>& values) {
  if constexpr (kLanes == 1) {
    return values;
  } else {
    return sum_lanes<Acc, kLanes / 2>(add_halves<Acc, kLanes>(values));
  }
}

// Lane j of vector i trades places with lane i of vector j.
template <int kDistance, class Values, int... kLane>
SPARSERED_INLINE void transpose(Values* square, std::integer_sequence<int, kLane...> lanes) {
  constexpr int kLanes = sizeof...(kLane);
  SPARSERED_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    if (i & kDistance) continue;
    const Values upper = square[i], lower = square[i + kDistance];
    square[i] = __builtin_shufflevector(
        upper, lower, (kLane & kDistance ? kLanes + kLane - kDistance : kLane)...);
    square[i + kDistance] = __builtin_shufflevector(
        upper, lower, (kLane & kDistance ? kLanes + kLane : kLane + kDistance)...);
  }
  if constexpr (kDistance > 1) transpose<kDistance / 2>(square, lanes);
}

// 0, 1, 2 and so on.
template <class Acc, int kLanes>
SPARSERED_INLINE Vector<Acc, kLanes> lane_numbers() {
  Vector<Acc, kLanes> numbers{};
  SPARSERED_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

}  // namespace sparsered::cpu

// A reduction is a *state*: `identity()` is that of no entries, `lift(value, position)` that of
// one, `merge(later)` takes in another, and `finish()` is the result. Lanes, blocks, tiles and CPU
// threads all merge the same states, in an order that depends on the structure alone.
//
// `Value` is a number or a SIMD vector of numbers, so conditions are selects and never branches.
#pragma once

#include "sparsered/core/numbers.h"

namespace sparsered {

template <class Value>
using Position = const IntegerFor<Value>&;

template <class Value>
struct Sum {
  Value total;

  static SPARSERED_INLINE Sum identity() { return {Value{}}; }
  static SPARSERED_INLINE Sum lift(const Value& value, Position<Value> = {}) { return {value}; }
  SPARSERED_INLINE void merge(const Sum& later) { total += later.total; }
  SPARSERED_INLINE Value finish() const { return total; }
};

template <class Value>
struct Product {
  Value total;

  static SPARSERED_INLINE Product identity() {
    return {Number<Value>::from(IntegerFor<Value>{} + 1)};
  }
  static SPARSERED_INLINE Product lift(const Value& value, Position<Value> = {}) { return {value}; }
  SPARSERED_INLINE void merge(const Product& later) { total *= later.total; }
  SPARSERED_INLINE Value finish() const { return total; }
};

template <class Value>
struct Count {
  IntegerFor<Value> count;

  static SPARSERED_INLINE Count identity() { return {IntegerFor<Value>{}}; }
  static SPARSERED_INLINE Count lift(const Value&, Position<Value> = {}) {
    return {IntegerFor<Value>{} + 1};
  }
  SPARSERED_INLINE void merge(const Count& later) { count += later.count; }
  SPARSERED_INLINE void copy_count(const Count& other) { count = other.count; }
  SPARSERED_INLINE IntegerFor<Value> finish() const { return count; }
};

// NaN if any value is.
template <class Value, bool kGreatest>
struct Extreme {
  Value value;

  static SPARSERED_INLINE Extreme identity() {
    return {kGreatest ? Number<Value>::lowest() : Number<Value>::highest()};
  }
  static SPARSERED_INLINE Extreme lift(const Value& value, Position<Value> = {}) { return {value}; }
  SPARSERED_INLINE void merge(const Extreme& later) {
    value = Number<Value>::template extreme<kGreatest>(value, later.value);
  }
  SPARSERED_INLINE Value finish() const { return value; }
};

// The extreme, and how many values equal it.
template <class Value, bool kGreatest>
struct TiedExtreme {
  using Integer = IntegerFor<Value>;
  Value value;
  Integer ties;

  static SPARSERED_INLINE TiedExtreme identity() {
    return {Extreme<Value, kGreatest>::identity().value, Integer{}};
  }
  static SPARSERED_INLINE TiedExtreme lift(const Value& value, Position<Value> = {}) {
    return {value, Integer{} + 1};
  }
  SPARSERED_INLINE void merge(const TiedExtreme& later) {
    const Value best = Number<Value>::template extreme<kGreatest>(value, later.value);
    const Integer kept = value == best ? ties : Integer{};
    ties = later.value == best ? kept + later.ties : kept;
    value = best;
  }
  SPARSERED_INLINE Value finish() const { return value; }
};

// The extreme and its lowest position, whatever the order of merging. The first NaN wins.
template <class Value, bool kGreatest>
struct ArgExtreme {
  using Integer = IntegerFor<Value>;
  static constexpr int32_t kNowhere = INT32_MAX;
  Value value;
  Integer position;

  static SPARSERED_INLINE ArgExtreme identity() {
    return {Extreme<Value, kGreatest>::identity().value, Integer{} + kNowhere};
  }
  static SPARSERED_INLINE ArgExtreme lift(const Value& value, Position<Value> position) {
    return {value, position};
  }
  SPARSERED_INLINE void merge(const ArgExtreme& later) {
    const Value best = Number<Value>::template extreme<kGreatest>(value, later.value);
    const Integer own = position_if(best), other = later.position_if(best);
    position = other < own ? other : own;
    value = best;
  }
  // -1 for no entries.
  SPARSERED_INLINE Integer finish() const {
    return position == kNowhere ? Integer{} - 1 : position;
  }

 private:
  SPARSERED_INLINE Integer position_if(const Value& best) const {
    const Integer if_best = value == best ? position : Integer{} + kNowhere;
    const Integer if_nan = value == value ? Integer{} + kNowhere : position;
    return if_nan < if_best ? if_nan : if_best;
  }
};

template <class Value>
using Min = Extreme<Value, false>;
template <class Value>
using Max = Extreme<Value, true>;
template <class Value>
using TiedMin = TiedExtreme<Value, false>;
template <class Value>
using TiedMax = TiedExtreme<Value, true>;
template <class Value>
using ArgMin = ArgExtreme<Value, false>;
template <class Value>
using ArgMax = ArgExtreme<Value, true>;

// The mean and the variance, merged as Chan, Golub and LeVeque do. The mean is held as an offset
// from the first value, so that a large common part costs no digits.
template <class Value>
struct Moments {
  using Integer = IntegerFor<Value>;
  Value pivot, offset, squares;
  Integer count;

  static SPARSERED_INLINE Moments identity() { return {Value{}, Value{}, Value{}, Integer{}}; }
  static SPARSERED_INLINE Moments lift(const Value& value, Position<Value> = {}) {
    return {value, -Value{}, -Value{}, Integer{} + 1};  // compilers drop an addition of -0
  }
  SPARSERED_INLINE void merge(const Moments& later) {
    using N = Number<Value>;
    pivot = count == 0 ? later.pivot : pivot;
    const Value before = N::from(count);
    count += later.count;
    const Value gap = (later.pivot - pivot) + (later.offset - offset);
    const Value share = N::quick_ratio(N::from(later.count), divisor());
    offset = N::multiply_add(gap, share, offset);
    squares = N::multiply_add(gap, gap * (share * before), squares + later.squares);
  }
  SPARSERED_INLINE void copy_count(const Moments& other) { count = other.count; }
  SPARSERED_INLINE Value mean() const { return pivot + offset; }
  // The variance with no correction, and 0 for no entries.
  SPARSERED_INLINE Value finish() const { return squares / divisor(); }

 private:
  SPARSERED_INLINE Value divisor() const {
    return Number<Value>::from(count < 1 ? Integer{} + 1 : count);
  }
};

// The sum of exponentials, as `total * exp(shift)` with the greatest value for a shift.
template <class Value>
struct LogSumExp {
  Value shift, total;

  static SPARSERED_INLINE LogSumExp identity() { return {Number<Value>::lowest(), Value{}}; }
  static SPARSERED_INLINE LogSumExp lift(const Value& value, Position<Value> = {}) {
    return {value, Value{} + 1};
  }
  SPARSERED_INLINE void merge(const LogSumExp& later) {
    using N = Number<Value>;
    const auto rises = later.shift > shift;
    const Value ratio = N::exp(N::negated_distance(shift, later.shift));
    total = N::multiply_add(rises ? total : later.total, ratio, rises ? later.total : total);
    shift = N::template extreme<true>(shift, later.shift);
  }
  SPARSERED_INLINE Value finish() const { return shift + std::log(total); }
};

// How many values are zero, and the product of the others.
template <class Value>
struct Zeros {
  using Integer = IntegerFor<Value>;
  Value others;
  Integer count;

  static SPARSERED_INLINE Zeros identity() { return {Value{} + 1, Integer{}}; }
  static SPARSERED_INLINE Zeros lift(const Value& value, Position<Value> = {}) {
    return {value == 0 ? Value{} + 1 : value, value == 0 ? Integer{} + 1 : Integer{}};
  }
  SPARSERED_INLINE void merge(const Zeros& later) {
    others *= later.others;
    count += later.count;
  }
  SPARSERED_INLINE Integer finish() const { return count; }
};

}  // namespace sparsered

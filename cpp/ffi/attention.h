// The XLA FFI handler for attention's sweeps.
#pragma once

#include "ffi/handlers.h"
#include "sparsered/core/attention.h"

namespace sparsered::ffi {

inline Constant constant_of(const Call& call, const char* name) {
  const double value = call.attribute<double>(name);
  return {static_cast<float>(value), value};
}

inline void set_sizes(AttentionArgs& args, const Call& call) {
  ProductShape& s = args.shape;
  const int64_t keys = s.features, values = extent(call.in(6), 3), bytes = storage_bytes(s.dtype);
  s.features = greater(keys, values);
  require(s.width() <= kMaxWidth && s.entries <= INT32_MAX, "too many features or entries");
  require(values * bytes % kAttentionGrainBytes == 0 &&
              (args.score == Score::kGat ? keys == 1 : keys * bytes % kAttentionGrainBytes == 0),
          "a head's features are not padded");
  require(args.score != Score::kGatv2 || keys == values, "keys and values differ in width");
  args.key_features = keys, args.value_features = values;
  args.key_row_bytes = s.heads * keys * bytes, args.value_row_bytes = s.heads * values * bytes;
}

inline void set_operands(AttentionArgs& args, const Call& call, DataType type) {
  const ProductShape& s = args.shape;
  const auto rows = [&](size_t i, DataType own, int64_t nodes, int64_t features) {
    const Operand found = operand(call.in(i), own, s.batch, {nodes, s.heads, features});
    require(features == 1 || reinterpret_cast<uintptr_t>(found.data) % kAttentionGrainBytes == 0,
            "an array is not aligned");
    return found;
  };
  args.other_keys = rows(4, type, s.columns, args.key_features);
  args.own_keys = rows(5, type, s.segments, args.key_features);
  args.other_values = rows(6, type, s.columns, args.value_features);
  if (args.sweep != Sweep::kForward) {
    args.own_values = rows(7, type, s.segments, args.value_features);
    args.receivers =
        rows(8, accumulator_of(type), args.sweep == Sweep::kBySender ? s.columns : s.segments, 4);
  }
  args.extra = args.score == Score::kGatv2
                   ? operand(call.in(9), type, s.batch, {s.heads, s.features})
                   : values_of(call.in(9), type, s);
  args.bias = values_of(call.in(10), type, s);
  args.seed = optional_operand(call.in(11), DataType::U32, s.batch, {1 + s.heads});
  args.labels = optional_operand(call.in(12), DataType::U32, s.batch, {s.entries});
}

// A result that is not wanted is empty.
inline void set_results(AttentionArgs& args, const Call& call, DataType type) {
  const ProductShape& s = args.shape;
  const bool is_forward = args.sweep == Sweep::kForward;
  args.key_out =
      result(call.out(0), type, s.batch, {s.segments, s.heads, is_forward ? 2 : args.key_features});
  if (is_forward || has_value_cotangent(args.score == Score::kGatv2, args.sweep)) {
    args.value_out = result(call.out(1), type, s.batch, {s.segments, s.heads, args.value_features});
  }
  const auto per_entry = [&](size_t i) {
    return call.out(i).element_count() ? result(call.out(i), type, s.batch, {s.entries, s.heads})
                                       : nullptr;
  };
  args.extra_out = per_entry(2), args.bias_out = per_entry(3);
}

template <class Backend>
void attention(const Backend& backend, const Call& call) {
  const DataType type = real(call.in(4).element_type());
  AttentionArgs args{product_args(call, type, call.in(4))};
  args.score = choice<Score>(call.attribute("score"), kScoreNames);
  args.sweep = choice<Sweep>(call.attribute("sweep"), kSweepNames);
  args.threshold = call.attribute("threshold");
  args.scale = constant_of(call, "scale");
  args.negative_slope = constant_of(call, "negative_slope");
  args.kept_weight = constant_of(call, "kept_weight");
  set_sizes(args, call);
  set_operands(args, call, type);
  set_results(args, call, accumulator_of(type));
  backend.run(args, call.scratch(Backend::attention_scratch_bytes(args.attention_shape())));
}

}  // namespace sparsered::ffi

// XLA FFI handlers, each written once over a back end.
#pragma once

#include "ffi/call.h"

namespace sparsered::ffi {

// `gathered` is the dense operand that columns index.
inline ProductShape product_shape(const Call& call, int64_t segments, int64_t entries,
                                  const Buffer& gathered, DataType type) {
  const ProductShape shape{.batch = extent(call.out(0), 0),
                           .segments = segments,
                           .entries = entries,
                           .columns = extent(gathered, 1),
                           .heads = extent(gathered, 2),
                           .features = extent(gathered, 3),
                           .dtype = dtype_of(type)};
  require(shape.segments <= kMaxSegments && shape.columns <= kMaxSegments, "too many nodes");
  require(shape.width() <= kMaxWidth, "too many features");
  return shape;
}

// From the first four operands: offsets, milestones, columns and order.
inline ProductArgs product_args(const Call& call, DataType type, const Buffer& gathered) {
  const ProductShape s =
      product_shape(call, extent(call.in(0), 1) - 1, extent(call.in(2), 1), gathered, type);
  const DataType index = call.in(0).element_type();
  const int64_t num_milestones = ceil_div(s.segments + s.entries, kMilestoneSpacing);
  return {s,
          operand(call.in(0), index, s.batch, {s.segments + 1}),
          operand(call.in(1), index, s.batch, {num_milestones}),
          operand(call.in(2), index, s.batch, {s.entries}),
          optional_operand(call.in(3), index, s.batch, {s.entries}),
          is_wide(index, s.entries),
          static_cast<uint32_t>(s.width() * storage_bytes(s.dtype)),
          static_cast<int32_t>(s.columns)};
}

inline Operand rows_of(const Buffer& buffer, DataType type, const ProductShape& s, int64_t rows) {
  return operand(buffer, type, s.batch, {rows, s.heads, s.features});
}

inline Operand values_of(const Buffer& buffer, DataType type, const ProductShape& s) {
  return optional_operand(buffer, type, s.batch, {s.entries, s.heads});
}

inline void* segment_result(const Buffer& buffer, DataType type, const ProductShape& s) {
  return result(buffer, type, s.batch, {s.segments, s.heads, s.features});
}

template <class Backend>
void fold(const Backend& backend, const Call& call) {
  const DataType type = real(call.out(0).element_type());
  const ProductArgs product = product_args(call, type, call.in(4));
  const ProductShape& s = product.shape;
  const FoldArgs args{product, rows_of(call.in(4), type, s, s.columns),
                      values_of(call.in(5), type, s), segment_result(call.out(0), type, s)};
  backend.run(args, call.scratch(Backend::fold_scratch_bytes(s)));
}

template <class Backend>
void sample(const Backend& backend, const Call& call) {
  const DataType type = real(call.out(0).element_type());
  const ProductArgs product = product_args(call, type, call.in(4));
  const ProductShape& s = product.shape;
  const SampleArgs args{product, rows_of(call.in(5), type, s, s.segments),
                        rows_of(call.in(4), type, s, s.columns),
                        result(call.out(0), type, s.batch, {s.entries, s.heads})};
  backend.run(args, call.scratch(Backend::sample_scratch_bytes(s)));
}

inline GroupShape group_shape(const Buffer& offsets, int64_t entries) {
  const GroupShape shape{extent(offsets, 0), extent(offsets, 1) - 1, entries,
                         is_wide(offsets.element_type(), entries)};
  require(shape.wide_indices || shape.segments <= kMaxSegments, "too many segments");
  return shape;
}

// From ids to offsets, which grouping does too.
inline StartsArgs starts_args(const Call& call) {
  const DataType index = call.in(0).element_type();
  const GroupShape s = group_shape(call.out(0), extent(call.in(0), 1));
  return {s, result(call.in(0), index, s.batch, {s.entries}),
          result(call.out(0), index, s.batch, {s.segments + 1})};
}

template <class Backend>
void starts(const Backend& backend, const Call& call) {
  const StartsArgs args = starts_args(call);
  backend.run(args, call.scratch(Backend::starts_scratch_bytes(args.shape)));
}

template <class Backend>
void group(const Backend& backend, const Call& call) {
  const auto [s, ids, offsets] = starts_args(call);
  require(s.segments <= kMaxSegments, "too many segments");
  const GroupArgs args{s, ids, offsets,
                       result(call.out(1), call.in(0).element_type(), s.batch, {s.entries})};
  backend.run(args, call.scratch(Backend::group_scratch_bytes(s)));
}

template <class Backend>
void milestones(const Backend& backend, const Call& call) {
  const DataType index = call.in(0).element_type();
  const GroupShape s = group_shape(call.in(0), call.attribute("entries"));
  MilestoneArgs args{s, operand(call.in(0), index, s.batch, {s.segments + 1}).data, nullptr};
  args.milestones = result(call.out(0), index, s.batch, {args.count()});
  backend.run(args);
}

// Reductions hold counts and positions in 32 bits.
inline Combine combine_of(const Call& call, const Operand& values, const ProductShape& s) {
  require(s.entries <= INT32_MAX, "too many entries");
  const auto how = choice<Combine>(call.attribute("combine"), kCombineNames);
  require((how == Combine::kNone) == (values.data == nullptr), "values and combine go together");
  require(values.data || s.heads == 1, "only values have heads");
  return how;
}

// Results come in the order of their statistics.
inline void set_statistics(SummaryArgs& args, const Call& call, DataType type) {
  args.statistics = call.attribute("statistics");
  for (int which = 0, next = 0; which < kNumStatistics; ++which) {
    const DataType own = which < kFirstIntegerStatistic ? accumulator_of(type) : DataType::S32;
    const bool wanted = args.statistics >> which & 1;
    args.out[which] = wanted ? segment_result(call.out(next++), own, args.shape) : nullptr;
  }
}

template <class Backend>
void summarize(const Backend& backend, const Call& call) {
  const DataType type = call.in(4).element_type();
  SummaryArgs args{product_args(call, type, call.in(4))};
  const ProductShape& s = args.shape;
  args.per_entry = call.attribute("per_entry");
  args.x = rows_of(call.in(4), type, s, args.per_entry ? s.entries : s.columns);
  args.values = values_of(call.in(5), type, s);
  args.combine = combine_of(call, args.values, s);
  require(!args.per_entry || !args.values.data || s.heads > 1, "these values need several heads");
  if (args.per_entry) args.column_bound = args.order.data ? s.entries : s.segments;
  set_statistics(args, call, type);
  backend.run(args, call.scratch(Backend::summarize_scratch_bytes(args.summary_shape())));
}

template <class Backend>
void dense(const Backend& backend, const Call& call) {
  const Buffer x = call.in(0);
  DenseArgs args{};
  args.shape = product_shape(call, extent(call.out(0), 1), extent(x, 1), x, x.element_type());
  const ProductShape& s = args.shape;
  args.x = operand(x, x.element_type(), s.batch, {s.entries, 1, 1});
  set_statistics(args, call, x.element_type());
  require(s.segments > 0 && s.entries % s.segments == 0, "rows differ in length");
  require(extent(x, 0) == s.batch, "batch sizes differ");
  backend.run(args, call.scratch(Backend::dense_scratch_bytes(args.summary_shape())));
}

// Term `i` of those whose scale and anchor follow each other from operand `first` onwards.
inline Term term_of(const Call& call, size_t first, size_t i, DataType type, const ProductShape& s,
                    int64_t rows) {
  const auto weights = call.attribute<xla::ffi::Span<const int64_t>>("weights");
  require(i < weights.size(), "a term has no weight");
  return {choice<Weight>(weights[i], kWeightNames),
          rows_of(call.in(first + 2 * i + 1), accumulator_of(type), s, rows),
          rows_of(call.in(first + 2 * i), accumulator_of(type), s, rows)};
}

template <class Backend>
void pull(const Backend& backend, const Call& call) {
  const DataType type = real(call.in(6).element_type());
  const ProductArgs product = product_args(call, type, call.in(4));
  const ProductShape& s = product.shape;
  const FoldArgs fold{product, rows_of(call.in(6), type, s, s.segments),
                      values_of(call.in(7), type, s),
                      segment_result(call.out(0), accumulator_of(type), s)};
  PullArgs args{fold, operand(call.in(8), call.in(0).element_type(), s.batch, {s.entries}),
                combine_of(call, fold.values, s), term_of(call, 4, 0, type, s, s.columns),
                product.row_bytes};
  args.row_bytes = s.width() * storage_bytes(dtype_of(accumulator_of(type)));
  backend.run(args, call.scratch(Backend::pull_scratch_bytes(s)));
}

template <class Backend>
void weigh(const Backend& backend, const Call& call) {
  const DataType index = call.in(0).element_type(), type = real(call.in(3).element_type());
  WeighArgs args{
      product_shape(call, extent(call.in(5), 1), extent(call.in(0), 1), call.in(3), type)};
  const ProductShape& s = args.shape;
  args.wide_indices = is_wide(index, s.entries);
  args.rows = operand(call.in(0), index, s.batch, {s.entries});
  args.columns = optional_operand(call.in(1), index, s.batch, {s.entries});
  args.order = optional_operand(call.in(2), index, s.batch, {s.entries});
  args.x = rows_of(call.in(3), type, s, args.columns.data ? s.columns : s.entries);
  args.values = values_of(call.in(4), type, s);
  require(!args.columns.data == !args.values.data, "columns and values go together");
  args.combine = combine_of(call, args.values, s);
  args.num_terms = (call.operands.size() - 5) / 2;
  require(args.num_terms > 0 && args.num_terms <= WeighArgs::kMaxTerms,
          "too few or too many terms");
  for (int i = 0; i < args.num_terms; ++i) args.terms[i] = term_of(call, 5, i, type, s, s.segments);
  args.out = args.values.data
                 ? result(call.out(0), type, s.batch, {s.entries, s.heads})
                 : result(call.out(0), type, s.batch, {s.entries, s.heads, s.features});
  backend.run(args, call.scratch(Backend::weigh_scratch_bytes(s, args.num_terms)));
}

}  // namespace sparsered::ffi

// Statistics of each segment's messages, in one pass.
#include "sparsered/cpu/backend.h"
#include "sparsered/cpu/fold_pieces.h"

namespace sparsered::cpu {
namespace {

template <class Acc, class Fused>
struct Summarize {
  template <int kLanes>
  class Job {
   public:
    using Values = Vector<Acc, kLanes>;
    using State = typename Fused::template State<Values>;

    Job(const SummaryArgs& args, int64_t batch)
        : args_(args),
          x_(args.x, batch, args.shape.columns, args.shape.width(), args.shape.dtype),
          values_(args.values, batch, args.shape.entries, args.shape.heads, args.shape.dtype),
          first_row_(batch * args.shape.segments) {}

    SPARSERED_INLINE void prefetch(Entry entry, const Piece& piece) const {
      x_.prefetch(row_of(entry), piece.feature);
    }

    SPARSERED_INLINE Values message(Entry entry, const Piece& piece) const {
      const Values x = x_.load(row_of(entry), piece.feature);
      if (args_.combine == Combine::kNone) return x;
      return combine(args_.combine, x, values_.load_values(args_.shape, entry.position, piece));
    }

    SPARSERED_INLINE void write(int64_t segment, const Piece& piece, const State& state) const {
      const int64_t index = (first_row_ + segment) * args_.shape.width() + piece.feature;
      for_each_statistic<Values, State>([&]<int kWhich>() __attribute__((always_inline)) {
        using T = std::conditional_t<(kWhich < kFirstIntegerStatistic), Acc, int32_t>;
        if (!args_.out[kWhich]) return;
        const auto found = statistic<kWhich, Values>(state);
        store_piece<T, kLanes>(args_.out[kWhich], index, piece.size,
                               __builtin_convertvector(found, Vector<T, kLanes>));
      });
    }

   private:
    SPARSERED_INLINE int32_t row_of(Entry entry) const {
      return args_.per_entry ? entry.position : entry.column;
    }

    const SummaryArgs& args_;
    Rows<Acc, kLanes> x_, values_;
    int64_t first_row_;
  };

  using Fold = PieceFold<Acc, Job, SummaryArgs>;
};

template <class Body>
auto visit_fold(const SummaryShape& shape, const Body& body) {
  return visit_accumulator(shape.dtype, [&]<class Acc>() {
    return visit_fused<Acc>(shape.statistics, [&]<class Fused>() {
      return body(typename Summarize<Acc, Fused>::Fold{});
    });
  });
}

}  // namespace

int64_t Backend::summarize_scratch_bytes(const SummaryShape& shape) {
  return visit_fold(shape, [&](auto fold) { return fold.scratch_bytes(shape); });
}

void Backend::run(const SummaryArgs& args, void* scratch) const {
  visit_fold(args.summary_shape(), [&](auto fold) { fold.run(workers, args, scratch); });
}

}  // namespace sparsered::cpu

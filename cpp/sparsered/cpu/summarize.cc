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
          first_row_(batch * args.shape.segments),
          per_entry_(args.per_entry) {}

    SPARSERED_INLINE void prefetch(Entry entry, const Piece& piece) const {
      // Rows may start anywhere in a cache line, and even a short piece loads a whole vector.
      if (piece.number == 0) x_.prefetch(row_of(entry), 0);
      x_.prefetch(row_of(entry), piece.feature + kLanes - 1);
    }

    SPARSERED_INLINE bool is_plain(Entry greatest, const Piece& piece) const {
      return args_.combine == Combine::kNone && x_.is_plain(row_of(greatest), piece);
    }

    template <bool kPlain>
    SPARSERED_INLINE Values message(Entry entry, const Piece& piece) const {
      if constexpr (kPlain) return x_.load_plain(row_of(entry), piece.feature);
      const Values x = x_.load(row_of(entry), piece.feature);
      if (args_.combine == Combine::kNone) return x;
      return combine(args_.combine, x, values_.load_values(args_.shape, entry.position, piece));
    }

    SPARSERED_INLINE void write(int64_t segment, const Piece& piece, const State& state) const {
      const int64_t index = (first_row_ + segment) * args_.shape.width() + piece.feature;
      store_statistics<Acc, kLanes>(args_, index, piece.size, state);
    }

   private:
    SPARSERED_INLINE int32_t row_of(Entry entry) const {
      return per_entry_ ? entry.position : entry.column;
    }

    const SummaryArgs& args_;
    Rows<Acc, kLanes> x_, values_;
    int64_t first_row_;
    bool per_entry_;
  };

  using Fold = PieceFold<Acc, Job, SummaryArgs>;
};

}  // namespace

int64_t Backend::summarize_scratch_bytes(const SummaryShape& shape) {
  return visit_summary(shape, [&]<class Acc, class Fused>() {
    return Summarize<Acc, Fused>::Fold::scratch_bytes(shape);
  });
}

void Backend::run(const SummaryArgs& args, void* scratch) const {
  visit_summary(args.summary_shape(), [&]<class Acc, class Fused>() {
    Summarize<Acc, Fused>::Fold::run(workers, args, scratch);
  });
}

}  // namespace sparsered::cpu

// The backward passes of nonlinear reductions, which recompute each entry's message.
#include <span>

#include "sparsered/cpu/backend.h"
#include "sparsered/cpu/fold_pieces.h"

namespace sparsered::cpu {
namespace {

template <class Acc>
struct Pull {
  template <int kLanes>
  class Job {
   public:
    using Values = Vector<Acc, kLanes>;
    using State = Sum<Values>;

    Job(const PullArgs& args, int64_t batch)
        : args_(args),
          batch_(batch),
          x_(args.x, batch, args.shape.segments, args.shape.width(), args.shape.dtype),
          values_(args.values, batch, args.shape.entries, args.shape.heads, args.shape.dtype),
          anchors_(args.term.anchor, batch, args.shape.columns, args.shape.width()),
          scales_(args.term.scale, batch, args.shape.columns, args.shape.width()) {}

    SPARSERED_INLINE void prefetch(Entry entry, const Piece& piece) const {
      anchors_.prefetch(entry.column, piece.feature);
      scales_.prefetch(entry.column, piece.feature);
    }

    static SPARSERED_INLINE bool is_plain(Entry, const Piece&) { return false; }

    template <bool>
    SPARSERED_INLINE Values message(Entry entry, const Piece& piece) const {
      const int32_t own =
          args_.ids.index(batch_, entry.position, args_.wide_indices, args_.shape.segments);
      const Values value = values_.load_values(args_.shape, entry.position, piece);
      const Values sent = combine(args_.combine, x_.load(greater(own, 0), piece.feature), value);
      const Values cotangent =
          weigh(args_.term.weight, sent, anchors_.load(entry.column, piece.feature),
                scales_.load(entry.column, piece.feature));
      return combine(pulling_to_x(args_.combine), cotangent, value);
    }

    SPARSERED_INLINE void write(int64_t segment, const Piece& piece, const State& state) const {
      store_piece<Acc, kLanes>(args_.out_row<Acc>(batch_, segment), piece.feature, piece.size,
                               state.finish());
    }

   private:
    const PullArgs& args_;
    int64_t batch_;
    Rows<Acc, kLanes> x_, values_, anchors_, scales_;
  };

  using Fold = PieceFold<Acc, Job, PullArgs>;
};

template <class T>
struct WeighTask {
  using Acc = Accumulator<T>;
  const WeighArgs& args;
  int64_t batch, begin, end;

  template <int kRegisterBytes>
  SPARSERED_INLINE void run() const {
    constexpr int kLanes = kRegisterBytes / sizeof(Acc);
    using Values = Vector<Acc, kLanes>;
    const ProductShape& shape = args.shape;
    const Pieces pieces(shape, kLanes);
    const Rows<Acc, kLanes> xs(args.x, batch, shape.columns, shape.width(), shape.dtype);
    const Rows<Acc, kLanes> values(args.values, batch, shape.entries, shape.heads, shape.dtype);
    const auto table = [&](const Operand& operand) {
      return Rows<Acc, kLanes>(operand, batch, shape.segments, shape.width());
    };

    for (int64_t i = begin; i < end; ++i) {
      WeighArgs::Entry found[2];
      args.find_entries(
          batch, [&](int k) -> int32_t { return lesser(i + k * kPrefetchDistance, end - 1); },
          found);
      const auto &entry = found[0], &coming = found[1];
      const int64_t out_row = batch * shape.entries + entry.position;
      Values sums{};
      pieces.for_each([&](const Piece& piece) __attribute__((always_inline)) {
        xs.prefetch(coming.column, piece.feature);
        Values cotangent{};
        if (entry.row >= 0 && entry.column >= 0) {
          const Values x = xs.load(entry.column, piece.feature);
          const Values value = values.load_values(shape, entry.position, piece);
          const Values message = combine(args.combine, x, value);
          for (const Term& term : std::span(args.terms, args.num_terms)) {
            cotangent +=
                weigh(term.weight, message, table(term.anchor).load(entry.row, piece.feature),
                      table(term.scale).load(entry.row, piece.feature));
          }
          cotangent = pull_to_value(args.combine, cotangent, x, value);
        }
        if (!args.sums_features()) {
          return store_piece<T, kLanes>(args.out, out_row * shape.width() + piece.feature,
                                        piece.size, cotangent);
        }
        sums += lane_numbers<Acc, kLanes>() < static_cast<Acc>(piece.size) ? cotangent : Values{};
        if (piece.feature + piece.size == (piece.head + 1) * shape.features) {
          store_piece<T, 1>(args.out, out_row * shape.heads + piece.head, 1,
                            sum_lanes<Acc, kLanes>(sums));
          sums = Values{};
        }
      });
    }
  }
};

}  // namespace

int64_t Backend::pull_scratch_bytes(const ProductShape& shape) {
  return visit_dtype(shape.dtype,
                     [&]<class T>() { return Pull<Accumulator<T>>::Fold::scratch_bytes(shape); });
}

void Backend::run(const PullArgs& args, void* scratch) const {
  visit_dtype(args.shape.dtype,
              [&]<class T>() { Pull<Accumulator<T>>::Fold::run(workers, args, scratch); });
}

void Backend::run(const WeighArgs& args, void*) const {
  const int64_t size = partition_of(args.shape).items, tasks = ceil_div(args.shape.entries, size);
  visit_dtype(args.shape.dtype, [&]<class T>() {
    workers.for_each(args.shape.batch * tasks, [&](int64_t task) {
      const int64_t begin = task % tasks * size, end = lesser(begin + size, args.shape.entries);
      run_vectorized(WeighTask<T>{args, task / tasks, begin, end},
                     Pieces(args.shape, 1).features * sizeof(Accumulator<T>));
    });
  });
}

}  // namespace sparsered::cpu

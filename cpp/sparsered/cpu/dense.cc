// Statistics of a dense matrix's rows, which need no pattern.
//
// Rows are numbered through the whole batch. Long ones are cut into *chunks*, which a second pass
// joins.
#include "sparsered/cpu/along.h"
#include "sparsered/cpu/backend.h"
#include "sparsered/cpu/dispatch.h"
#include "sparsered/cpu/pieces.h"

namespace sparsered::cpu {
namespace {

constexpr int64_t kChunk = 1 << 16, kShortRow = kMaxRun;
constexpr int kElementsAhead = 1024;  // how early they are asked for

int64_t length_of(const ProductShape& shape) { return shape.entries / shape.segments; }
int64_t chunks_of(const ProductShape& shape) { return ceil_div(length_of(shape), kChunk); }

// Room for a state of the widest vectors.
template <class Acc, class Fused>
struct Chunk {
  char bytes[sizeof(typename Fused::template State<Vector<Acc, 64 / sizeof(Acc)>>)];
};

template <class Acc, class Fused>
struct DenseTask {
  const DenseArgs& args;
  Chunk<Acc, Fused>* scratch;
  int64_t begin, end;  // chunks, or rows if it joins
  bool joins;

  template <int kRegisterBytes>
  SPARSERED_INLINE void run() const {
    constexpr int kLanes = kRegisterBytes / sizeof(Acc);
    using Values = Vector<Acc, kLanes>;
    using State = typename Fused::template State<Values>;
    const ProductShape& shape = args.shape;
    const int64_t length = length_of(shape), chunks = chunks_of(shape);
    const Rows<Acc, kLanes> x(args.x, 0, shape.batch * shape.segments, length, shape.dtype);
    const auto stored = [&](int64_t chunk) __attribute__((always_inline)) {
      State state;
      std::memcpy(static_cast<void*>(&state), scratch + chunk, sizeof state);
      return state;
    };

    for (int64_t i = begin; i < end; ++i) {
      if (joins) {
        store_statistics<Acc, kLanes>(args, i, 1,
                                      merge_range<2, 1>(i * chunks, (i + 1) * chunks, stored));
        continue;
      }
      const int64_t row = chunks == 1 ? i : i / chunks, first = (i - row * chunks) * kChunk;
      const int32_t position = (shape.batch == 1 ? row : row % shape.segments) * length + first;
      const auto positions =
          lane_numbers<typename Number<IntegerFor<Values>>::Scalar, kLanes>() + position;
      const State state = fold_along<State>(
          0, lesser(length - first, kChunk),
          [&](int k) __attribute__((always_inline)) {
            x.prefetch(0, row * length + first + k + kElementsAhead);
            return x.load(row, first + k);
          },
          [&](int k) __attribute__((always_inline)) { return positions + k; });
      if (chunks == 1) {
        store_statistics<Acc, kLanes>(args, row, 1, state);
      } else {
        std::memcpy(scratch + i, &state, sizeof state);
      }
    }
  }
};

// Each lane takes a row of its own, since merging a short row's lanes would cost more than folding.
template <class Acc, class Fused>
struct ShortRowsTask {
  const DenseArgs& args;
  int64_t begin, end;

  template <int kRegisterBytes>
  SPARSERED_INLINE void run() const {
    constexpr int kLanes = kRegisterBytes / sizeof(Acc);
    using Values = Vector<Acc, kLanes>;
    using State = typename Fused::template State<Values>;
    using Lane = typename Number<IntegerFor<Values>>::Scalar;
    const ProductShape& shape = args.shape;
    const Lane length = length_of(shape);
    const Rows<Acc, kLanes> x(args.x, 0, shape.batch * shape.segments, length, shape.dtype);

    for (int64_t row = begin, segment = begin % shape.segments; row < end; row += kLanes) {
      const int rows = lesser<int64_t>(kLanes, end - row);
      IntegerFor<Values> positions{};
      for (int lane = 0; lane < kLanes; ++lane) {
        positions[lane] = segment * length;
        segment = segment + 1 < shape.segments ? segment + 1 : 0;
      }
      State state = State::identity();
      for (Lane first = 0; first < length; first += kLanes) {
        Values square[kLanes];
        SPARSERED_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          // These rows are read side by side, so the next are asked for in their order in memory.
          x.prefetch(0, (row + kLanes) * length + (first + i) * kLanes + kElementsAhead);
          square[i] = x.load(row + lesser(i, rows - 1), first);
        }
        transpose<kLanes / 2>(square, std::make_integer_sequence<int, kLanes>());
        for (Lane k = 0; k < lesser<Lane>(kLanes, length - first); ++k)
          state.merge(State::lift(square[k], positions + (first + k)));
      }
      store_statistics<Acc, kLanes>(args, row, rows, state);
    }
  }
};

}  // namespace

int64_t Backend::dense_scratch_bytes(const SummaryShape& shape) {
  if (chunks_of(shape) == 1) return 0;
  return visit_summary(shape, [&]<class Acc, class Fused>() -> int64_t {
    return shape.batch * shape.segments * chunks_of(shape) * sizeof(Chunk<Acc, Fused>);
  });
}

void Backend::run(const DenseArgs& args, void* scratch) const {
  const int64_t rows = args.shape.batch * args.shape.segments, chunks = chunks_of(args.shape);
  const int64_t per_task = ceil_div(kChunk, length_of(args.shape));
  visit_summary(args.summary_shape(), [&]<class Acc, class Fused>() {
    if (length_of(args.shape) <= kShortRow) {
      return workers.for_each_range(rows, per_task, [&](int64_t begin, int64_t end) {
        run_vectorized(ShortRowsTask<Acc, Fused>{args, begin, end});
      });
    }
    const auto pass = [&](int64_t count, bool joins) {
      workers.for_each_range(count, per_task, [&](int64_t begin, int64_t end) {
        run_vectorized(DenseTask<Acc, Fused>{args, static_cast<Chunk<Acc, Fused>*>(scratch), begin,
                                             end, joins});
      });
    };
    pass(rows * chunks, false);
    if (chunks > 1) pass(rows, true);
  });
}

}  // namespace sparsered::cpu

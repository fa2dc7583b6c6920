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

constexpr int64_t kChunk = 1 << 16;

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
          [&](int k) __attribute__((always_inline)) { return x.load(row, first + k); },
          [&](int k) __attribute__((always_inline)) { return positions + k; });
      if (chunks == 1) {
        store_statistics<Acc, kLanes>(args, row, 1, state);
      } else {
        std::memcpy(scratch + i, &state, sizeof state);
      }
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
    const auto pass = [&](int64_t count, bool joins) {
      workers.for_each(ceil_div(count, per_task), [&](int64_t task) {
        run_vectorized(DenseTask<Acc, Fused>{args, static_cast<Chunk<Acc, Fused>*>(scratch),
                                             task * per_task, lesser((task + 1) * per_task, count),
                                             joins});
      });
    };
    pass(rows * chunks, false);
    if (chunks > 1) pass(rows, true);
  });
}

}  // namespace sparsered::cpu

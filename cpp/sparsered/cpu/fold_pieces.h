// The fold engine for any state and any message.
//
// A task takes one tile of the partition and folds each segment a piece of its features at a time.
// The segments that tiles split are joined afterwards, in order.
//
// `Job<kLanes>` names a `State` and is made from `(args, batch)`. Its `message(entry, piece)` gives
// an entry's features, more quickly where `is_plain(greatest, piece)` for a tile's greatest column
// and position; `prefetch` asks for them early, and `write(segment, piece, state)` finishes. A job
// with `kFoldsTiles` has a `fold_tile` in place of the first three.
#pragma once

#include "sparsered/cpu/along.h"
#include "sparsered/cpu/dispatch.h"
#include "sparsered/cpu/pieces.h"
#include "sparsered/cpu/tile.h"
#include "sparsered/cpu/workers.h"

namespace sparsered::cpu {

struct Entry {
  int32_t column, position;
};

template <class Acc, template <int> class Job, class Args>
class PieceFold {
 public:
  // Vectors are no wider than `vector_bytes` need, by default those of a head.
  static int64_t scratch_bytes(const ProductShape& shape, int64_t vector_bytes = 0) {
    int64_t bytes;
    run_vectorized(Sizing{shape, bytes}, vector_bytes ? vector_bytes : useful_bytes(shape));
    return bytes;
  }

  static void run(const Workers& workers, const Args& args, void* scratch,
                  int64_t vector_bytes = 0) {
    if (!vector_bytes) vector_bytes = useful_bytes(args.shape);
    const Partition partition = partition_for(args.shape);
    const int64_t tiles = args.shape.batch * partition.tiles();
    workers.for_each(tiles, [&](int64_t i) {
      run_vectorized(Task<false>{args, partition, scratch, i}, vector_bytes);
    });
    workers.for_each_range(tiles, joins_per_task(args.shape), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        run_vectorized(Task<true>{args, partition, scratch, i}, vector_bytes);
    });
  }

 private:
  // A tile's rows are swept once for each piece, so they should stay in the L2 cache.
  static Partition partition_for(const ProductShape& shape) { return partition_of(shape, 1 << 17); }

  // Vectors of single numbers run along the entries, and so can be of any width.
  static int64_t useful_bytes(const ProductShape& shape) {
    return shape.width() == 1 ? 64 : Pieces(shape, 1).features * sizeof(Acc);
  }

  // Scratch promises no alignment.
  template <int kLanes>
  struct Carry {
    using State = typename Job<kLanes>::State;
    char bytes[sizeof(State)];
  };

  struct Sizing {
    const ProductShape& shape;
    int64_t& bytes;

    template <int kRegisterBytes>
    SPARSERED_INLINE void run() const {
      constexpr int kLanes = kRegisterBytes / sizeof(Acc);
      bytes = Carries<Carry<kLanes>>::bytes(shape.batch * partition_for(shape).tiles(),
                                            Pieces(shape, kLanes).count());
    }
  };

  template <bool kJoins>
  struct Task {
    const Args& args;
    const Partition& partition;
    void* scratch;
    int64_t task;

    template <int kRegisterBytes>
    SPARSERED_INLINE void run() const {
      constexpr int kLanes = kRegisterBytes / sizeof(Acc);
      const Pieces pieces(args.shape, kLanes);
      const Carries<Carry<kLanes>> carries(scratch, args.shape.batch * partition.tiles(),
                                           pieces.count());
      const Job<kLanes> job(args, task / partition.tiles());
      if constexpr (kJoins) {
        join(job, pieces, carries);
      } else {
        fold(job, pieces, carries);
      }
    }

    template <int kLanes>
    SPARSERED_INLINE void fold(const Job<kLanes> job, const Pieces& pieces,
                               const Carries<Carry<kLanes>>& carries) const {
      using State = typename Job<kLanes>::State;
      StagedTile tile;
      int32_t positions[kMaxTileItems + kTilePadding];
      args.visit_pattern(task / partition.tiles(), [&](const auto& pattern) {
        tile.stage(partition, pattern, task % partition.tiles());
        for (int i = 0; i < tile.entries; ++i) positions[i] = pattern.position(tile.first_slot + i);
      });
      std::fill_n(positions + tile.entries, kTilePadding, 0);
      carries.split(task) = tile.split;

      const auto emit = [&](int local, const Piece& piece,
                            const State& state) __attribute__((always_inline)) {
        if (local > 0 && local < tile.segments) [[likely]] {
          return job.write(tile.first_segment + local, piece, state);
        }
        auto* const carry = local == tile.segments ? carries.tail(task) : carries.head(task);
        std::memcpy(carry + piece.number, &state, sizeof state);
      };
      if constexpr (requires { job.kFoldsTiles; }) {
        job.fold_tile(tile, positions, emit);
      } else if (args.shape.width() == 1) {
        fold_scalars<kLanes>(tile, positions, emit);
      } else {
        fold_rows(job, pieces, tile, positions, emit);
      }
    }

    template <int kLanes, class Emit>
    SPARSERED_INLINE void fold_rows(const Job<kLanes>& job, const Pieces& pieces,
                                    const StagedTile& tile, const int32_t* positions,
                                    const Emit& emit) const {
      using State = typename Job<kLanes>::State;
      using Integer = IntegerFor<Vector<Acc, kLanes>>;
      Entry greatest{};
      for (int i = 0; i < tile.entries; ++i) {
        greatest.column = greater(greatest.column, tile.columns[i]);
        greatest.position = greater(greatest.position, positions[i]);
      }
      for (int local = 0; local <= tile.segments; ++local) {
        pieces.for_each([&](const Piece& piece) __attribute__((always_inline)) {
          const auto fold_by = [&]<bool kPlain>(int first,
                                                int stop) __attribute__((always_inline)) {
            State state = State::identity();
            for (int i = first; i < stop; ++i) {
              job.prefetch({tile.columns[i + kTilePadding], positions[i + kTilePadding]}, piece);
              if (tile.columns[i] < 0) [[unlikely]]
                continue;
              const auto message =
                  job.template message<kPlain>({tile.columns[i], positions[i]}, piece);
              state.merge(State::lift(message, Integer{} + positions[i]));
            }
            return state;
          };
          const auto fold_run = [&](int first, int stop) __attribute__((always_inline)) {
            return job.is_plain(greatest, piece) ? fold_by.template operator()<true>(first, stop)
                                                 : fold_by.template operator()<false>(first, stop);
          };
          emit(local, piece,
               fold_in_runs<kMaxRun>(tile.bounds[local], tile.bounds[local + 1], fold_run));
        });
      }
    }

    template <int kLanes, class Emit>
    SPARSERED_INLINE void fold_scalars(const StagedTile& tile, int32_t* positions,
                                       const Emit& emit) const {
      using Values = Vector<Acc, kLanes>;
      constexpr Piece kOnly{0, 0, 0, 1};
      const Job<1> job(args, task / partition.tiles());
      Acc messages[kMaxTileItems + kTilePadding];
      const auto stage = [&]<bool kPlain>() __attribute__((always_inline)) {
        for (int i = 0, entries = tile.entries; i < entries; ++i) {
          messages[i] =
              job.template message<kPlain>({greater(tile.columns[i], 0), positions[i]}, kOnly);
          positions[i] = tile.columns[i] < 0 ? kAbsent : positions[i];
        }
      };
      job.is_plain({}, kOnly) ? stage.template operator()<true>()
                              : stage.template operator()<false>();
      std::fill_n(messages + tile.entries, kTilePadding, 0);

      const auto values_at = [&](int i) __attribute__((always_inline)) {
        return Simd<Acc, kLanes>::load(messages + i);
      };
      const auto positions_at = [&](int i) __attribute__((always_inline)) {
        return __builtin_convertvector(Simd<int32_t, kLanes>::load(positions + i),
                                       IntegerFor<Values>);
      };
      for (int local = 0; local <= tile.segments; ++local) {
        emit(local, kOnly,
             fold_along<typename Job<kLanes>::State>(tile.bounds[local], tile.bounds[local + 1],
                                                     values_at, positions_at));
      }
    }

    template <int kLanes>
    SPARSERED_INLINE void join(const Job<kLanes>& job, const Pieces& pieces,
                               const Carries<Carry<kLanes>>& carries) const {
      using State = typename Job<kLanes>::State;
      const Split split = carries.split(task);
      if (split.segment == kAbsent) return;
      pieces.for_each([&](const Piece& piece) __attribute__((always_inline)) {
        const auto carried = [&](int64_t tile) __attribute__((always_inline)) {
          return __builtin_bit_cast(
              State, (tile < task ? carries.tail(tile) : carries.head(tile))[piece.number]);
        };
        job.write(split.segment, piece,
                  merge_range<2, 1>(task - split.tiles_behind, task + 1, carried));
      });
    }
  };
};

}  // namespace sparsered::cpu

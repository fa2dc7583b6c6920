// The fold engine for any state and any message.
//
// A task takes one tile of the partition and folds each segment a piece of its features at a time.
// The segments that tiles split are joined afterwards, in order.
//
// `Job<kLanes>` names a `State` and is made from `(args, batch)`. Its `message(entry, piece)` gives
// an entry's features, `prefetch` asks for them early, and `write(segment, piece, state)` finishes.
#pragma once

#include "sparsered/cpu/dispatch.h"
#include "sparsered/cpu/pieces.h"
#include "sparsered/cpu/tile.h"
#include "sparsered/cpu/workers.h"

namespace sparsered::cpu {

// GCC 12 compiles the states' nested selects lane by lane when it inlines them into AVX-512 code.
inline constexpr int kStateRegisterBytes = 32;

struct Entry {
  int32_t column, position;
};

template <class Acc, template <int> class Job, class Args>
class PieceFold {
 public:
  static int64_t scratch_bytes(const ProductShape& shape) {
    int64_t bytes;
    run_vectorized<kStateRegisterBytes>(Sizing{shape, bytes});
    return bytes;
  }

  static void run(const Workers& workers, const Args& args, void* scratch) {
    const Partition partition = partition_for(args.shape);
    const int64_t tiles = args.shape.batch * partition.tiles();
    workers.for_each(tiles, [&](int64_t i) {
      run_vectorized<kStateRegisterBytes>(Task<false>{args, partition, scratch, i});
    });
    workers.for_each(tiles, [&](int64_t i) {
      run_vectorized<kStateRegisterBytes>(Task<true>{args, partition, scratch, i});
    });
  }

 private:
  // A tile's rows are swept once for each piece, so they should stay in the L2 cache.
  static Partition partition_for(const ProductShape& shape) { return partition_of(shape, 1 << 17); }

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
    SPARSERED_INLINE void fold(const Job<kLanes>& job, const Pieces& pieces,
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

      for (int local = 0; local <= tile.segments; ++local) {
        pieces.for_each([&](const Piece& piece) __attribute__((always_inline)) {
          const auto fold_run = [&](int first, int stop) __attribute__((always_inline)) {
            State state = State::identity();
            for (int i = first; i < stop; ++i) {
              job.prefetch({tile.columns[i + kTilePadding], positions[i + kTilePadding]}, piece);
              if (tile.columns[i] < 0) [[unlikely]]
                continue;
              state.merge(
                  State::lift(job.message({tile.columns[i], positions[i]}, piece), positions[i]));
            }
            return state;
          };
          const State state =
              fold_in_runs<kMaxRun>(tile.bounds[local], tile.bounds[local + 1], fold_run);
          if (local == 0 || local == tile.segments) [[unlikely]] {
            auto* const carry = local == tile.segments ? carries.tail(task) : carries.head(task);
            std::memcpy(carry + piece.number, &state, sizeof state);
          } else {
            job.write(tile.first_segment + local, piece, state);
          }
        });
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

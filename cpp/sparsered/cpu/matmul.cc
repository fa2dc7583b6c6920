// The tile engine: dense products of a segment's entries.
//
// A task sums one tile of one piece's result, a *step* of k at a time. It copies the step's part of
// `b` once, and then takes `a` a *strip* at a time: as many elements of m as the registers hold for
// a few values of n.
#include <algorithm>
#include <memory>

#include "sparsered/core/matmul_pieces.h"
#include "sparsered/cpu/backend.h"
#include "sparsered/cpu/dispatch.h"
#include "sparsered/cpu/simd.h"

namespace sparsered::cpu {
namespace {

constexpr int kTileM = 256, kTileN = 64, kStep = 64, kRowsAtOnce = 4;
constexpr double kProductsPerTask = 1 << 17;

MatmulPieces pieces_of(const MatmulShape& shape) {
  return {shape, shape.along == kM ? kTileM : shape.along == kN ? kTileN : kMaxPieceLength};
}

// Tables of byte offsets, by position in the tile or the step.
template <int kSize>
struct Table {
  int size;
  union {
    Offsets at[kSize];
  };

  Table() {}  // clearing them all would take longer than a small product

  template <Axis kAxis>
  SPARSERED_INLINE void fill(const MatmulArgs& args, const MatmulPiece& piece, int first) {
    size = lesser(piece.extent(args, kAxis) - first, kSize);
    // One entry's positions lie a stride apart, and only the first needs looking up.
    const int extent = args.shape.extents[kAxis];
    int within = kAxis == args.shape.along ? (piece.skipped + first) % extent : first;
    for (int i = 0; i < size; within = 0) {
      const Offsets start = piece.locate<kAxis>(args, first + i);
      // GCC 12 miscompiles four running sums here, where a vector holds two.
      for (int64_t j = 0, count = lesser(extent - within, size - i); j < count; ++j, ++i) {
        std::construct_at(at + i, Offsets{start.a + j * args.a.strides[kAxis],
                                          start.b + j * args.b.strides[kAxis],
                                          start.out + j * args.out.strides[kAxis], start.scale});
      }
    }
  }
};

template <class T>
SPARSERED_INLINE const T* moved(const T* base, int64_t bytes) {
  return reinterpret_cast<const T*>(reinterpret_cast<const char*>(base) + bytes);
}

template <class T>
struct MatmulTask {
  using Acc = Accumulator<T>;

  const MatmulArgs& args;
  const MatmulPiece& piece;
  int first_m, first_n;
  Acc* partials;

  struct Work {
    Table<kTileM> m;
    Table<kTileN> n;
    Table<kStep> k;
    alignas(64) Acc sums[kTileN][kTileM];
    alignas(64) Acc b[kTileN][kStep];
  };

  template <int kRegisterBytes>
  SPARSERED_INLINE void run() const {
    constexpr int kLanes = kRegisterBytes / sizeof(Acc);
    Work work;
    work.m.template fill<kM>(args, piece, first_m);
    work.n.template fill<kN>(args, piece, first_n);
    for (int n = 0; n < work.n.size; ++n)
      std::fill_n(work.sums[n], round_up(work.m.size, kLanes), 0);
    for (int first = 0; piece.present > 0 && first < piece.extent(args, kK); first += kStep) {
      work.k.template fill<kK>(args, piece, first);
      copy_b<kLanes>(work);
      const bool has_registers = kRegisterBytes == 64 || work.n.size <= kRowsAtOnce / 2;
      has_registers ? add_strips<kLanes, 4>(work, 0) : add_strips<kLanes, 2>(work, 0);
    }
    if (piece.partial == kAbsent) return write<kLanes>(work, piece.base<T>(args, args.out, kK));
    write<kLanes>(work, partials + piece.partial * args.shape.result_size());
  }

  static SPARSERED_INLINE Acc element(const T* base, int64_t offset) {
    return offset < 0 ? 0 : Simd<T, 1>::load(moved(base, offset));
  }

  template <int kLanes>
  static SPARSERED_INLINE void widen(const T* from, int size, Acc* to) {
    int i = 0;
    for (; i + kLanes <= size; i += kLanes) {
      Simd<Acc, kLanes>::store(to + i, Simd<T, kLanes>::load(from + i));
    }
    for (; i < size; ++i) to[i] = Simd<T, 1>::load(from + i);
  }

  template <int kLanes>
  SPARSERED_INLINE void copy_b(Work& work) const {
    const T* const b = piece.base<T>(args, args.b, kM);
    const int run = args.b.ends_in_k && args.shape.extents[kK] % kLanes == 0 ? kLanes : 1;
    for (int k = 0; k < work.k.size; k += run) {
      for (int n = 0; n < work.n.size; ++n) {
        const int64_t offset = work.n.at[n].b + work.k.at[k].b;
        if (run == 1) {
          work.b[n][k] = element(b, offset);
        } else {
          using Lanes = Simd<T, kLanes>;
          Simd<Acc, kLanes>::store(
              work.b[n] + k, offset < 0 ? typename Lanes::Values{} : Lanes::load(moved(b, offset)));
        }
      }
    }
    if (!args.scales.data.data) return;
    for (int k = 0; k < work.k.size; ++k) {
      const Acc scale = piece.scale<Acc>(args, work.k.at[k]);
      for (int n = 0; n < work.n.size; ++n) work.b[n][k] *= scale;
    }
  }

  // The widest strips first, and narrower ones for what they leave.
  template <int kLanes, int kVectors>
  SPARSERED_INLINE void add_strips(Work& work, int m) const {
    constexpr int kStrip = kLanes * kVectors;
    for (; work.m.size - m > kStrip - kLanes; m += kStrip) {
      alignas(64) Acc copies[kStep][kStrip];
      const Acc* rows[kStep];
      find_strip<kLanes>(work, m, copies, rows);
      add_rows<kLanes, kVectors, kRowsAtOnce>(work, rows, m, 0);
    }
    if constexpr (kVectors > 1) add_strips<kLanes, kVectors / 2>(work, m);
  }

  // Rows of `a` that are read often are copied too, since wide ones would collide in the cache.
  template <int kLanes, int kStrip>
  SPARSERED_INLINE void find_strip(const Work& work, int m, Acc (&copies)[kStep][kStrip],
                                   const Acc** rows) const {
    const T* const a = piece.base<T>(args, args.a, kN);
    const int size = lesser(work.m.size - m, kStrip);
    const bool is_in_place = std::is_same_v<T, Acc> && size == kStrip && work.n.size <= kRowsAtOnce;
    int k = 0;
    if (is_in_place && !args.a.ends_in_k) {  // a short loop for the usual case
      for (int64_t offset; k < work.k.size && (offset = work.k.at[k].a + work.m.at[m].a) >= 0; ++k)
        rows[k] = reinterpret_cast<const Acc*>(moved(a, offset));
    }
    for (; k < work.k.size; ++k) {
      const int64_t offset = work.k.at[k].a + work.m.at[m].a;
      rows[k] = copies[k];
      if (args.a.ends_in_k || offset < 0) {
        for (int i = 0; i < size; ++i)
          copies[k][i] = element(a, work.k.at[k].a + work.m.at[m + i].a);
      } else if (size == kStrip) {
        widen<kLanes>(moved(a, offset), kStrip, copies[k]);
      } else {
        widen<kLanes>(moved(a, offset), size, copies[k]);
      }
      if (size < kStrip) std::fill(copies[k] + size, copies[k] + kStrip, 0);
    }
  }

  template <int kLanes, int kVectors, int kRows>
  SPARSERED_INLINE void add_rows(Work& work, const Acc* const* rows, int m, int n) const {
    using Lanes = Simd<Acc, kLanes>;
    for (; n + kRows <= work.n.size; n += kRows) {
      typename Lanes::Values sums[kRows][kVectors] = {};
      for (int k = 0, steps = work.k.size; k < steps; ++k) {
        SPARSERED_UNROLL
        for (int i = 0; i < kRows * kVectors; ++i) {
          sums[i / kVectors][i % kVectors] +=
              work.b[n + i / kVectors][k] * Lanes::load(rows[k] + i % kVectors * kLanes);
        }
      }
      SPARSERED_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i) {
        Acc* const total = work.sums[n + i / kVectors] + m + i % kVectors * kLanes;
        Lanes::store(total, Lanes::load(total) + sums[i / kVectors][i % kVectors]);
      }
    }
    if constexpr (kRows > 1) add_rows<kLanes, kVectors, kRows / 2>(work, rows, m, n);
  }

  template <int kLanes, class Stored>
  SPARSERED_INLINE void write(const Work& work, Stored* out) const {
    using Lanes = Simd<Acc, kLanes>;
    const bool has_vectors = args.shape.along != kM || args.shape.extents[kM] % kLanes == 0;
    for (int n = 0; n < work.n.size; ++n) {
      for (int m = 0; m < work.m.size; ++m) {
        const int64_t offset = work.n.at[n].out + work.m.at[m].out;
        if (offset < 0) continue;
        Stored* const to = out + offset / sizeof(T);
        const bool is_present = (work.n.at[n].b | work.m.at[m].a) >= 0;
        if (has_vectors && is_present && m % kLanes == 0 && m + kLanes <= work.m.size) {
          Simd<Stored, kLanes>::store(to, Lanes::load(work.sums[n] + m));
          m += kLanes - 1;
        } else {
          Simd<Stored, 1>::store(to, is_present ? work.sums[n][m] : 0);
        }
      }
    }
  }
};

template <class T>
void join(const MatmulArgs& args, const MatmulPieces& pieces, int64_t task,
          const Accumulator<T>* partials) {
  const int64_t batch = task / pieces.windows(), size = args.shape.result_size();
  pieces.join(args, batch, task % pieces.windows(), [&](int64_t segment, const auto& merge) {
    T* const out = const_cast<T*>(args.out.data.of<T>(batch)) + segment * size;
    for (int64_t i = 0; i < size; ++i) {
      const auto sum = merge(
          [&](int64_t partial) { return Sum<Accumulator<T>>::lift(partials[partial * size + i]); });
      Simd<T, 1>::store(out + i, sum.finish());
    }
  });
}

}  // namespace

int64_t Backend::matmul_scratch_bytes(const MatmulShape& shape) {
  return pieces_of(shape).scratch_bytes(shape);
}

void Backend::run(const MatmulArgs& args, void* scratch) const {
  const MatmulShape& shape = args.shape;
  const MatmulPieces pieces = pieces_of(shape);
  const int64_t m_tiles = shape.tiles(kM, kTileM), n_tiles = shape.tiles(kN, kTileN);
  visit_dtype(shape.dtype, [&]<class T>() {
    auto* const partials = static_cast<Accumulator<T>*>(scratch);
    // Tiles of m go slowest, so that their part of `a` stays in the caches.
    const auto multiply = [&](int64_t task) {
      const int64_t number = task / n_tiles, round = number / pieces.count();
      const MatmulPiece piece = pieces.at(args, round / m_tiles, number % pieces.count());
      if (piece.segment == kAbsent) return;
      const int m = round % m_tiles * kTileM, n = task % n_tiles * kTileN;
      run_vectorized(MatmulTask<T>{args, piece, m, n, partials});
    };
    const int64_t tiles = m_tiles * pieces.count() * n_tiles;
    const double products = 1.0 * shape.entries * shape.result_size() * shape.extents[kK];
    const int64_t together = clamp(kProductsPerTask * tiles / products, 1.0, 64.0);
    workers.for_each_range(shape.batch * tiles, together, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) multiply(task);
    });
    if (!pieces.needs_join()) return;
    workers.for_each(shape.batch * pieces.windows(),
                     [&](int64_t task) { join<T>(args, pieces, task, partials); });
  });
}

}  // namespace sparsered::cpu

#include "funcs/packed_gemm.h"

#include <algorithm>
#include <array>

#include "funcs/strided_copy.h"
#include "funcs/vectors.h"

namespace ferrule::cpu {
namespace {

// The rows of a panel to use at once, so that they stay in the first-level cache.
constexpr int64_t kMaxDepth = 384;

// The product of some rows of a, and some rows of one panel.
template <class T>
struct Tile {
  const T* const* a;
  std::span<const int64_t> runs;
  int64_t begin;  // The part of each run to use.
  int64_t end;
  const T* b;
  T* const* c;
  int64_t column;
  int64_t columns;
  bool accumulate;
};

// As many rows as leave their sums in registers.
template <int Bytes>
constexpr int kTileRows = Bytes == 64 ? 12 : (Bytes * kVectorRegisters >= 512 ? 6 : 3);

template <class T, int Bytes, int Rows>
void multiply_tile(const Tile<T>& tile) {
  using Lanes = Vector<T, Bytes>;
  constexpr int kLanes = sizeof(Lanes) / sizeof(T);
  constexpr int kVectors = Packed<T>::kWidth / kLanes;

  Lanes sums[Rows][kVectors];
  unrolled<Rows>([&](int i) { unrolled<kVectors>([&](int j) { sums[i][j] = Lanes{}; }); });
  const T* b = tile.b;
  for (const int64_t run : tile.runs) {
    const int64_t end = run + tile.end;
    CPU_UNROLLED_TWICE
    for (int64_t k = run + tile.begin; k < end; ++k, b += Packed<T>::kWidth) {
      unrolled<Rows>([&](int i) {
        unrolled<kVectors>(
            [&](int j) { sums[i][j] += tile.a[i][k] * reinterpret_cast<const Lanes*>(b)[j]; });
      });
    }
  }

  if (tile.columns == Packed<T>::kWidth) {
    unrolled<Rows>([&](int i) {
      auto* c = reinterpret_cast<Lanes*>(tile.c[i] + tile.column);
      unrolled<kVectors>([&](int j) { c[j] = tile.accumulate ? c[j] + sums[i][j] : sums[i][j]; });
    });
    return;
  }
  T spilled[Rows][Packed<T>::kWidth];
  unrolled<Rows>([&](int i) {
    unrolled<kVectors>([&](int j) { reinterpret_cast<Lanes*>(spilled[i])[j] = sums[i][j]; });
  });
  CPU_NOT_UNROLLED
  for (int i = 0; i < Rows; ++i) {
    T* c = tile.c[i] + tile.column;
    for (int64_t j = 0; j < tile.columns; ++j) c[j] = (tile.accumulate ? c[j] : 0) + spilled[i][j];
  }
}

template <class T, int Bytes, int Rows = kTileRows<Bytes>>
void multiply_rows(const Tile<T>& tile, int64_t rows) {
  if (rows == Rows) {
    multiply_tile<T, Bytes, Rows>(tile);
  } else if constexpr (Rows > 1) {
    multiply_rows<T, Bytes, Rows - 1>(tile, rows);
  }
}

// Takes `rows` rows through one piece of a panel, and meanwhile fetches the piece that comes next.
template <class T>
void multiply_piece(const Tile<T>& first, int64_t rows, const T* next) {
  with_vectors([&]<int Bytes>() {
    Tile<T> tile = first;
    const int64_t lines = std::ssize(tile.runs) * (tile.end - tile.begin);
    const int64_t tiles = ceil_div(rows, kTileRows<Bytes>);
    const int64_t share = tiles > 1 ? ceil_div(lines, tiles) : 0;
    // A tile of few rows waits on its own sums, so all get nearly the same number.
    const int64_t fewest = rows / tiles;
    const int64_t taller = rows % tiles;
    for (int64_t i = 0; i < tiles; ++i) {
      for (int64_t line = i * share; line < std::min(lines, (i + 1) * share); ++line) {
        prefetch(next + (line * Packed<T>::kWidth));
      }
      const int64_t count = fewest + (i < taller ? 1 : 0);
      multiply_rows<T, Bytes>(tile, count);
      tile.a += count;
      tile.c += count;
    }
  });
}

}  // namespace

template <class T>
void Packed<T>::fill(const Matrix<const T>& from, int64_t first_row) const {
  for (int64_t panel = 0; panel < panels(); ++panel) {
    const Matrix<const T> part = from.column_range(panel * kWidth, kWidth);
    T* to = start + (((panel * rows) + first_row) * kWidth);
    if (part.columns < kWidth) std::fill_n(to, part.rows * kWidth, T{});
    copy_matrix<T>({to, part.rows, part.columns, kWidth}, part);
  }
}

template <class T>
void multiply_packed(const GatheredRows<T>& a, const Packed<T>& b, T* const* c) {
  constexpr int64_t kWidth = Packed<T>::kWidth;
  // A piece is several short runs, or part of a long one.
  const int64_t runs = std::ssize(a.runs);
  const int64_t length = b.rows / runs;
  const int64_t piece_runs = std::max<int64_t>(1, kMaxDepth / length);
  const int64_t piece_length = ceil_div(length, ceil_div(length, kMaxDepth));
  for (int64_t run = 0; run < runs; run += piece_runs) {
    for (int64_t begin = 0; begin < length; begin += piece_length) {
      const int64_t depth = (run * length) + begin;
      Tile<T> tile = {.a = a.starts.data(),
                      .runs = a.runs.subspan(run, std::min(piece_runs, runs - run)),
                      .begin = begin,
                      .end = std::min(begin + piece_length, length),
                      .b = b.start + (depth * kWidth),
                      .c = c,
                      .column = 0,
                      .columns = 0,
                      .accumulate = depth > 0};
      const T* following = tile.b + (std::ssize(tile.runs) * (tile.end - begin) * kWidth);
      const bool is_last = following == b.start + (b.rows * kWidth);
      for (; tile.column < b.columns; tile.column += kWidth) {
        tile.columns = std::min(kWidth, b.columns - tile.column);
        const T* next = tile.b + (b.rows * kWidth);
        if (tile.column + kWidth >= b.columns) next = is_last ? b.start + b.size() : following;
        multiply_piece(tile, std::ssize(a.starts), next);
        tile.b = next;
      }
    }
  }
}

template <class T>
void multiply_packed(const Matrix<const T>& a, const Packed<T>& b, const Matrix<T>& c) {
  static constexpr std::array<int64_t, 1> kOneRun = {0};
  std::array<const T*, kMaxBlockRows> a_rows;
  std::array<T*, kMaxBlockRows> c_rows;
  for (int64_t first = 0; first < a.rows; first += kMaxBlockRows) {
    const int64_t count = std::min(kMaxBlockRows, a.rows - first);
    for (int64_t i = 0; i < count; ++i) {
      a_rows[i] = &a(first + i, 0);
      c_rows[i] = &c(first + i, 0);
    }
    multiply_packed<T>({std::span(a_rows).first(count), kOneRun}, b, c_rows.data());
  }
}

template struct Packed<float>;
template struct Packed<double>;
template void multiply_packed(const GatheredRows<float>&, const Packed<float>&, float* const*);
template void multiply_packed(const GatheredRows<double>&, const Packed<double>&, double* const*);
template void multiply_packed(const Matrix<const float>&, const Packed<float>&,
                              const Matrix<float>&);
template void multiply_packed(const Matrix<const double>&, const Packed<double>&,
                              const Matrix<double>&);

}  // namespace ferrule::cpu

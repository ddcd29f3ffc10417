#include "funcs/blas/packed_gemm.h"

#include <algorithm>
#include <array>
#include <optional>

#include "funcs/base/simd_vector.h"
#include "funcs/loops/strided_copy.h"
#include "funcs/loops/widen.h"

namespace ferrule::cpu {
namespace {

// The rows of a panel to use at once, so that they stay in the cache.
constexpr int64_t kMaxDepth = 384;

// The microkernel's arguments: a few rows of a, times rows [begin, end) of one or more panels.
template <class T>
struct Tile {
  const T* const* a;
  int64_t begin;  // The columns of a to use.
  int64_t end;
  const T* b;
  int64_t panel_size;
  T* const* c;
  int64_t column;
  int64_t columns;
  bool accumulate;
  const std::byte* upcoming;  // To prefetch. It advances by prefetch_step for each row of b.
  int64_t prefetch_step = 0;
};

// With so few rows that the latency of the additions would be the limit, a tile takes more panels.
constexpr int kFewRows = 2;

// In AVX-512 a panel is one vector wide, so a tile always takes several. Otherwise it would load an
// element of a for each multiplication.
template <int Bytes>
constexpr int kMaxTilePanels = Bytes == 64 ? 4 : 3;

// How many panels the next tile takes, when this many columns are left.
template <class T, int Bytes>
int64_t tile_panels(int64_t rows, int64_t columns) {
  constexpr int64_t kWidth = PackedMatrix<T>::kWidth;
  constexpr int64_t kMost = kMaxTilePanels<Bytes>;
  if constexpr (Bytes == 64) {
    const int64_t left = ceil_div(columns, kWidth);
    return left == kMost + 1 ? kMost - 1 : std::min(left, kMost);  // Leaves no lone panel.
  } else {
    return rows <= kFewRows && columns >= kMost * kWidth ? kMost : 1;
  }
}

// As many rows as keep their accumulators and their pointers in registers.
template <int Bytes, int Panels>
constexpr int tile_rows() {
  if (Bytes == 64) return Panels > 2 ? 6 : 8;
  return (Bytes * kVectorRegisters >= 512 ? 6 : 3) / Panels;
}

template <class T, int Bytes, int Panels, int Rows>
void microkernel(const Tile<T>& tile) {
  using Lanes = Vector<T, Bytes>;
  constexpr int kLanes = sizeof(Lanes) / sizeof(T);
  constexpr int kPerPanel = PackedMatrix<T>::kWidth / kLanes;
  constexpr int kVectors = Panels * kPerPanel;

  Lanes sums[Rows][kVectors];
  unrolled<Rows>([&](int i) { unrolled<kVectors>([&](int j) { sums[i][j] = Lanes{}; }); });
  const T* b = tile.b;
  const std::byte* upcoming = tile.upcoming;
  unrolled<Rows>([&](int i) { prefetch(tile.c[i] + tile.column); });
  CPU_UNROLL
  for (int64_t k = tile.begin; k < tile.end; ++k, b += PackedMatrix<T>::kWidth) {
    if constexpr (Panels == 1 || Rows > kFewRows) prefetch(upcoming);
    upcoming += tile.prefetch_step;
    unrolled<Rows>([&](int i) {
      unrolled<kVectors>([&](int j) {
        const T* line = b + (j / kPerPanel * tile.panel_size);
        sums[i][j] += tile.a[i][k] * reinterpret_cast<const Lanes*>(line)[j % kPerPanel];
      });
    });
  }

  if (tile.columns == Panels * PackedMatrix<T>::kWidth) {
    unrolled<Rows>([&](int i) {
      auto* c = reinterpret_cast<Lanes*>(tile.c[i] + tile.column);
      unrolled<kVectors>([&](int j) { c[j] = tile.accumulate ? c[j] + sums[i][j] : sums[i][j]; });
    });
    return;
  }
  T spilled[Rows][Panels * PackedMatrix<T>::kWidth];
  unrolled<Rows>([&](int i) {
    unrolled<kVectors>([&](int j) { reinterpret_cast<Lanes*>(spilled[i])[j] = sums[i][j]; });
  });
  CPU_NO_UNROLL
  for (int i = 0; i < Rows; ++i) {
    T* c = tile.c[i] + tile.column;
    for (int64_t j = 0; j < tile.columns; ++j) c[j] = (tile.accumulate ? c[j] : 0) + spilled[i][j];
  }
}

template <class T, int Bytes, int Panels, int Rows = tile_rows<Bytes, Panels>()>
void dispatch_rows(const Tile<T>& tile, int64_t rows) {
  if (rows == Rows) {
    microkernel<T, Bytes, Panels, Rows>(tile);
  } else if constexpr (Rows > 1) {
    dispatch_rows<T, Bytes, Panels, Rows - 1>(tile, rows);
  }
}

// Spreads the prefetching of a matrix with contiguous rows over the tiles of a product. Each tile
// takes a piece of one row, since memory is fastest when it is read in order.
class RowPrefetcher {
 public:
  RowPrefetcher(const Matrix<const std::byte>& matrix, int64_t tiles)
      : matrix_(matrix), pieces_(std::max<int64_t>(tiles / matrix.rows, 1)) {}

  template <class T>
  void assign_next_piece(Tile<T>& tile) {
    const int64_t row = std::min(next_ / pieces_, matrix_.rows - 1);
    const int64_t width = ceil_div(matrix_.columns, pieces_);
    tile.upcoming = &matrix_(row, 0) + (next_++ % pieces_ * width);
    tile.prefetch_step = ceil_div(width, tile.end - tile.begin);
  }

 private:
  Matrix<const std::byte> matrix_;
  int64_t pieces_;
  int64_t next_ = 0;
};

// Multiplies `rows` rows by the tile's block of b, while prefetching the next block, or else what
// `other` says.
template <class T, int Bytes, int Panels = kMaxTilePanels<Bytes>>
void multiply_block(Tile<T> tile, int64_t rows, int64_t panels, RowPrefetcher* other) {
  if constexpr (Panels > 1) {
    constexpr int kFewer = Bytes == 64 ? Panels - 1 : 1;
    if (panels < Panels) return multiply_block<T, Bytes, kFewer>(tile, rows, panels, other);
  }
  const int64_t tiles = ceil_div(rows, tile_rows<Bytes, Panels>());
  // The tiles take turns at the panels of the next block, and each prefetches a part of one.
  const std::byte* next = tile.upcoming;
  tile.prefetch_step = ceil_div(kCacheLine, std::max<int64_t>(tiles / Panels, 1));
  // A tile of few rows is bound by latency, so all get nearly the same number.
  const int64_t fewest = rows / tiles;
  const int64_t taller = rows % tiles;
  for (int64_t i = 0; i < tiles; ++i) {
    const int64_t count = fewest + (i < taller ? 1 : 0);
    tile.upcoming = next + (i % Panels * tile.panel_size * sizeof(T)) +
                    (i / Panels * tile.prefetch_step * (tile.end - tile.begin));
    if (other != nullptr) other->assign_next_piece(tile);
    dispatch_rows<T, Bytes, Panels>(tile, count);
    tile.a += count;
    tile.c += count;
  }
}

template <class T, int Bytes>
void multiply_blocks(std::span<const T* const> a, PackedMatrix<T> b, int64_t first, int64_t last,
                     T* const* c, bool accumulate, const Matrix<const std::byte>* upcoming) {
  constexpr int64_t kWidth = PackedMatrix<T>::kWidth;
  const int64_t rows = std::ssize(a);
  const int64_t depth = even_chunk_size(last - first, kMaxDepth);
  const auto block_at = [&](int64_t row, int64_t column) {
    return b.start + (column * b.rows) + (row * kWidth);
  };
  std::optional<RowPrefetcher> other;
  if (upcoming != nullptr) {
    constexpr int kPanels = Bytes == 64 ? kMaxTilePanels<Bytes> : 1;
    other.emplace(*upcoming,
                  ceil_div(rows, tile_rows<Bytes, kPanels>()) * ceil_div(b.panels(), kPanels));
  }
  for (int64_t begin = first; begin < last; begin += depth) {
    const int64_t end = std::min(begin + depth, last);
    // Callers lay out what they multiply next right after b.
    const T* next_rows = end < last ? block_at(end, 0) : b.start + b.size();
    for (int64_t column = 0; column < b.columns;) {
      const int64_t left = b.columns - column;
      const int64_t panels = tile_panels<T, Bytes>(rows, left);
      const int64_t columns = std::min(panels * kWidth, left);
      const T* next = columns < left ? block_at(begin, column + columns) : next_rows;
      const Tile<T> tile = {.a = a.data(),
                            .begin = begin,
                            .end = end,
                            .b = block_at(begin, column),
                            .panel_size = b.rows * kWidth,
                            .c = c,
                            .column = column,
                            .columns = columns,
                            .accumulate = accumulate || begin > first,
                            .upcoming = reinterpret_cast<const std::byte*>(next)};
      multiply_block<T, Bytes>(tile, rows, panels, other ? &*other : nullptr);
      column += columns;
    }
  }
}

template <class T>
void multiply(std::span<const T* const> a, const PackedMatrix<T>& b, int64_t first, int64_t last,
              T* const* c, bool accumulate, const Matrix<const std::byte>* upcoming) {
  with_vector_width(
      [&]<int Bytes>() { multiply_blocks<T, Bytes>(a, b, first, last, c, accumulate, upcoming); });
}

}  // namespace

template <class T>
template <class W>
void PackedMatrix<T>::pack(const Matrix<const W>& from) const {
  // Contiguous rows are read in order, a cache line for each whole panel.
  const int64_t whole = from.column_stride == 1 ? columns / kWidth : 0;
  with_vector_width([*this, from, whole]<int Bytes>() {
    constexpr int kLanes = sizeof(Vector<T, Bytes>) / sizeof(T);
    for (int64_t row = 0; row < rows && whole > 0; ++row) {
      for (int64_t panel = 0; panel < whole; ++panel) {
        T* to = start + (((panel * rows) + row) * kWidth);
        const W* line = &from(row, 0) + (panel * kWidth);
        for (int i = 0; i < kWidth; i += kLanes) load_widened<Bytes>(to + i, line + i);
      }
    }
  });
  for (int64_t panel = whole; panel < panels(); ++panel) {
    const Matrix<const W> part = from.column_range(panel * kWidth, kWidth);
    T* to = start + (panel * rows * kWidth);
    if (part.columns < kWidth) std::fill_n(to, part.rows * kWidth, T{});
    if constexpr (Half<W>) {
      widen_matrix<W>({to, part.rows, part.columns, kWidth}, part);
    } else {
      copy_matrix<T>({to, part.rows, part.columns, kWidth}, part);
    }
  }
}

template <class T>
void packed_gemm_range(std::span<const T* const> a, const PackedMatrix<T>& b, int64_t first,
                       int64_t last, T* const* c, bool accumulate) {
  multiply<T>(a, b, first, last, c, accumulate, nullptr);
}

template <class T>
void packed_gemm_prefetching(std::span<const T* const> a, const PackedMatrix<T>& b, T* const* c,
                             bool accumulate, const Matrix<const std::byte>& next) {
  multiply<T>(a, b, 0, b.rows, c, accumulate, &next);
}

template <class T>
void packed_gemm(const Matrix<const T>& a, const PackedMatrix<T>& b, const Matrix<T>& c) {
  std::array<const T*, kMaxBlockRows> a_rows;
  std::array<T*, kMaxBlockRows> c_rows;
  for (int64_t first = 0; first < a.rows; first += kMaxBlockRows) {
    const int64_t count = std::min(kMaxBlockRows, a.rows - first);
    for (int64_t i = 0; i < count; ++i) {
      a_rows[i] = &a(first + i, 0);
      c_rows[i] = &c(first + i, 0);
    }
    packed_gemm<T>(std::span(a_rows).first(count), b, c_rows.data(), /*accumulate=*/false);
  }
}

template void PackedMatrix<float>::pack(const Matrix<const float>&) const;
template void PackedMatrix<float>::pack(const Matrix<const Float16>&) const;
template void PackedMatrix<float>::pack(const Matrix<const BFloat16>&) const;
template void PackedMatrix<double>::pack(const Matrix<const double>&) const;
template void packed_gemm_range(std::span<const float* const>, const PackedMatrix<float>&, int64_t,
                                int64_t, float* const*, bool);
template void packed_gemm_range(std::span<const double* const>, const PackedMatrix<double>&,
                                int64_t, int64_t, double* const*, bool);
template void packed_gemm_prefetching(std::span<const float* const>, const PackedMatrix<float>&,
                                      float* const*, bool, const Matrix<const std::byte>&);
template void packed_gemm_prefetching(std::span<const double* const>, const PackedMatrix<double>&,
                                      double* const*, bool, const Matrix<const std::byte>&);
template void packed_gemm(const Matrix<const float>&, const PackedMatrix<float>&,
                          const Matrix<float>&);
template void packed_gemm(const Matrix<const double>&, const PackedMatrix<double>&,
                          const Matrix<double>&);

}  // namespace ferrule::cpu

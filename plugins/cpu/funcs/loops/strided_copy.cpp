#include "funcs/loops/strided_copy.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "funcs/base/dtypes.h"
#include "funcs/base/memory.h"
#include "funcs/base/parallel.h"
#include "funcs/base/simd.h"
#include "funcs/base/tensor.h"
#include "funcs/loops/loop_nest.h"
#include "funcs/loops/tiling.h"
#include "funcs/loops/transpose.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kTileBytes = 16384;

// Below this many columns, setting up a row costs more than copying it.
constexpr int64_t kShortRow = 8;

template <int64_t Size>
void copy_elements(ByteMatrix to, ByteMatrix from, int64_t rows, int64_t columns) {
  if (columns < kShortRow && rows > columns) {
    to = transposed(to);
    from = transposed(from);
    std::swap(rows, columns);
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      std::memcpy(at(to, row, column), at(from, row, column), Size);
    }
  }
}

// A stride of two elements, as in the real or imaginary part of a complex tensor, is vectorised.
template <int64_t Size>
void gather_row(std::byte* row, const std::byte* source, int64_t stride, int64_t columns) {
  if (stride == 2 * Size && Size >= 4) {
    with_simd_if<(Size >= 4)>([=] {
      CPU_IVDEP
      for (int64_t i = 0; i < columns; ++i) {
        std::memcpy(row + (i * Size), source + (2 * i * Size), Size);
      }
    });
    return;
  }
  CPU_UNROLL
  for (int64_t i = 0; i < columns; ++i) std::memcpy(row + (i * Size), source + (i * stride), Size);
}

template <int64_t Size>
void fill_row(std::byte* row, const std::byte* source, int64_t columns) {
  with_simd_if<(Size >= 4)>([=] {
    std::array<std::byte, Size> value{};
    std::memcpy(value.data(), source, Size);
    for (int64_t column = 0; column < columns; ++column) {
      std::memcpy(row + (column * Size), value.data(), Size);
    }
  });
}

// `to` is row-major, and `from` is column-major.
template <int64_t Size>
void transpose_squares(ByteMatrix to, ByteMatrix from, int64_t rows, int64_t columns) {
  constexpr int64_t kSide = kTransposeSide<Size>;
  const int64_t whole_rows = rows - (rows % kSide);
  const int64_t whole_columns = columns - (columns % kSide);
  for (int64_t row = 0; row < whole_rows; row += kSide) {
    for (int64_t column = 0; column < whole_columns; column += kSide) {
      transpose_square<Size>(at(to, row, column), to.row_stride, at(from, row, column),
                             from.column_stride);
    }
  }
  if (whole_columns < columns) {
    copy_elements<Size>(submatrix(to, 0, whole_columns), submatrix(from, 0, whole_columns),
                        whole_rows, columns - whole_columns);
  }
  if (whole_rows < rows) {
    copy_elements<Size>(submatrix(to, whole_rows, 0), submatrix(from, whole_rows, 0),
                        rows - whole_rows, columns);
  }
}

// Cache lines that are a multiple of 1 KiB apart map to the same few cache sets, and would be
// evicted between one square and the next. So they are first copied to a buffer.
template <int64_t Size>
void transpose_tile(ByteMatrix to, ByteMatrix from, int64_t rows, int64_t columns) {
  if (from.column_stride % 1024 != 0 || rows * Size < 64) {
    transpose_squares<Size>(to, from, rows, columns);
    return;
  }
  alignas(kCacheLine) std::array<std::byte, kTileBytes> buffer;
  const ByteMatrix staged = {buffer.data(), Size, rows * Size};
  for (int64_t column = 0; column < columns; ++column) {
    std::memcpy(at(staged, 0, column), at(from, 0, column), rows * Size);
  }
  transpose_squares<Size>(to, staged, rows, columns);
}

template <int64_t Size>
void copy_transposed(ByteMatrix to, ByteMatrix from, int64_t rows, int64_t columns) {
  if (rows * columns * Size <= kTileBytes) return transpose_tile<Size>(to, from, rows, columns);
  const int64_t width = std::min<int64_t>(columns, 64);
  const int64_t height = kTileBytes / Size / width;
  for (int64_t row = 0; row < rows; row += height) {
    for (int64_t column = 0; column < columns; column += width) {
      transpose_tile<Size>(submatrix(to, row, column), submatrix(from, row, column),
                           std::min(height, rows - row), std::min(width, columns - column));
    }
  }
}

template <int64_t Size>
void copy_sized(ByteMatrix to, ByteMatrix from, int64_t rows, int64_t columns) {
  const bool contiguous_rows = to.column_stride == Size && columns >= kShortRow;
  if (contiguous_rows && from.column_stride == Size) {
    for (int64_t row = 0; row < rows; ++row) {
      std::memcpy(at(to, row, 0), at(from, row, 0), columns * Size);
    }
  } else if (contiguous_rows && from.column_stride == 0) {
    for (int64_t row = 0; row < rows; ++row) {
      fill_row<Size>(at(to, row, 0), at(from, row, 0), columns);
    }
  } else if (to.column_stride == Size && from.row_stride == Size) {
    copy_transposed<Size>(to, from, rows, columns);
  } else if (to.row_stride == Size && from.column_stride == Size) {
    copy_transposed<Size>(transposed(to), transposed(from), columns, rows);
  } else if (contiguous_rows) {
    for (int64_t row = 0; row < rows; ++row) {
      gather_row<Size>(at(to, row, 0), at(from, row, 0), from.column_stride, columns);
    }
  } else {
    copy_elements<Size>(to, from, rows, columns);
  }
}

}  // namespace

void copy_2d(const ByteMatrix& to, const ByteMatrix& from, int64_t rows, int64_t columns,
             int64_t size) {
  dispatch_size(size, [&]<int64_t Size>() { copy_sized<Size>(to, from, rows, columns); });
}

void copy_tensor(const FrTensor& to, const FrTensor& from) {
  const int64_t size = element_size(to);
  const std::array operands = {&to, &from};
  const Tiling tiling(LoopNest::over(operands), kTileBytes / size);
  parallel_for(tiling.count(), tiling.tile_size(), [&](int64_t begin, int64_t end) {
    tiling.for_each(begin, end, [&](const Tile& tile) {
      const auto tile_of = [&](int i) {
        return ByteMatrix{data(*operands[i]) + tile.offsets[i], tiling.row_stride()[i],
                          tiling.column_stride()[i]};
      };
      copy_2d(tile_of(0), tile_of(1), tile.rows, tile.columns, size);
    });
  });
}

}  // namespace ferrule::cpu

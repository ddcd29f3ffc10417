// Our own matrix product, for a real T. Its right operand is packed beforehand, and the rows of the
// others may lie anywhere, which lets a convolution read its image in place.
#pragma once

#include <cstdint>
#include <span>

#include "funcs/matrix.h"
#include "funcs/memory.h"
#include "funcs/parallel.h"

namespace ferrule::cpu {

// A matrix cut into panels that are one cache line wide, each row-major. Zeros fill the last.
template <class T>
struct Packed {
  static constexpr int64_t kWidth = kCacheLine / sizeof(T);

  T* start;  // Aligned to a cache line.
  int64_t rows;
  int64_t columns;

  [[nodiscard]] int64_t panels() const { return ceil_div(columns, kWidth); }
  [[nodiscard]] int64_t size() const { return panels() * rows * kWidth; }

  // Up to `count` panels from `first` on.
  [[nodiscard]] Packed panel_range(int64_t first, int64_t count) const {
    return {start + (first * rows * kWidth), rows,
            std::min(count * kWidth, columns - (first * kWidth))};
  }

  // Sets the rows from `first_row` on, on the caller's thread.
  void fill(const Matrix<const T>& from, int64_t first_row = 0) const;
};

// Rows to multiply at once: enough to repay loading a panel, and few enough to stay in the cache.
inline constexpr int64_t kMaxBlockRows = 144;

// Each row is made of equally long contiguous runs, which begin this far from its start.
template <class T>
struct GatheredRows {
  std::span<const T* const> starts;
  std::span<const int64_t> runs;
};

// Sets the contiguous rows at `c` to a * b, on the caller's thread.
template <class T>
void multiply_packed(const GatheredRows<T>& a, const Packed<T>& b, T* const* c);

// The same where the rows are evenly spaced, and each is one run.
template <class T>
void multiply_packed(const Matrix<const T>& a, const Packed<T>& b, const Matrix<T>& c);

// A part of a product, for one thread to compute and finish while it is in the cache.
struct ProductBlock {
  int64_t row;
  int64_t rows;
  int64_t panel;
  int64_t panels;
};

// Shares the product of `rows` rows and `b` among the threads, calling `body(block)` for each part.
template <class T, class Body>
void for_each_product_block(int64_t rows, const Packed<T>& b, const Body& body) {
  constexpr int64_t kMaxPanels = 16;
  const int64_t height = ceil_div(rows, ceil_div(rows, kMaxBlockRows));
  const auto visit = [&](int64_t block, int64_t begin, int64_t end) {
    const int64_t row = block * height;
    const int64_t step = ceil_div(end - begin, ceil_div(end - begin, kMaxPanels));
    for (int64_t panel = begin; panel < end; panel += step) {
      body(ProductBlock{row, std::min(height, rows - row), panel, std::min(step, end - panel)});
    }
  };
  // However few the rows, each element of b has to be read.
  const int64_t work = (height + 4) * Packed<T>::kWidth * b.rows / 8;
  parallel_for_grid(ceil_div(rows, height), b.panels(), work, visit);
}

}  // namespace ferrule::cpu

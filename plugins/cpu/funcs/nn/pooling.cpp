#include "funcs/nn/pooling.h"

#include <algorithm>
#include <vector>

#include "funcs/base/parallel.h"
#include "funcs/base/simd.h"
#include "funcs/math/arithmetic.h"
#include "funcs/nn/window.h"

namespace ferrule::cpu {
namespace {

// A block of adjacent output positions. Its runs are computed once, and reused for the planes
// [begin, end), where a plane is one channel of one batch item.
struct Block {
  int64_t first;
  int64_t count;
  std::vector<WindowRun> runs;
  int64_t begin;
  int64_t end;
};

template <class Body>
void for_each_block(const Pooling& pool, const Body& body) {
  const Window& window = pool.window;
  constexpr int64_t kMaxPositions = 1024;
  constexpr int64_t kMaxRuns = 65536;  // Each row of positions has up to one run for each tap.
  const int64_t taps = std::min(window.taps(), kMaxRuns);
  const int64_t positions = window.positions();
  const int64_t size =
      std::min({positions, kMaxPositions, kMaxRuns / taps * window.axes[2].positions});
  const auto visit = [&](int64_t block, int64_t begin, int64_t end) {
    const int64_t first = block * size;
    const int64_t count = std::min(size, positions - first);
    body(Block{first, count, window_runs(window, first, first + count), begin, end});
  };
  parallel_for_2d(ceil_div(positions, size), pool.batch * pool.channels, size * taps, visit);
}

// Reduces the window at each position of the block.
template <class Op, class Total, class T>
void reduce_windows(Total* totals, const T* image, const Block& block, int64_t stride) {
  with_simd_if<true>([=, &block] {
    std::fill_n(totals, block.count, Op::template identity<Total>());
    for (const WindowRun& run : block.runs) {
      Total* to = totals + run.position;
      const T* from = image + run.pixel;
      for_each_step(run.length, stride, [=](int64_t i, int64_t pixel) {
        to[i] = Op{}(to[i], static_cast<Total>(from[pixel]));
      });
    }
  });
}

template <class T>
void max_pool(const Pooling& pool, T* out, const T* x) {
  const Window& window = pool.window;
  for_each_block(pool, [&](const Block& block) {
    for (int64_t plane = block.begin; plane < block.end; ++plane) {
      reduce_windows<Maximum>(out + (plane * window.positions()) + block.first,
                              x + (plane * window.pixels()), block, window.axes[2].stride);
    }
  });
}

// Sums are in double, since a window may be as large as the image.
template <class T>
void avg_pool(const Pooling& pool, T* out, const T* x) {
  const Window& window = pool.window;
  for_each_block(pool, [&](const Block& block) {
    std::vector<double> sizes(block.count);
    for (int64_t i = 0; i < block.count; ++i) sizes[i] = pool.divisor(block.first + i);
    std::vector<double> sums(block.count);
    for (int64_t plane = block.begin; plane < block.end; ++plane) {
      reduce_windows<Add>(sums.data(), x + (plane * window.pixels()), block, window.axes[2].stride);
      T* means = out + (plane * window.positions()) + block.first;
      for (int64_t i = 0; i < block.count; ++i) means[i] = static_cast<T>(sums[i] / sizes[i]);
    }
  });
}

}  // namespace

double Pooling::divisor(int64_t position) const {
  double result = 1;
  for (int level = 2; level >= 0; --level) {
    WindowAxis axis = window.axes[level];
    if (count_padding) {
      axis.pixels += axis.pad_before + axis.pad_after;
      axis.pad_before = 0;
    }
    const Range taps = axis.taps_inside(position % axis.positions);
    result *= static_cast<double>(std::max<int64_t>(0, taps.end - taps.begin));
    position /= axis.positions;
  }
  return result;
}

template <class T>
void Pooling::run(T* out, const T* x) const {
  if (is_max) return max_pool(*this, out, x);
  if constexpr (Real<T>) avg_pool(*this, out, x);
}

template void Pooling::run(int8_t*, const int8_t*) const;
template void Pooling::run(uint8_t*, const uint8_t*) const;
template void Pooling::run(float*, const float*) const;
template void Pooling::run(double*, const double*) const;

}  // namespace ferrule::cpu

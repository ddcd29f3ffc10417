#include <ferrule/kernels/pool_kernel.h>

#include <algorithm>
#include <vector>

#include "funcs/arithmetic.h"
#include "funcs/parallel.h"
#include "funcs/simd.h"
#include "funcs/tensor.h"
#include "funcs/window.h"

namespace ferrule::cpu {
namespace {

// Some neighbouring positions. Their runs are worked out once, and serve planes [begin, end).
struct Block {
  int64_t first;
  int64_t count;
  std::vector<WindowRun> runs;
  int64_t begin;
  int64_t end;
};

Window window_of(const FrCall& call) {
  const auto& attrs = attrs_of<FrPoolAttrs>(call);
  return {*call.inputs[0], *call.outputs[0], attrs.window, attrs};
}

template <class Body>
void for_each_block(const FrTensor& x, const Window& window, const Body& body) {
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
  parallel_for_grid(ceil_div(positions, size), x.shape[0] * x.shape[1], size * taps, visit);
}

// Reduces the window at each position of the block.
template <class Op, class Total, class T>
void reduce_windows(Total* totals, const T* image, const Block& block, int64_t stride) {
  with_simd<T>([=, &block] {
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
void max_pool(const FrCall& call) {
  const FrTensor& x = *call.inputs[0];
  const Window window = window_of(call);
  for_each_block(x, window, [&](const Block& block) {
    for (int64_t plane = block.begin; plane < block.end; ++plane) {
      T* out = data<T>(*call.outputs[0]) + (plane * window.positions()) + block.first;
      reduce_windows<Maximum>(out, data<T>(x) + (plane * window.pixels()), block,
                              window.axes[2].stride);
    }
  });
}

// What the sum at each position of the block is divided by.
std::vector<double> divisors(Window window, const Block& block, bool count_padding) {
  if (count_padding) {
    for (WindowAxis& axis : window.axes) {
      axis.pixels += axis.pad_before + axis.pad_after;
      axis.pad_before = 0;
    }
  }
  std::vector<double> result(block.count, 1);
  for (int64_t i = 0; i < block.count; ++i) {
    int64_t position = block.first + i;
    for (int level = 2; level >= 0; --level) {
      const WindowAxis& axis = window.axes[level];
      const Range taps = axis.taps_inside(position % axis.positions);
      result[i] *= static_cast<double>(std::max<int64_t>(0, taps.end - taps.begin));
      position /= axis.positions;
    }
  }
  return result;
}

// Sums are in double, since a window may be as large as the image.
template <class T>
void avg_pool(const FrCall& call) {
  const FrTensor& x = *call.inputs[0];
  const Window window = window_of(call);
  const bool count_padding = attrs_of<FrPoolAttrs>(call).count_padding != 0;
  for_each_block(x, window, [&](const Block& block) {
    const std::vector<double> sizes = divisors(window, block, count_padding);
    std::vector<double> sums(block.count);
    for (int64_t plane = block.begin; plane < block.end; ++plane) {
      reduce_windows<Add>(sums.data(), data<T>(x) + (plane * window.pixels()), block,
                          window.axes[2].stride);
      T* out = data<T>(*call.outputs[0]) + (plane * window.positions()) + block.first;
      for (int64_t i = 0; i < block.count; ++i) out[i] = static_cast<T>(sums[i] / sizes[i]);
    }
  });
}

}  // namespace

extern "C" FrCode fr_max_pool_kernel(const FrCall* call, FrError* error) {
  return launch<Reals>(call, error, [&]<class T>() { max_pool<T>(*call); });
}

extern "C" FrCode fr_avg_pool_kernel(const FrCall* call, FrError* error) {
  return launch<Reals>(call, error, [&]<class T>() { avg_pool<T>(*call); });
}

FR_REGISTER_KERNELS(pool, registry) {
  FR_ADD_KERNEL(registry, max_pool, Reals::dtypes(), 0);
  FR_ADD_KERNEL(registry, avg_pool, Reals::dtypes(), 0);
}

}  // namespace ferrule::cpu

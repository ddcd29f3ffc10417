#include <ferrule/kernels/pool_kernel.h>

#include <algorithm>
#include <span>
#include <vector>

#include "funcs/arithmetic.h"
#include "funcs/parallel.h"
#include "funcs/simd.h"
#include "funcs/tensor.h"
#include "funcs/window.h"

namespace ferrule::cpu {
namespace {

// The runs of a block of positions are worked out once, and serve every channel.
constexpr int64_t kBlock = 1024;

template <class Op, class Total, class T>
void combine_runs(std::span<Total> totals, const T* image, std::span<const WindowRun> runs,
                  int64_t stride) {
  with_simd<T>([=] {
    std::ranges::fill(totals, Op::template identity<Total>());
    for (const WindowRun& run : runs) {
      Total* to = &totals[run.position];
      const T* from = image + run.pixel;
      for_each_step(run.length, stride, [=](int64_t i, int64_t pixel) {
        to[i] = Op{}(to[i], static_cast<Total>(from[pixel]));
      });
    }
  });
}

// Calls `prepare(first, count)` for a block of positions, and what that returns, as
// `pool(out, image, runs)`, for channels of that block.
template <class T, class Prepare>
void for_each_block(const FrCall& call, const Window& window, const Prepare& prepare) {
  const FrTensor& x = *call.inputs[0];
  const int64_t planes = x.shape[0] * x.shape[1];
  const int64_t positions = window.positions();
  const int64_t work = std::min(kBlock, positions) * std::min(window.taps(), kWorkPerThread);
  parallel_for(ceil_div(positions, kBlock) * planes, work, [&](int64_t task, int64_t end) {
    while (task < end) {
      const int64_t first = task / planes * kBlock;
      const int64_t count = std::min(kBlock, positions - first);
      const std::vector<WindowRun> runs = window_runs(window, first, first + count);
      auto pool = prepare(first, count);
      for (int64_t plane = task % planes; plane < planes && task < end; ++plane, ++task) {
        pool(std::span(data<T>(*call.outputs[0]) + (plane * positions) + first, count),
             data<T>(x) + (plane * window.pixels()), runs);
      }
    }
  });
}

Window window_of(const FrCall& call) {
  const auto& attrs = attrs_of<FrPoolAttrs>(call);
  return {*call.inputs[0], *call.outputs[0], attrs.window, attrs};
}

template <class T>
void max_pool(const FrCall& call) {
  const Window window = window_of(call);
  for_each_block<T>(call, window, [&](int64_t /*first*/, int64_t /*count*/) {
    return [&](std::span<T> out, const T* image, std::span<const WindowRun> runs) {
      combine_runs<Maximum>(out, image, runs, window.axes[2].stride);
    };
  });
}

// What the sum at each position of a block is divided by.
std::vector<double> divisors(Window window, bool count_padding, int64_t first, int64_t count) {
  if (count_padding) {
    for (WindowAxis& axis : window.axes) {
      axis.pixels += axis.pad_before + axis.pad_after;
      axis.pad_before = 0;
    }
  }
  std::vector<double> result(count);
  for (const WindowRun& run : window_runs(window, first, first + count)) {
    for (int64_t i = 0; i < run.length; ++i) ++result[run.position + i];
  }
  return result;
}

// Sums are in double, since a window may be as large as the image.
template <class T>
void avg_pool(const FrCall& call) {
  const Window window = window_of(call);
  const bool count_padding = attrs_of<FrPoolAttrs>(call).count_padding != 0;
  for_each_block<T>(call, window, [&](int64_t first, int64_t count) {
    return [&, sums = std::vector<double>(count),
            sizes = divisors(window, count_padding, first, count)](
               std::span<T> out, const T* image, std::span<const WindowRun> runs) mutable {
      combine_runs<Add>(std::span(sums), image, runs, window.axes[2].stride);
      for (size_t i = 0; i < out.size(); ++i) out[i] = static_cast<T>(sums[i] / sizes[i]);
    };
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

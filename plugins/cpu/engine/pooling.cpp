// Lowers pooling, in whichever memory format its input has.
#include "funcs/nn/pooling.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "engine/lowering.h"
#include "funcs/base/parallel.h"
#include "funcs/math/arithmetic.h"

namespace ferrule::cpu::engine {
namespace {

// Reduces every channel of one window. It takes the taps in the eager kernel's order, so the bits
// are the same.
template <class Op, class Total, class T>
void reduce_window(Total* totals, const T* image, const Pooling& pool, int64_t position) {
  const auto& [depth, height, width] = pool.window.axes;
  const int64_t channels = pool.channels;
  const int64_t x = position % width.positions;
  const int64_t y = position / width.positions % height.positions;
  const int64_t z = position / width.positions / height.positions;
  const Range z_taps = depth.taps_inside(z);
  const Range y_taps = height.taps_inside(y);
  const Range x_taps = width.taps_inside(x);
  std::fill_n(totals, channels, Op::template identity<Total>());
  for (int64_t k = x_taps.begin; k < x_taps.end; ++k) {
    for (int64_t i = z_taps.begin; i < z_taps.end; ++i) {
      for (int64_t j = y_taps.begin; j < y_taps.end; ++j) {
        const int64_t row = (depth.pixel(z, i) * height.pixels) + height.pixel(y, j);
        const T* from = image + (((row * width.pixels) + width.pixel(x, k)) * channels);
        CPU_IVDEP
        for (int64_t c = 0; c < channels; ++c)
          totals[c] = Op{}(totals[c], static_cast<Total>(from[c]));
      }
    }
  }
}

template <class T>
void pool_channels_last(const Pooling& pool, T* out, const T* x) {
  const int64_t channels = pool.channels;
  const int64_t positions = pool.window.positions();
  const auto compute = [&](int64_t item, int64_t begin, int64_t end) {
    const T* image = x + (item * pool.window.pixels() * channels);
    std::vector<double> sums(pool.is_max ? 0 : channels);
    with_simd<T>([=, &pool, &sums] {
      for (int64_t position = begin; position < end; ++position) {
        T* pixel = out + (((item * positions) + position) * channels);
        if (pool.is_max) {
          reduce_window<Maximum>(pixel, image, pool, position);
          continue;
        }
        reduce_window<Add>(sums.data(), image, pool, position);
        const double divisor = pool.divisor(position);
        for (int64_t c = 0; c < channels; ++c) pixel[c] = static_cast<T>(sums[c] / divisor);
      }
    });
  };
  const int64_t work = channels * std::min(pool.window.taps(), kGrainSize);
  parallel_for_2d(pool.batch, positions, work, compute);
}

}  // namespace

void lower_pooling(Builder& builder, const FrNode& node) {
  const Pooling pool(node, std::string_view(node.op) == "max_pool");
  const MemoryFormat format = builder.is_channels_last(*node.inputs[0])
                                  ? MemoryFormat::kChannelsLast
                                  : MemoryFormat::kContiguous;
  const View x = builder.read(node.inputs[0], format);
  const View out = builder.write(*node.outputs[0], format);
  Reals::dispatch(x.dtype, [&]<class T>() {
    builder.add([=](const SlotTable& table) {
      if (format == MemoryFormat::kChannelsLast) {
        pool_channels_last(pool, table.data<T>(out), table.data<const T>(x));
      } else {
        pool.run(table.data<T>(out), table.data<const T>(x));
      }
    });
  });
}

}  // namespace ferrule::cpu::engine

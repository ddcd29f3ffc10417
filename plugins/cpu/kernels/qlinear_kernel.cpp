// In a matmul, x is read in place and w is packed. In a convolution it is the other way round, so
// that the output comes out as NCHW and the weights need no layout of their own.
#include <ferrule/kernels/qlinear_kernel.h>

#include <algorithm>
#include <limits>
#include <memory>
#include <utility>
#include <vector>

#include "funcs/base/dtypes.h"
#include "funcs/base/memory.h"
#include "funcs/base/tensor.h"
#include "funcs/nn/convolution.h"
#include "funcs/nn/pooling.h"
#include "funcs/quantized/byte_rows.h"
#include "funcs/quantized/integer_gemm.h"
#include "funcs/quantized/shifted_planes.h"

namespace ferrule::cpu::quantized {
namespace {

using Bytes = TypeSet<int8_t, uint8_t>;

Matrix<const uint8_t> matrix_in_batch(const FrTensor& x, int64_t index) {
  int64_t offset = 0;
  for (int axis = x.rank - 3; axis >= 0; index /= x.shape[axis--])
    offset += index % x.shape[axis] * x.strides[axis];
  return matrix_of<const uint8_t>(x, offset);
}

class WeightPanels : public PanelSource {
 public:
  explicit WeightPanels(const FrTensor& w) : w_(w) {}

  Upcoming pack(const Panel& panel, int64_t matrix, int64_t column, int64_t count,
                uint8_t flip) override {
    const Matrix<const uint8_t> w = matrix_in_batch(w_, matrix);
    if (w.column_stride == 1) {
      kernels_.interleave(panel, byte_rows(w.column_range(column, count), 0, w.rows, copy_), flip);
      return {reinterpret_cast<uintptr_t>(&w(0, column)) + count, w.row_stride};
    }
    kernels_.transpose(panel, byte_rows(w.transposed(), column, count, copy_), flip);
    return {};
  }

 private:
  const Microkernels& kernels_ = microkernels();
  const FrTensor& w_;
  std::vector<uint8_t> copy_;
};

// Whether the batch is one tall x times one w.
bool is_one_product(const FrTensor& x, const FrTensor& w) {
  int64_t stride = x.shape[x.rank - 2] * x.strides[x.rank - 2];
  for (int axis = x.rank - 3; axis >= 0; stride *= x.shape[axis--]) {
    if (x.shape[axis] > 1 && (w.strides[axis] != 0 || x.strides[axis] != stride)) return false;
  }
  return true;
}

void qlinear_matmul(const FrCall& call) {
  const FrTensor& x = *call.inputs[0];
  const FrTensor& w = *call.inputs[1];
  const int64_t depth = x.shape[x.rank - 1];
  const int64_t all_rows = fr_tensor_count(&x) / depth;
  const int64_t rows = is_one_product(x, w) ? all_rows : x.shape[x.rank - 2];
  const auto left = [&](int64_t matrix) {
    Matrix<const uint8_t> part = matrix_in_batch(x, matrix);
    part.rows = rows;
    return part;
  };
  const IntegerGemm gemm = {.has_weights_on_left = false,
                            .groups = 1,
                            .matrices = all_rows / rows,
                            .rows = rows,
                            .depth = depth,
                            .columns = w.shape[w.rank - 1],
                            .left = left,
                            .make_right = [&] { return std::make_unique<WeightPanels>(w); },
                            .out = data(*call.outputs[0])};
  gemm.run({call, attrs_of<FrQlinearMatmulAttrs>(call).relu != 0});
}

// A matrix is one group of one image.
struct Images {
  const uint8_t* x;
  int64_t count;     // Of the matrices.
  int64_t channels;  // In each.
  int64_t pixels;
  uint8_t padding;
  ShiftedPlanes planes;
  std::vector<int64_t> row_offsets{};  // Of the im2col matrix, in a matrix's planes.
  const uint8_t* shared = nullptr;  // The planes of all matrices, unless each thread fills its own.

  [[nodiscard]] int64_t matrix_size() const { return channels * planes.size(); }

  void fill(uint8_t* to, int64_t first_channel, int64_t channel_count) const {
    for (int64_t c = 0; c < channel_count; ++c)
      planes.fill(to + (c * planes.size()), x + ((first_channel + c) * pixels), padding);
  }
};

class ImagePanels : public PanelSource {
 public:
  explicit ImagePanels(const Images& images)
      : images_(images), own_(images.shared == nullptr ? images.matrix_size() + kCacheLine : 0) {}

  Upcoming pack(const Panel& panel, int64_t matrix, int64_t column, int64_t count,
                uint8_t flip) override {
    const int64_t size = images_.matrix_size();
    ByteRows rows = {
        own_.data(), own_.data() + size + kCacheLine, std::ssize(images_.row_offsets), count,
        0,           images_.row_offsets.data()};
    if (images_.shared != nullptr) {
      rows.start = images_.shared + (matrix * size);
      rows.limit = images_.shared + (images_.count * size);
    } else if (std::exchange(filled_, matrix) != matrix) {
      images_.fill(own_.data(), matrix * images_.channels, images_.channels);
    }
    rows.start += column;
    kernels_.interleave(panel, rows, flip);
    return {};
  }

 private:
  const Microkernels& kernels_ = microkernels();
  const Images& images_;
  Workspace<uint8_t> own_;
  int64_t filled_ = -1;
};

void qlinear_conv(const FrCall& call) {
  const auto& attrs = attrs_of<FrQlinearConvAttrs>(call);
  const Convolution conv(call, attrs, false);
  Images images = {.x = data<uint8_t>(*call.inputs[0]),
                   .count = conv.batch * conv.groups,
                   .channels = conv.in_channels,
                   .pixels = conv.window.pixels(),
                   .padding = *data<uint8_t>(*call.inputs[2]),
                   .planes = ShiftedPlanes(conv.window)};
  const int64_t depth = conv.in_channels * conv.window.taps();
  images.row_offsets.reserve(depth);
  for (int64_t c = 0; c < conv.in_channels; ++c) {
    for (const int64_t offset : images.planes.tap_offsets())
      images.row_offsets.push_back((c * images.planes.size()) + offset);
  }
  if (images.planes.is_the_image()) {
    images.shared = images.x;
  } else if (images.count < 2 * int64_t{available_threads()}) {  // So threads will share matrices.
    auto* planes =
        reinterpret_cast<uint8_t*>(allocate_scratch(call, images.count * images.matrix_size()));
    parallel_for(images.count * images.channels, images.planes.size(),
                 [&](int64_t begin, int64_t end) {
                   images.fill(planes + (begin * images.planes.size()), begin, end - begin);
                 });
    images.shared = planes;
  }

  const auto left = [&](int64_t matrix) -> Matrix<const uint8_t> {
    const int64_t first = matrix % conv.groups * conv.out_channels;
    return {data<uint8_t>(*call.inputs[1]) + (first * depth), conv.out_channels, depth, depth};
  };
  const IntegerGemm gemm = {.has_weights_on_left = true,
                            .groups = conv.groups,
                            .matrices = images.count,
                            .rows = conv.out_channels,
                            .depth = depth,
                            .columns = conv.window.positions(),
                            .left = left,
                            .make_right = [&] { return std::make_unique<ImagePanels>(images); },
                            .out = data(*call.outputs[0])};
  gemm.run({call, attrs.relu != 0});
}

// The planes make each tap one long run, but a wide window would need too many of them.
template <class T>
void qlinear_max_pool(const Pooling& pool, T* out, const T* x) {
  constexpr int64_t kMaxTaps = 49;
  const Window& window = pool.window;
  if (window.taps() > kMaxTaps) return pool.run(out, x);
  const ShiftedPlanes planes(window);
  const int64_t positions = window.positions();
  parallel_for(pool.batch * pool.channels, planes.size(), [&](int64_t begin, int64_t end) {
    constexpr T kLowest = std::numeric_limits<T>::lowest();
    const Workspace<T> filled(planes.size());
    for (int64_t channel = begin; channel < end; ++channel) {
      planes.fill(reinterpret_cast<uint8_t*>(filled.data()),
                  reinterpret_cast<const uint8_t*>(x + (channel * window.pixels())), kLowest);
      T* to = out + (channel * positions);
      std::fill_n(to, positions, kLowest);
      for (const int64_t offset : planes.tap_offsets()) {
        with_simd_if<true>([=, run = filled.data() + offset] {
          CPU_IVDEP
          for (int64_t i = 0; i < positions; ++i) to[i] = std::max(to[i], run[i]);
        });
      }
    }
  });
}

}  // namespace

extern "C" FrCode fr_qlinear_matmul_kernel(const FrCall* call, FrError* error) {
  return catch_errors(error, [&] { qlinear_matmul(*call); });
}

extern "C" FrCode fr_qlinear_conv_kernel(const FrCall* call, FrError* error) {
  return catch_errors(error, [&] { qlinear_conv(*call); });
}

extern "C" FrCode fr_qlinear_max_pool_kernel(const FrCall* call, FrError* error) {
  return dispatch_kernel<Bytes>(call, error, [&]<class T>() {
    qlinear_max_pool({*call, /*takes_max=*/true}, data<T>(*call->outputs[0]),
                     data<T>(*call->inputs[0]));
  });
}

FR_REGISTER_KERNELS(qlinear, registry) {
  FR_ADD_KERNEL(registry, qlinear_matmul, Bytes::dtypes(), FR_STRIDED_INPUTS);
  FR_ADD_KERNEL(registry, qlinear_conv, Bytes::dtypes(), 0);
  FR_ADD_KERNEL(registry, qlinear_max_pool, Bytes::dtypes(), 0);
}

}  // namespace ferrule::cpu::quantized

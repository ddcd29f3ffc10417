#include "funcs/nn/nhwc_convolution.h"

#include "funcs/base/memory.h"
#include "funcs/base/parallel.h"
#include "funcs/base/tensor.h"
#include "funcs/loops/strided_copy.h"
#include "funcs/nn/nhwc_depthwise.h"
#include "funcs/nn/nhwc_gemm.h"

namespace ferrule::cpu {
namespace {

// Transposes each of `batch` contiguous matrices. It writes a few long rows at a time, since the
// hardware prefetches those, and `to` is seldom in the cache.
template <class T>
void transpose_batch(T* to, const T* from, int64_t batch, int64_t rows, int64_t columns) {
  constexpr int64_t kMaxLength = 512;
  constexpr int64_t kHeight = 4;
  const int64_t length = even_chunk_size(rows, kMaxLength);
  const int64_t chunks = ceil_div(rows, length);
  // Short rows of `to` adjoin, so more of them make one long one.
  const int64_t height = kHeight * (kMaxLength / length);
  const auto copy = [&](int64_t chunk, int64_t begin, int64_t end) {
    const int64_t offset = chunk / chunks * rows * columns;
    const int64_t first = chunk % chunks * length;
    const auto target = Matrix<T>{to + offset, columns, rows, rows}.column_range(first, length);
    const Matrix<const T> source = {from + offset + (first * columns), columns, length, 1, columns};
    for (int64_t row = begin * height; row < end * height; row += height) {
      copy_matrix(target.row_range(row, height), source.row_range(row, height));
    }
  };
  parallel_for_2d(batch * chunks, ceil_div(columns, height), length * height, copy);
}

}  // namespace

template <class T>
bool suits_nhwc(const Convolution& conv) {
  constexpr int64_t kShortestSum = 8;
  constexpr int64_t kWidth = PackedMatrix<T>::kWidth;
  if (conv.is_depthwise()) return conv.groups >= kWidth;
  const bool fills_half_a_panel = 2 * conv.out_channels >= kWidth;
  return fills_half_a_panel && GemmLayout(conv).depth >= kShortestSum;
}

template <class T>
double nhwc_cost(const Convolution& conv) {
  // Loading a row's elements costs as much as this many more columns would.
  constexpr int64_t kOverhead = 8;
  constexpr int64_t kWidth = PackedMatrix<T>::kWidth;
  if (conv.is_depthwise()) return conv.multiplications();
  const int64_t columns = (ceil_div(conv.out_channels, kWidth) * kWidth) + kOverhead;
  return conv.multiplications() * columns / conv.out_channels;
}

std::string nhwc_weight_format(const Convolution& conv) {
  const char* kind = conv.transposed ? "transposed NHWC " : "NHWC ";
  return kind + std::to_string(conv.groups);
}

template <class T>
int64_t nhwc_weight_count(const Convolution& conv) {
  if (conv.is_depthwise()) return conv.groups * conv.window.taps();
  const GemmLayout layout(conv);
  return conv.groups * layout.matrices * layout.matrix<T>(nullptr, 0, 0).size();
}

template <class T>
void pack_nhwc_weights(T* packed, const Convolution& conv, const T* w) {
  if (!conv.is_depthwise()) return pack_gemm_weights(packed, conv, w);
  const int64_t taps = conv.window.taps();
  copy_matrix<T>({packed, taps, conv.groups, conv.groups},
                 Matrix<const T>{w, taps, conv.groups, 1, taps});
}

template <class T>
void convolve_nhwc(const Convolution& conv, const ConvOperands<T>& operands, int64_t activation) {
  if (conv.is_depthwise()) {
    NhwcDepthwise<T>(conv, operands, activation).run();
  } else {
    NhwcGemm<T>(conv, operands, activation).run();
  }
}

template <class T>
void convolve_as_nhwc(const FrCall& call, const Convolution& conv) {
  const FrTensor& x = *call.inputs[0];
  const FrTensor& out = *call.outputs[0];
  const auto scratch = [&](int64_t count) {
    return reinterpret_cast<T*>(allocate_scratch(call, count * sizeof(T)));
  };
  T* nhwc_x = scratch(fr_tensor_count(&x));
  T* packed = scratch(nhwc_weight_count<T>(conv));
  T* nhwc_out = scratch(fr_tensor_count(&out));
  transpose_batch(nhwc_x, data<T>(x), conv.batch, x.shape[1], conv.x_pixels());
  pack_nhwc_weights(packed, conv, data<T>(*call.inputs[1]));
  convolve_nhwc<T>(conv, {nhwc_x, packed, optional_input<T>(call, 2), nullptr, nhwc_out},
                   FR_ACTIVATION_NONE);
  transpose_batch(data<T>(out), nhwc_out, conv.batch, conv.out_pixels(), out.shape[1]);
}

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type.
#define INSTANTIATE(T)                                                              \
  template bool suits_nhwc<T>(const Convolution&);                                  \
  template double nhwc_cost<T>(const Convolution&);                                 \
  template int64_t nhwc_weight_count<T>(const Convolution&);                        \
  template void pack_nhwc_weights(T*, const Convolution&, const T*);                \
  template void convolve_nhwc(const Convolution&, const ConvOperands<T>&, int64_t); \
  template void convolve_as_nhwc<T>(const FrCall&, const Convolution&)
// NOLINTEND(bugprone-macro-parentheses)

INSTANTIATE(float);
INSTANTIATE(double);

}  // namespace ferrule::cpu

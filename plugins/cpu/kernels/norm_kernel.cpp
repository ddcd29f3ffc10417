#include <ferrule/kernels/norm_kernel.h>

#include <array>
#include <cmath>
#include <vector>

#include "funcs/base/parallel.h"
#include "funcs/base/simd.h"
#include "funcs/base/tensor.h"
#include "funcs/loops/pairwise_reduce.h"
#include "funcs/loops/rows.h"
#include "funcs/math/arithmetic.h"
#include "funcs/nn/moments.h"

namespace ferrule::cpu {
namespace {

template <class T>
void layer_norm_row(T* out, const T* x, int64_t length, const T* weight, const T* bias,
                    double eps) {
  with_simd<T>([=] {
    const auto count = static_cast<T>(length);
    const T mean = sum_of(x, length) / count;
    const T variance = squared_deviations(x, length, mean) / count;
    const T scale = 1 / std::sqrt(variance + static_cast<T>(eps));
    CPU_IVDEP
    for (int64_t i = 0; i < length; ++i) {
      T value = (x[i] - mean) * scale;
      if (weight != nullptr) value *= weight[i];
      if (bias != nullptr) value += bias[i];
      out[i] = value;
    }
  });
}

template <class T>
void layer_norm(const FrCall& call) {
  const FrTensor& x = *call.inputs[0];
  const AxisSplit shape(x, x.rank - 1);
  parallel_for(shape.outer, 2 * shape.length, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      layer_norm_row(data<T>(*call.outputs[0]) + (row * shape.length),
                     data<T>(x) + (row * shape.length), shape.length, optional_input<T>(call, 1),
                     optional_input<T>(call, 2), attrs_of<FrLayerNormAttrs>(call).eps);
    }
  });
}

template <class T>
void rms_norm(const FrCall& call) {
  const FrTensor& input = *call.inputs[0];
  const int64_t length = input.shape[input.rank - 1];
  const auto eps = static_cast<T>(attrs_of<FrRmsNormAttrs>(call).eps);
  const T* weight = optional_input<T>(call, 1);
  const int64_t step = weight != nullptr ? call.inputs[1]->strides[0] : 0;
  const std::array<const FrTensor*, 2> operands = {call.outputs[0], &input};
  parallel_for_rows<T>(operands, 2 * length, [=](const auto& rows) {
    const auto out = rows[0];
    const auto x = rows[1];
    const T squares = pairwise_reduce<Add>(length, [=](int64_t i) { return x[i] * x[i]; });
    const T scale = 1 / std::sqrt((squares / static_cast<T>(length)) + eps);
    CPU_IVDEP
    for (int64_t i = 0; i < length; ++i) {
      out[i] = weight != nullptr ? x[i] * scale * weight[i * step] : x[i] * scale;
    }
  });
}

template <class T>
void group_norm(const FrCall& call) {
  const auto& attrs = attrs_of<FrGroupNormAttrs>(call);
  const AxisSplit shape(*call.inputs[0], 1);
  const int64_t channels = shape.length / attrs.groups;
  const int64_t length = channels * shape.inner;
  const T* weight = optional_input<T>(call, 1);
  const T* bias = optional_input<T>(call, 2);
  parallel_for(shape.outer * attrs.groups, 2 * length, [&](int64_t begin, int64_t end) {
    for (int64_t group = begin; group < end; ++group) {
      const T* x = data<T>(*call.inputs[0]) + (group * length);
      T* out = data<T>(*call.outputs[0]) + (group * length);
      const int64_t first = group % attrs.groups * channels;
      with_simd<T>([=, area = shape.inner, eps = static_cast<T>(attrs.eps)] {
        const auto count = static_cast<T>(length);
        const T mean = sum_of(x, length) / count;
        const T scale = 1 / std::sqrt((squared_deviations(x, length, mean) / count) + eps);
        for (int64_t c = 0; c < channels; ++c) {
          const T factor = weight != nullptr ? scale * weight[first + c] : scale;
          const T shift = bias != nullptr ? bias[first + c] : 0;
          CPU_IVDEP
          for (int64_t i = c * area; i < (c + 1) * area; ++i) {
            out[i] = ((x[i] - mean) * factor) + shift;
          }
        }
      });
    }
  });
}

template <class T>
struct Channel {
  T mean;
  T scale;
  T bias;
};

template <class T>
std::vector<Channel<T>> batch_norm_channels(const FrCall& call) {
  const T* mean = data<T>(*call.inputs[1]);
  const T* variance = data<T>(*call.inputs[2]);
  const T* weight = optional_input<T>(call, 3);
  const T* bias = optional_input<T>(call, 4);
  const double eps = attrs_of<FrBatchNormAttrs>(call).eps;
  std::vector<Channel<T>> channels(call.inputs[0]->shape[1]);
  for (size_t c = 0; c < channels.size(); ++c) {
    const double scale = (weight != nullptr ? weight[c] : 1) / std::sqrt(variance[c] + eps);
    channels[c] = {mean[c], static_cast<T>(scale), bias != nullptr ? bias[c] : 0};
  }
  return channels;
}

template <class T>
void batch_norm(const FrCall& call) {
  const AxisSplit shape(*call.inputs[0], 1);
  const std::vector<Channel<T>> table = batch_norm_channels<T>(call);
  const Channel<T>* channels = table.data();
  const T* x = data<T>(*call.inputs[0]);
  T* out = data<T>(*call.outputs[0]);
  parallel_for(shape.outer * shape.length, shape.inner, [=](int64_t begin, int64_t end) {
    with_simd<T>([=] {
      int64_t c = begin % shape.length;
      for (int64_t plane = begin; plane < end; ++plane) {
        const auto [mean, scale, bias] = channels[c];
        CPU_IVDEP
        for (int64_t i = plane * shape.inner; i < (plane + 1) * shape.inner; ++i) {
          out[i] = ((x[i] - mean) * scale) + bias;
        }
        if (++c == shape.length) c = 0;
      }
    });
  });
}

}  // namespace

extern "C" FrCode fr_layer_norm_kernel(const FrCall* call, FrError* error) {
  return dispatch_kernel<Reals>(call, error, [&]<class T>() { layer_norm<T>(*call); });
}

extern "C" FrCode fr_rms_norm_kernel(const FrCall* call, FrError* error) {
  return dispatch_kernel<Reals>(call, error, [&]<class T>() { rms_norm<T>(*call); });
}

extern "C" FrCode fr_group_norm_kernel(const FrCall* call, FrError* error) {
  return dispatch_kernel<Reals>(call, error, [&]<class T>() { group_norm<T>(*call); });
}

extern "C" FrCode fr_batch_norm_kernel(const FrCall* call, FrError* error) {
  return dispatch_kernel<Reals>(call, error, [&]<class T>() { batch_norm<T>(*call); });
}

FR_REGISTER_KERNELS(norm, registry) {
  FR_ADD_KERNEL(registry, layer_norm, Reals::dtypes(), 0);
  FR_ADD_KERNEL(registry, rms_norm, Reals::dtypes(), FR_STRIDED_INPUTS);
  FR_ADD_KERNEL(registry, group_norm, Reals::dtypes(), 0);
  FR_ADD_KERNEL(registry, batch_norm, Reals::dtypes(), 0);
}

}  // namespace ferrule::cpu

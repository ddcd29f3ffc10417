#include <ferrule/kernels/conv_kernel.h>
#include <ferrule/kernels/conv_transpose_kernel.h>
#include <ferrule/kernels/fused_kernel.h>

#include <algorithm>

#include "funcs/base/dtypes.h"
#include "funcs/base/tensor.h"
#include "funcs/blas/gemm.h"
#include "funcs/nn/attention.h"
#include "funcs/nn/epilogue.h"

namespace ferrule::cpu {
namespace {

template <class T>
void fused_matmul(const FrCall& call) {
  Matrix<T> out = matrix_of<T>(*call.outputs[0]);
  out.column_stride = 1;  // The runtime may give any stride to an axis of length 1.
  gemm<T>({matrix_of<const T>(*call.inputs[0]), matrix_of<const T>(*call.inputs[1]), out});

  Epilogue<T> epilogue = {.activation = attrs_of<FrFusedMatmulAttrs>(call).activation};
  if (const FrTensor* bias = input_or_null(call, 2)) {
    epilogue.bias = {data<T>(*bias), out.rows, out.columns, 0, bias->strides[0]};
  }
  if (const FrTensor* residual = input_or_null(call, 3)) {
    epilogue.residual = matrix_of<const T>(*residual);
  }
  epilogue.apply(out);
}

// Calls the unfused op's kernel, whose attributes are `Attrs`, and then applies the epilogue.
template <class T, class Attrs>
void fused_convolution(const FrCall& call, FrKernelFn unfused_kernel, uint32_t attrs_size) {
  const auto& fused = attrs_of<FrFusedConvAttrs>(call);
  Attrs attrs{};
  attrs.struct_size = attrs_size;
  std::ranges::copy(fused.stride, attrs.stride);
  std::ranges::copy(fused.dilation, attrs.dilation);
  std::ranges::copy(fused.pad_before, attrs.pad_before);
  std::ranges::copy(fused.pad_after, attrs.pad_after);
  attrs.groups = fused.groups;
  FrCall unfused = call;
  unfused.input_count = std::min(call.input_count, 3);
  unfused.attrs = &attrs;
  throw_on_error([&](FrError* error) { return unfused_kernel(&unfused, error); });

  const int64_t count = fr_tensor_count(call.outputs[0]);
  const Epilogue<T> epilogue = {.residual = {optional_input<T>(call, 3), 1, count, count},
                                .activation = fused.activation};
  epilogue.apply({data<T>(*call.outputs[0]), 1, count, count});
}

template <class Attrs>
int32_t knows_activation(const FrCall* call) {
  return is_known_activation(attrs_of<Attrs>(*call).activation) ? 1 : 0;
}

}  // namespace

extern "C" FrCode fr_fused_matmul_kernel(const FrCall* call, FrError* error) {
  return dispatch_kernel<Reals>(call, error, [&]<class T>() { fused_matmul<T>(*call); });
}

extern "C" FrCode fr_fused_conv_kernel(const FrCall* call, FrError* error) {
  return dispatch_kernel<Reals>(call, error, [&]<class T>() {
    fused_convolution<T, FrConvAttrs>(*call, fr_conv_kernel, FR_CONV_ATTRS_SIZE);
  });
}

extern "C" FrCode fr_fused_conv_transpose_kernel(const FrCall* call, FrError* error) {
  return dispatch_kernel<Reals>(call, error, [&]<class T>() {
    fused_convolution<T, FrConvTransposeAttrs>(*call, fr_conv_transpose_kernel,
                                               FR_CONV_TRANSPOSE_ATTRS_SIZE);
  });
}

extern "C" FrCode fr_attention_kernel(const FrCall* call, FrError* error) {
  FrSdpaAttrs attrs{};
  attrs.scale = attrs_of<FrAttentionAttrs>(*call).scale;
  return dispatch_kernel<Reals>(call, error, [&]<class T>() { run_attention<T>(*call, attrs, 1); });
}

FR_REGISTER_KERNELS(fused, registry) {
  const FrDType* reals = Reals::dtypes();
  FR_ADD_KERNEL_IF(registry, fused_matmul, reals, FR_STRIDED_INPUTS,
                   knows_activation<FrFusedMatmulAttrs>);
  FR_ADD_KERNEL_IF(registry, fused_conv, reals, 0, knows_activation<FrFusedConvAttrs>);
  FR_ADD_KERNEL_IF(registry, fused_conv_transpose, reals, 0, knows_activation<FrFusedConvAttrs>);
  FR_ADD_KERNEL(registry, attention, reals, FR_STRIDED_INPUTS);
}

}  // namespace ferrule::cpu

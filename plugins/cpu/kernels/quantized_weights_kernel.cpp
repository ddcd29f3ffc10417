#include <ferrule/kernels/quantized_weights_kernel.h>

#include "funcs/base/dtypes.h"
#include "funcs/base/parallel.h"
#include "funcs/base/tensor.h"
#include "funcs/loops/indexing.h"
#include "funcs/quantized/block_gemm.h"

namespace ferrule::cpu {

extern "C" FrCode fr_quantized_matmul_kernel(const FrCall* call, FrError* error) {
  return catch_errors(error, [&] {
    const auto& attrs = attrs_of<FrQuantizedMatmulAttrs>(*call);
    const Matrix<const float> x = matrix_of<const float>(*call->inputs[0]);
    Matrix<const float> bias{};
    if (const FrTensor* given = input_or_null(*call, 4))
      bias = {data<float>(*given), 1, given->shape[0], 0, given->strides[0]};
    quantized::block_gemm(matrix_of<float>(*call->outputs[0]), x,
                          {*call, attrs.bits, attrs.block_size, x.columns}, bias,
                          attrs.int8_activations != 0);
  });
}

extern "C" FrCode fr_quantized_gather_kernel(const FrCall* call, FrError* error) {
  return catch_errors(error, [&] {
    const auto& attrs = attrs_of<FrQuantizedGatherAttrs>(*call);
    const quantized::BlockWeights weights(*call, attrs.bits, attrs.block_size, attrs.columns);
    const FrTensor& indices = *call->inputs[0];
    const Matrix<float> out = matrix_of<float>(*call->outputs[0]);
    parallel_for(out.rows, 8 * out.columns, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const std::byte* index = data(indices) + (row * indices.strides[0] * element_size(indices));
        weights.dequantize_row(&out(row, 0), normalize_index(index, weights.packed.rows));
      }
    });
  });
}

FR_REGISTER_KERNELS(quantized_weights, registry) {
  FR_ADD_KERNEL(registry, quantized_matmul, TypeSet<float>::dtypes(), FR_STRIDED_INPUTS);
  FR_ADD_KERNEL(registry, quantized_gather, TypeSet<float>::dtypes(), FR_STRIDED_INPUTS);
}

}  // namespace ferrule::cpu

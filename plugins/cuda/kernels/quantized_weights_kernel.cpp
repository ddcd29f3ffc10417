#include <ferrule/kernels/quantized_weights_kernel.h>

#include <algorithm>

#include "funcs/cublas.h"
#include "funcs/elementwise.h"

using namespace ferrule::cuda;

namespace {

// A GEMV reads w once for so many rows of x. With more than two such passes, it is cheaper to write
// W out and read it back in a GEMM.
constexpr int64_t kGemvRows = 4;
constexpr int64_t kMostGemvRows = 2 * kGemvRows;
constexpr int64_t kMostBlocksAlongY = 65535;

CUdeviceptr address_or_0(const FrTensor* tensor) {
  return tensor != nullptr ? address_of(*tensor) : 0;
}

// From inputs 1 to 3.
gpu::PackedWeights packed_weights(const FrCall& call, int64_t columns, int64_t block_size) {
  return {.codes = address_of(*call.inputs[1]),
          .scales = address_of(*call.inputs[2]),
          .zero_points = address_or_0(call.inputs[3]),
          .columns = columns,
          .row_bytes = call.inputs[1]->shape[1],
          .block_size = std::min(block_size, columns),
          .blocks = call.inputs[2]->shape[1]};
}

bool has_whole_runs(const gpu::PackedWeights& w, int64_t run) {
  return w.columns % run == 0 && w.block_size % run == 0;
}

// Row m of `out` is row indices[m] of W, or row m without indices.
void unpack_rows(const FrCall& call, const gpu::PackedWeights& w, int64_t bits,
                 const FrTensor* indices, const FrTensor& out) {
  const bool has_vectors = has_whole_runs(w, width_of(out.dtype)) && address_of(out) % 16 == 0;
  const int64_t width = has_vectors ? width_of(out.dtype) : 1;
  gpu::Indexing indexing{fr_tensor_count(&out) / width, call.inputs[1]->shape[0], 0, 0, 0, 0};
  if (indices != nullptr) assign_error_slot(call, indexing);
  const Kernel kernel{"quantized_weights.h",
                      str_cat("UnpackRows<", type_name(out.dtype), ", ", bits, ", ", width, ">")};
  const gpu::UnpackArguments arguments{w, address_or_0(indices), address_of(out), indexing};
  launch(call, kernel, Arguments().add(arguments), ceil_div(indexing.count, gpu::kBlockSize));
}

void quantized_gemv(const FrCall& call, const gpu::PackedWeights& w, int64_t bits) {
  const FrTensor& out = *call.outputs[0];
  const CUdeviceptr x = address_of(*call.inputs[0]);
  const int64_t per_vector = 128 / bits;
  const bool has_vectors =
      w.columns % per_vector == 0 && has_whole_runs(w, gpu::kPackedRun) && (w.codes | x) % 16 == 0;
  gpu::GroupLayout groups =
      group_layout(out.shape[1], has_vectors ? w.columns / per_vector : w.columns, true);
  groups.lane_bits = std::min(groups.lane_bits, gpu::kWarpBits);
  const int64_t rows = out.shape[0] == 1 ? 1 : kGemvRows;
  const Kernel kernel{"quantized_weights.h",
                      str_cat("QuantizedGemv<", type_name(out.dtype), ", ", bits, ", ", rows, ", ",
                              has_vectors ? "true>" : "false>")};
  const gpu::GemvArguments arguments{
      w, groups, out.shape[0], x, address_or_0(call.inputs[4]), address_of(out)};
  launch(call, kernel, Arguments().add(arguments), block_count(groups),
         ceil_div(out.shape[0], rows));
}

void quantized_gemm(const FrCall& call, const gpu::PackedWeights& w, int64_t bits) {
  const FrTensor& out = *call.outputs[0];
  const int64_t rows = out.shape[1];
  const View weights(scratch(call, rows * w.columns * fr_dtype_size(out.dtype)), out.dtype,
                     {rows, w.columns});
  unpack_rows(call, w, bits, nullptr, weights.tensor());

  const View transposed = weights.transposed();
  const FrTensor b = transposed.tensor();
  const std::array inputs{call.inputs[0], &b};
  FrCall product = call;
  product.inputs = inputs.data();
  product.input_count = 2;
  cublas_matmul(product);
  if (call.inputs[4] == nullptr) return;

  View for_each_row(*call.inputs[4]);
  for_each_row.shape = {out.shape[0], rows};
  for_each_row.strides = {0, 1};
  const FrTensor bias = for_each_row.tensor();
  apply(call, "add", out, std::array{&out, &bias});
}

// The kernels count columns in 32 bits.
int32_t quantized_gather_supports(const FrCall* call) {
  return call->outputs[0]->shape[1] <= INT32_MAX ? needs<Nvrtc>(call) : 0;
}

int32_t quantized_matmul_supports(const FrCall* call) {
  const int64_t* shape = call->inputs[0]->shape;
  const bool fits = shape[0] <= kGemvRows * kMostBlocksAlongY || cublas_supports(*call);
  return fits && shape[1] <= INT32_MAX ? needs<Nvrtc>(call) : 0;
}

}  // namespace

// x is never quantized, which int8_activations only permits.
CUDA_KERNEL(quantized_matmul) {
  const auto& attrs = attrs_of<FrQuantizedMatmulAttrs>(call);
  const int64_t* shape = call.inputs[0]->shape;
  const gpu::PackedWeights w = packed_weights(call, shape[1], attrs.block_size);
  if (shape[0] > kMostGemvRows && cublas_supports(call)) {
    quantized_gemm(call, w, attrs.bits);
  } else {
    quantized_gemv(call, w, attrs.bits);
  }
}

CUDA_KERNEL(quantized_gather) {
  const auto& attrs = attrs_of<FrQuantizedGatherAttrs>(call);
  unpack_rows(call, packed_weights(call, attrs.columns, attrs.block_size), attrs.bits,
              call.inputs[0], *call.outputs[0]);
}

FR_REGISTER_KERNELS(quantized_weights, registry) {
  FR_ADD_KERNEL_IF(registry, quantized_matmul, kReals, 0, quantized_matmul_supports);
  FR_ADD_KERNEL_IF(registry, quantized_gather, kReals, 0, quantized_gather_supports);
}

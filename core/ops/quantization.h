// Quantization, products with 4-bit or 8-bit weights, and layers on 8-bit values.
#pragma once

#include <ferrule/kernels/qlinear_kernel.h>
#include <ferrule/kernels/quantize_kernel.h>
#include <ferrule/kernels/quantized_weights_kernel.h>

#include "ops/convolution.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/pooling.h"

namespace ferrule::ops {

void check_dtype_of(const auto* tensor, const char* name, DType dtype) {
  FR_CHECK(tensor == nullptr || tensor->dtype == dtype, kDType, name, " must be ", dtype, ", not ",
           tensor->dtype);
}

inline bool is_8_bit(DType dtype) { return dtype == DType::kInt8 || dtype == DType::kUInt8; }

// Broadcasts x, the scale and the zero point, and returns their shape.
auto begin_linear_quantization(auto& ctx, bool takes_int32) {
  const DType codes = ctx.input(2).dtype;
  FR_CHECK(is_8_bit(codes) || codes == DType::kInt16 || codes == DType::kUInt16 ||
               (takes_int32 && codes == DType::kInt32),
           kDType, "the zero point must be an integer of 8 or 16 bits",
           takes_int32 ? ", or int32" : "", ", not ", codes);
  set_dtype(ctx, ctx.input(1).dtype, kRealFloat);
  ctx.other_dtypes = set_of(codes);
  auto shape = broadcast_shape_of_inputs(ctx);
  for (size_t index = 0; index < ctx.input_count(); ++index) {
    ctx.convert_input(index, ctx.input(index).dtype, shape);
  }
  return shape;
}

void infer_quantize(auto& ctx) {
  const auto shape = begin_linear_quantization(ctx, false);
  check_dtype_of(&ctx.input(0), "x", ctx.dtype);
  ctx.add_output(shape, ctx.input(2).dtype);
}

void infer_dequantize(auto& ctx) {
  const auto shape = begin_linear_quantization(ctx, true);
  check_dtype_of(&ctx.input(0), "x", ctx.input(2).dtype);
  ctx.add_output(shape, ctx.dtype);
}

// Checks w, the scales and the zero points, which are inputs 1 to 3, and returns the rows of w.
auto check_quantized_weights(auto& ctx, const auto& attrs, const auto& columns) {
  FR_CHECK(attrs.bits == 4 || attrs.bits == 8, kArgument, "bits must be 4 or 8, not ", attrs.bits);
  FR_CHECK(attrs.block_size > 0, kArgument, "block_size must be positive, not ", attrs.block_size);
  FR_CHECK(columns > 0, kArgument, "the weights must have a column, not ", columns);
  const auto& w = ctx.input(1);
  FR_CHECK(w.rank() == 2, kArgument, "w must be a matrix, not shape ", w.shape);
  auto rows = w.shape[0];
  const auto blocks = ((columns - 1) / attrs.block_size) + 1;
  check_shape_of(&w, "w", {rows, ((columns - 1) / (8 / attrs.bits)) + 1});
  check_shape_of(&ctx.input(2), "scales", {rows, blocks});
  check_shape_of(ctx.optional_input(3), "zero_points", {rows, blocks});
  check_dtype_of(&w, "w", DType::kUInt8);
  check_dtype_of(ctx.optional_input(3), "zero_points", DType::kUInt8);
  set_dtype(ctx, ctx.input(2).dtype, kRealFloat);
  return rows;
}

void infer_quantized_matmul(auto& ctx) {
  const auto& attrs = attrs_of<FrQuantizedMatmulAttrs>(ctx);
  const auto& x = ctx.input(0);
  FR_CHECK(x.rank() == 2, kArgument, "x must be a matrix, not shape ", x.shape);
  const auto rows = check_quantized_weights(ctx, attrs, x.shape[1]);
  check_vector(ctx.optional_input(4), "bias", rows, "rows of w");
  check_dtype_of(&x, "x", ctx.dtype);
  check_dtype_of(ctx.optional_input(4), "bias", ctx.dtype);
  check_flag("int8_activations", attrs.int8_activations);
  ctx.add_output({x.shape[0], rows}, ctx.dtype);
}

void infer_quantized_gather(auto& ctx) {
  const auto& attrs = attrs_of<FrQuantizedGatherAttrs>(ctx);
  const auto& indices = ctx.input(0);
  FR_CHECK(indices.rank() == 1, kArgument, "indices must have one axis, not shape ", indices.shape);
  check_dtype_of(&indices, "indices", DType::kInt64);
  const auto rows = check_quantized_weights(ctx, attrs, attrs.columns);
  FR_CHECK(rows > 0, kArgument, "w has no rows");
  ctx.add_output({indices.shape[0], attrs.columns}, ctx.dtype);
}

// Checks every input of a qlinear product but for the shapes of x and w, and adds the output.
void finish_qlinear(auto& ctx, const auto& shape, size_t channel_axis, int64_t relu) {
  const auto* scale = ctx.optional_input(5);
  const auto* zero_point = ctx.optional_input(6);
  ctx.dtype = ctx.input(0).dtype;
  for (const auto* codes : {&ctx.input(0), &ctx.input(1), zero_point}) {
    if (codes == nullptr) continue;
    FR_CHECK(is_8_bit(codes->dtype), kDType, "takes int8 or uint8 arrays, not ", codes->dtype);
    ctx.other_dtypes |= set_of(codes->dtype);
  }
  check_dtype_of(&ctx.input(2), "x_zero_point", ctx.input(0).dtype);
  check_dtype_of(&ctx.input(3), "w_zero_point", ctx.input(1).dtype);
  check_dtype_of(ctx.optional_input(4), "bias", DType::kInt32);
  check_dtype_of(scale, "scale", DType::kFloat32);
  check_shape_of(&ctx.input(2), "x_zero_point", {});
  check_shape_of(zero_point, "zero_point", {});
  check_vector(&ctx.input(3), "w_zero_point", shape[channel_axis], "output channels");
  check_vector(ctx.optional_input(4), "bias", shape[channel_axis], "output channels");
  check_vector(scale, "scale", shape[channel_axis], "output channels");
  FR_CHECK(scale != nullptr || zero_point == nullptr, kArgument, "zero_point needs a scale");
  check_flag("relu", relu);
  const DType unquantized = scale != nullptr ? DType::kFloat32 : DType::kInt32;
  ctx.add_output(shape, zero_point != nullptr ? zero_point->dtype : unquantized);
}

void infer_qlinear_matmul(auto& ctx) {
  const auto shape = broadcast_matmul_batch(ctx, ctx.input(0).dtype, ctx.input(1).dtype);
  FR_CHECK(ctx.input(0).shape.back() > 0, kArgument, "x has no columns");
  finish_qlinear(ctx, shape, shape.size() - 1, attrs_of<FrQlinearMatmulAttrs>(ctx).relu);
}

void infer_qlinear_conv(auto& ctx) {
  const auto& attrs = attrs_of<FrQlinearConvAttrs>(ctx);
  const auto shape = conv_shape(ctx, attrs);
  FR_CHECK(shape[0] == 0 || ctx.input(0).numel() > 0, kArgument, "the images of x are empty");
  finish_qlinear(ctx, shape, 1, attrs.relu);
}

void infer_qlinear_max_pool(auto& ctx) {
  ctx.dtype = ctx.input(0).dtype;
  FR_CHECK(is_8_bit(ctx.dtype), kDType, "takes int8 or uint8 arrays, not ", ctx.dtype);
  ctx.add_output(pool_shape(ctx), ctx.dtype);
}

inline constexpr std::array kQuantizedMatmulFields{FIELD(FrQuantizedMatmulAttrs, bits),
                                                   FIELD(FrQuantizedMatmulAttrs, block_size),
                                                   FIELD(FrQuantizedMatmulAttrs, int8_activations)};

inline constexpr std::array kQuantizedGatherFields{FIELD(FrQuantizedGatherAttrs, bits),
                                                   FIELD(FrQuantizedGatherAttrs, block_size),
                                                   FIELD(FrQuantizedGatherAttrs, columns)};

inline constexpr std::array kQlinearMatmulFields{FIELD(FrQlinearMatmulAttrs, relu)};

inline constexpr std::array kQlinearConvFields{
    FIELD(FrQlinearConvAttrs, stride),     FIELD(FrQlinearConvAttrs, dilation),
    FIELD(FrQlinearConvAttrs, pad_before), FIELD(FrQlinearConvAttrs, pad_after),
    FIELD(FrQlinearConvAttrs, groups),     FIELD(FrQlinearConvAttrs, relu)};

inline constexpr Traits kCompositeElementwise{.is_elementwise = true, .is_composite = true};
inline constexpr Traits kExactComposite{.is_composite = true};
inline constexpr Traits kExactContraction{.is_composite = true, .is_contraction = true};
inline constexpr Traits kCompositeContraction{
    .is_composite = true, .is_contraction = true, .sums_terms = true};

template <class T>
constexpr auto kQuantizationOps = std::to_array<Row<T>>({
    {OP(quantize), "x, scale, zero_point -> out", infer_quantize, kCompositeElementwise},
    {OP(dequantize), "x, scale, zero_point -> out", infer_dequantize, kCompositeElementwise},
    {OP(quantized_matmul), "x, w, scales, zero_points?, bias? -> out", infer_quantized_matmul,
     kCompositeContraction, kQuantizedMatmulFields},
    {OP(quantized_gather), "indices, w, scales, zero_points? -> out", infer_quantized_gather,
     kExactComposite, kQuantizedGatherFields},
    {OP(qlinear_matmul), "x, w, x_zero_point, w_zero_point, bias?, scale?, zero_point? -> out",
     infer_qlinear_matmul, kExactContraction, kQlinearMatmulFields},
    {OP(qlinear_conv), "x, w, x_zero_point, w_zero_point, bias?, scale?, zero_point? -> out",
     infer_qlinear_conv, kExactContraction, kQlinearConvFields},
    {OP(qlinear_max_pool), "x -> out", infer_qlinear_max_pool, kExactComposite, kPoolFields},
});

}  // namespace ferrule::ops

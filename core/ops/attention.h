// Attention and rotary position embedding.
#pragma once

#include <ferrule/kernels/fused_kernel.h>
#include <ferrule/kernels/rope_kernel.h>
#include <ferrule/kernels/sdpa_kernel.h>

#include <cmath>

#include "ops/infer.h"
#include "ops/matmul.h"
#include "ops/row.h"

namespace ferrule::ops {

// q, k, v and bias have one dtype, keep is bool, and lengths is int64.
void set_attention_dtype(auto& ctx) {
  set_dtype(ctx, ctx.input(0).dtype, kRealFloat);
  const std::array expected{ctx.dtype, ctx.dtype,    ctx.dtype,
                            ctx.dtype, DType::kBool, DType::kInt64};
  for (size_t index = 1; index < ctx.input_count(); ++index) {
    const auto* input = ctx.optional_input(index);
    FR_CHECK(input == nullptr || input->dtype == expected[index], kDType, "argument ", index + 1,
             " must be ", expected[index], ", not ", input->dtype);
  }
}

void infer_attention(auto& ctx) {
  const MatrixShape q(ctx.input(0).shape);
  const MatrixShape v(ctx.input(2).shape);
  FR_CHECK(q.columns > 0 && v.rows > 0, kArgument, "takes no empty keys");
  check_shape_of(&ctx.input(1), "k", q.batched({v.rows, q.columns}));
  check_shape_of(&ctx.input(2), "v", q.batched({v.rows, v.columns}));
  check_shape_of(ctx.optional_input(3), "bias", q.batched({q.rows, v.rows}));
  check_shape_of(ctx.optional_input(4), "keep", q.batched({q.rows, v.rows}));
  set_attention_dtype(ctx);
  ctx.add_output(q.batched({q.rows, v.columns}), ctx.dtype);
}

void infer_sdpa(auto& ctx) {
  const auto& q = ctx.input(0).shape;
  const auto& k = ctx.input(1).shape;
  const auto& v = ctx.input(2).shape;
  FR_CHECK(q.size() == 4 && k.size() == 4 && v.size() == 4, kArgument,
           "q, k and v must be (batch, heads, length, size), not ", q, ", ", k, " and ", v);
  FR_CHECK(q[3] > 0 && k[1] > 0 && k[2] > 0, kArgument, "takes no empty keys");
  FR_CHECK(q[1] % k[1] == 0, kArgument, "the ", q[1], " heads of q are no multiple of the ", k[1],
           " of k");
  check_shape_of(&ctx.input(1), "k", {q[0], k[1], k[2], q[3]});
  check_shape_of(&ctx.input(2), "v", {q[0], k[1], k[2], v[3]});
  check_shape_of(ctx.optional_input(3), "bias", {q[0], q[1], q[2], k[2]});
  check_shape_of(ctx.optional_input(4), "keep", {q[0], q[1], q[2], k[2]});
  check_shape_of(ctx.optional_input(5), "lengths", {q[0]});
  const auto& attrs = attrs_of<FrSdpaAttrs>(ctx);
  FR_CHECK(attrs.softcap >= 0 && std::isfinite(attrs.softcap), kArgument,
           "softcap must be finite and at least 0, not ", attrs.softcap);
  FR_CHECK(attrs.window >= 0, kArgument, "window must be at least 0, not ", attrs.window);
  check_flag("causal", attrs.causal);
  check_flag("zero_nan_weights", attrs.zero_nan_weights);
  check_flag("zero_masked_rows", attrs.zero_masked_rows);
  set_attention_dtype(ctx);
  ctx.add_output({q[0], q[1], q[2], v[3]}, ctx.dtype);
}

void infer_rope(auto& ctx) {
  const auto& x = ctx.input(0).shape;
  const auto& cos = ctx.input(1).shape;
  FR_CHECK(!x.empty() && !cos.empty() && cos.back() > 0 && cos.back() * 2 <= x.back(), kArgument,
           "the last axis of cos must be from 1 to half as long as that of x, but they are ", cos,
           " and ", x);
  check_shape_of(&ctx.input(2), "sin", cos);
  auto angles = x;
  angles.back() = cos.back();
  const auto broadcast = broadcast_shapes(cos, angles);
  FR_CHECK(broadcast && *broadcast == angles, kArgument, "cos and sin, of shape ", cos,
           ", do not broadcast to ", angles);
  check_flag("interleaved", attrs_of<FrRopeAttrs>(ctx).interleaved);
  set_promoted_dtype(ctx, kAsRealFloat);
  ctx.convert_input(0, ctx.dtype, x);
  ctx.convert_input(1, ctx.dtype, angles);
  ctx.convert_input(2, ctx.dtype, angles);
  ctx.add_output(x, ctx.dtype);
}

inline constexpr Traits kAttention{
    .is_composite = true, .is_contraction = true, .has_normwise_error = true};

inline constexpr std::array kAttentionFields{FIELD(FrAttentionAttrs, scale)};
inline constexpr std::array kSdpaFields{FIELD(FrSdpaAttrs, scale),
                                        FIELD(FrSdpaAttrs, softcap),
                                        FIELD(FrSdpaAttrs, causal),
                                        FIELD(FrSdpaAttrs, window),
                                        FIELD(FrSdpaAttrs, zero_nan_weights),
                                        FIELD(FrSdpaAttrs, zero_masked_rows)};
inline constexpr std::array kRopeFields{FIELD(FrRopeAttrs, interleaved)};

template <class T>
constexpr auto kAttentionOps = std::to_array<Row<T>>({
    {OP(attention), "q, k, v, bias?, keep? -> out", infer_attention, kAttention, kAttentionFields},
    {OP(sdpa), "q, k, v, bias?, keep?, lengths? -> out", infer_sdpa, kAttention, kSdpaFields},
    {OP(rope), "x, cos, sin -> out", infer_rope, kNormwiseComposite, kRopeFields},
});

}  // namespace ferrule::ops

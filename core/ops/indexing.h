// Gather, scatter, nonzero, sorting and searching.
#pragma once

#include <ferrule/kernels/gather_kernel.h>
#include <ferrule/kernels/nonzero_kernel.h>
#include <ferrule/kernels/scatter_kernel.h>
#include <ferrule/kernels/sort_kernel.h>
#include <ferrule/kernels/top_k_kernel.h>

#include "ops/infer.h"
#include "ops/row.h"

namespace ferrule::ops {

// Checks inputs 0 and 1, x and the index, against each other.
void check_index(const auto& ctx, int64_t along) {
  const auto& x = ctx.input(0);
  const auto& index = ctx.input(1);
  const size_t axis = checked_axis(along, x);
  FR_CHECK(index.dtype == DType::kInt64, kDType, "indices must be int64, not ", index.dtype);
  auto expected = x.shape;
  if (index.rank() == x.rank()) expected[axis] = index.shape[axis];
  FR_CHECK(index.shape == expected, kArgument, "indices of shape ", index.shape,
           " must match shape ", x.shape, " on every axis but ", axis);
  FR_CHECK(x.shape[axis] > 0 || index.numel() == 0, kIndex,
           "every index is out of range for an axis of length 0");
}

void infer_gather(auto& ctx) {
  check_index(ctx, attrs_of<FrGatherAttrs>(ctx).axis);
  ctx.dtype = ctx.input(0).dtype;
  ctx.add_output(ctx.input(1).shape, ctx.dtype);
}

template <const DTypeConstraint& kConstraint>
void infer_scatter(auto& ctx) {
  const auto& x = ctx.input(0);
  const auto& shape = ctx.input(1).shape;
  const auto& updates = ctx.input(2);
  check_index(ctx, attrs_of<FrScatterAttrs>(ctx).axis);
  set_dtype(ctx, x.dtype, kConstraint);
  FR_CHECK(updates.dtype == x.dtype, kDType, "cannot write ", updates.dtype, " into ", x.dtype);
  FR_CHECK(broadcast_shapes(updates.shape, shape) == shape, kArgument,
           "cannot write values of shape ", updates.shape, " into shape ", shape);
  ctx.convert_input(2, x.dtype, shape);
  ctx.add_output(x.shape, x.dtype);
}

void infer_nonzero(auto& ctx) {
  const auto& mask = ctx.input(0);
  set_promoted_dtype(ctx, kBoolean);
  FR_CHECK(mask.rank() == 1, kArgument, "takes one axis, not shape ", mask.shape);
  ctx.add_output({0}, DType::kInt64);
  if (mask.numel() > 0) ctx.outputs[0].shape[0] = kDataDependent;
}

void infer_sort(auto& ctx) {
  checked_axis(attrs_of<FrSortAttrs>(ctx).axis, ctx.input(0));
  set_promoted_dtype(ctx, kOrdered);
  ctx.add_output(ctx.input(0).shape, ctx.dtype);
}

void infer_argsort(auto& ctx) {
  checked_axis(attrs_of<FrSortAttrs>(ctx).axis, ctx.input(0));
  set_promoted_dtype(ctx, kOrdered);
  ctx.add_output(ctx.input(0).shape, DType::kInt64);
}

void infer_top_k(auto& ctx) {
  const auto& attrs = attrs_of<FrTopKAttrs>(ctx);
  const size_t axis = checked_axis(attrs.axis, ctx.input(0));
  auto shape = ctx.input(0).shape;
  FR_CHECK(attrs.k >= 0 && shape[axis] >= attrs.k, kArgument, "cannot take ", attrs.k, " of the ",
           shape[axis], " elements on axis ", axis);
  check_flag("largest", attrs.largest);
  set_promoted_dtype(ctx, kOrdered);
  shape[axis] = attrs.k;
  ctx.add_output(shape, ctx.dtype);
  ctx.add_output(shape, DType::kInt64);
}

void infer_searchsorted(auto& ctx) {
  FR_CHECK(ctx.input(0).rank() == 1, kArgument, "the sorted array must have one axis, not shape ",
           ctx.input(0).shape);
  promote_inputs(ctx, kOrdered);
  ctx.value_if_empty = 0;
  ctx.add_output(ctx.input(1).shape, DType::kInt64);
}

inline constexpr std::array kGatherFields{FIELD(FrGatherAttrs, axis)};
inline constexpr std::array kScatterFields{FIELD(FrScatterAttrs, axis)};
inline constexpr std::array kSortFields{FIELD(FrSortAttrs, axis), FIELD(FrSortAttrs, descending)};
inline constexpr std::array kTopKFields{FIELD(FrTopKAttrs, axis), FIELD(FrTopKAttrs, k),
                                        FIELD(FrTopKAttrs, largest)};
inline constexpr std::array kSearchFields{FIELD(FrSearchAttrs, after_equals)};

template <class T>
constexpr auto kIndexingOps = std::to_array<Row<T>>({
    {PRIMITIVE(gather), "x, index -> out", infer_gather, {}, kGatherFields},
    {PRIMITIVE(scatter), "x, index, updates -> out", infer_scatter<kAny>,
     Traits{.updates_input = true}, kScatterFields},
    {PRIMITIVE(scatter_add), "x, index, updates -> out", infer_scatter<kNumber>,
     Traits{.updates_input = true, .sums_terms = true}, kScatterFields},
    {OP(nonzero), "mask -> out", infer_nonzero, Traits{.has_data_dependent_shape = true}},
    {OP(sort), "x -> out", infer_sort, {}, kSortFields},
    {OP(argsort), "x -> out", infer_argsort, {}, kSortFields},
    {OP(top_k), "x -> values, indices", infer_top_k, Traits{.is_composite = true}, kTopKFields},
    {OP(searchsorted), "sorted, values -> out", infer_searchsorted, {}, kSearchFields},
});

}  // namespace ferrule::ops

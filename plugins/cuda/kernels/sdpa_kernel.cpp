#include <ferrule/kernels/sdpa_kernel.h>

#include <algorithm>

#include "funcs/dtypes.h"
#include "funcs/launch.h"

using namespace ferrule::cuda;

namespace {

constexpr int64_t kQueriesPerBlock = 8;

gpu::HeadTensor head_tensor(const FrTensor* x) {
  gpu::HeadTensor result{};
  if (x == nullptr) return result;
  result.address = address_of(*x);
  std::copy_n(x->strides, x->rank, result.strides);
  return result;
}

bool has_vector_rows(const FrTensor& x) {
  const int64_t width = width_of(x.dtype);
  return x.strides[3] == 1 && x.shape[3] % width == 0 &&
         LoopNest({&x}, 0b0111).is_aligned(0, width, 0);
}

int32_t sdpa_supports(const FrCall* call) {
  const FrTensor& q = *call->inputs[0];
  const FrTensor& v = *call->inputs[2];
  const bool fits = std::max(q.shape[3], v.shape[3]) <= gpu::kMaxHeadSize &&
                    std::max(q.shape[2], v.shape[2]) <= INT32_MAX / 4;
  return fits ? needs<Nvrtc>(call) : 0;
}

}  // namespace

CUDA_KERNEL(sdpa) {
  const auto& attrs = attrs_of<FrSdpaAttrs>(call);
  const FrTensor& q = *call.inputs[0];
  const FrTensor& k = *call.inputs[1];
  const FrTensor& v = *call.inputs[2];
  const int64_t queries = q.shape[2], keys = k.shape[2], heads = q.shape[0] * q.shape[1];
  const int64_t tile = queries == 1 ? 1 : kQueriesPerBlock;
  const int64_t blocks = heads * ceil_div(queries, tile);

  // A few queries, as in decoding, cannot fill the GPU unless blocks share out their keys.
  const int64_t chunks = std::max<int64_t>(ceil_div(keys, gpu::kBlockSize), 1);
  const int64_t part_chunks = ceil_div(chunks, ceil_div(call.device->multiprocessors, blocks));
  const int64_t parts = ceil_div(chunks, part_chunks);
  const int64_t partial_bytes =
      heads * queries * parts * (2 + v.shape[3]) * int64_t{sizeof(double)};

  const gpu::AttentionArguments arguments{
      .q = head_tensor(&q),
      .k = head_tensor(&k),
      .v = head_tensor(&v),
      .bias = head_tensor(call.inputs[3]),
      .keep = head_tensor(call.inputs[4]),
      .lengths = head_tensor(call.inputs[5]),
      .out = head_tensor(call.outputs[0]),
      .batches = q.shape[0],
      .heads = q.shape[1],
      .group_size = q.shape[1] / k.shape[1],
      .queries = queries,
      .keys = keys,
      .key_size = q.shape[3],
      .value_size = v.shape[3],
      .scale = attrs.scale,
      .softcap = attrs.softcap,
      .window = std::min(attrs.window, queries + keys),
      .causal = attrs.causal != 0,
      .zero_nan_weights = attrs.zero_nan_weights != 0,
      .zero_masked_rows = attrs.zero_masked_rows != 0,
      .parts = parts,
      .part_keys = part_chunks * gpu::kBlockSize,
      .partials = parts > 1 ? scratch(call, partial_bytes) : 0,
  };
  const char* type = type_name(q.dtype);
  const int64_t width = has_vector_rows(k) && has_vector_rows(v) ? width_of(q.dtype) : 1;
  launch(call, {"attention.h", str_cat("Attention<", type, ", ", tile, ", ", width, ">")},
         Arguments().add(arguments), blocks, parts);
  if (parts == 1) return;
  launch(call, {"attention.h", str_cat("MergeAttention<", type, ">")}, Arguments().add(arguments),
         ceil_div(fr_tensor_count(call.outputs[0]), gpu::kBlockSize));
}

FR_REGISTER_KERNELS(sdpa, registry) {
  FR_ADD_KERNEL_IF(registry, sdpa, kReals, FR_STRIDED_INPUTS | FR_STRIDED_OUTPUTS, sdpa_supports);
}

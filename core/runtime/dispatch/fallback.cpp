#include "runtime/dispatch/fallback.h"

#include <utility>

#include "runtime/dispatch/builtins.h"
#include "runtime/dispatch/dispatch.h"
#include "runtime/dispatch/interop.h"
#include "runtime/dispatch/transfer.h"
#include "runtime/launch/profiler.h"
#include "runtime/tensor/embedder.h"

namespace ferrule {
namespace {

// Writes a host result into an output, allocating that first if it has no storage.
void store(Tensor result, Device& device, Tensor& output) {
  if (!output.storage) output = empty(result.shape, result.dtype, device);
  if (output.is_contiguous() ||
      !has_copy_kernel(placeholder_for(output.shape, output.dtype, device), output)) {
    upload(std::move(result), output);
  } else {
    copy_into(copy_to_device(result, device), output);
  }
}

void run_on_host(Device& device, const OpCall& call, Tensors& outputs) {
  const bool addressable = device.plugin().has_flag(FR_HOST_ADDRESSABLE);
  SmallVector<Tensor, 3> inputs;
  inputs.reserve(call.inputs.size());
  OpCall on_host{call.op, {}, call.attrs};
  for (const Tensor* input : call.inputs) {
    on_host.inputs.push_back(
        input != nullptr ? &inputs.emplace_back(addressable ? host_view(*input) : download(*input))
                         : nullptr);
  }

  Tensor& first = outputs[0];
  if (addressable && outputs.size() == 1 && !is_data_dependent(first)) {
    if (!first.storage) first.storage = allocate_storage(device, first.bytes());
    const Tensor target = host_view(first);
    on_host.out = &target;
    dispatch(on_host);
    return;
  }

  Tensor target;
  if (call.out != nullptr) {
    target = empty(first.shape, first.dtype, embedder().host());
    on_host.out = &target;
  }
  Tensors results = dispatch(on_host);
  target = {};
  for (size_t index = 0; index < outputs.size(); ++index) {
    store(std::move(results[index]), device, outputs[index]);
  }
}

// The host has no device to fall back to, but the embedder may implement the op.
void run_numpy_kernel(Device& host, const OpCall& call, const FallbackCause& cause, DType dtype,
                      Tensors& outputs) {
  ProfileSpan span(call.op.name, host, dtype, Route::kKernel);
  Tensor& out = outputs[0];
  const bool one_known_output = outputs.size() == 1 && !is_data_dependent(out);
  if (one_known_output && !out.storage) out.storage = allocate_storage(host, out.bytes());
  FR_CHECK(one_known_output && embedder().run_numpy_kernel(call, out), kUnsupported, call.op.name,
           ": ", cause.describe(host.name()));
  span.finish();
}

}  // namespace

void check_fallback_allowed(Device& device, const FallbackCause& cause) {
  if (device.is_host()) return;
  device.driver().check_ready();
  embedder().allow_fallback(*cause.miss.op, device, cause.describe(device.name()));
}

void fall_back(Device& device, const OpCall& call, const FallbackCause& cause, DType dtype,
               Tensors& outputs) {
  if (device.is_host()) {
    run_numpy_kernel(device, call, cause, dtype, outputs);
    return;
  }
  ProfileSpan span(call.op.name, device, dtype, Route::kFallback);
  run_on_host(device, call, outputs);
  span.finish();
}

}  // namespace ferrule

/* The kernels of the plugin in ../composites, each given a call that a seeded fault has spoiled. */
#include <ferrule/kernels/activation_kernel.h>
#include <ferrule/kernels/norm_kernel.h>
#include <ferrule/kernels/pad_kernel.h>
#include <ferrule/kernels/resize_kernel.h>
#include <ferrule/kernels/rope_kernel.h>
#include <ferrule/kernels/sdpa_kernel.h>
#include <ferrule/kernels/var_mean_kernel.h>
#include <math.h>

#include "faulty.h"

static FrCode sdpa(const FrCall* call, FrError* error) {
  FrSdpaAttrs attrs = *(const FrSdpaAttrs*)call->attrs;
  FrCall spoiled = *call;
  spoiled.attrs = &attrs;
  if (seeded("ignores-softcap")) attrs.softcap = 0;
  if (seeded("ignores-lengths") && call->input_count > 5) spoiled.input_count = 5;
  if (seeded("window-one-too-wide") && attrs.window > 0) attrs.window += 1;
  if (seeded("window-needs-causal") && !attrs.causal) attrs.window = 0;
  if (seeded("masked-rows-always-zero")) attrs.zero_masked_rows = 1;
  if (seeded("nan-counts-as-masked")) attrs.zero_nan_weights |= attrs.zero_masked_rows;
  return fr_sdpa_kernel(&spoiled, error);
}

static FrCode rope(const FrCall* call, FrError* error) {
  FrRopeAttrs attrs = *(const FrRopeAttrs*)call->attrs;
  FrCall spoiled = *call;
  spoiled.attrs = &attrs;
  if (seeded("never-interleaves")) attrs.interleaved = 0;
  return fr_rope_kernel(&spoiled, error);
}

static FrCode rms_norm(const FrCall* call, FrError* error) {
  FrRmsNormAttrs attrs = *(const FrRmsNormAttrs*)call->attrs;
  FrCall spoiled = *call;
  spoiled.attrs = &attrs;
  if (seeded("fixed-eps")) attrs.eps = 1e-5;
  return fr_rms_norm_kernel(&spoiled, error);
}

static FrCode silu(const FrCall* call, FrError* error) {
  if (!seeded("silu-overflows")) return fr_silu_kernel(call, error);
  for (int64_t i = 0; i < fr_tensor_count(call->outputs[0]); ++i) {
    const float x = *element(call->inputs[0], i);
    *element(call->outputs[0], i) = x * (expf(x) / (1 + expf(x)));
  }
  return FR_OK;
}

static FrCode gelu_tanh(const FrCall* call, FrError* error) {
  if (!seeded("gelu-with-erf")) return fr_gelu_tanh_kernel(call, error);
  for (int64_t i = 0; i < fr_tensor_count(call->outputs[0]); ++i) {
    const float x = *element(call->inputs[0], i);
    *element(call->outputs[0], i) = x * erfcf(-x / sqrtf(2)) / 2;
  }
  return FR_OK;
}

static FrCode group_norm(const FrCall* call, FrError* error) {
  FrGroupNormAttrs attrs = *(const FrGroupNormAttrs*)call->attrs;
  FrCall spoiled = *call;
  spoiled.attrs = &attrs;
  if (seeded("a-group-for-each-channel")) attrs.groups = call->inputs[0]->shape[1];
  return fr_group_norm_kernel(&spoiled, error);
}

static FrCode var_mean(const FrCall* call, FrError* error) {
  FrVarMeanAttrs attrs = *(const FrVarMeanAttrs*)call->attrs;
  FrCall spoiled = *call;
  spoiled.attrs = &attrs;
  if (seeded("whole-correction")) attrs.correction = floor(attrs.correction);
  return fr_var_mean_kernel(&spoiled, error);
}

static FrCode pad(const FrCall* call, FrError* error) {
  FrCall spoiled = *call;
  if (seeded("always-pads-with-zero")) spoiled.input_count = 1;
  return fr_pad_kernel(&spoiled, error);
}

static FrCode resize(const FrCall* call, FrError* error) {
  FrResizeAttrs attrs = *(const FrResizeAttrs*)call->attrs;
  FrCall spoiled = *call;
  spoiled.attrs = &attrs;
  if (seeded("ties-go-up") && attrs.mode == FR_RESIZE_ROUND_HALF_DOWN) {
    attrs.mode = FR_RESIZE_ROUND_HALF_UP;
  }
  return fr_resize_kernel(&spoiled, error);
}

void register_faulty_composites(FrRegistry* registry) {
  static const FrDType floats[] = {FR_FLOAT32, 0};
  fr_registry_add(registry, "sdpa", FR_SDPA_ATTRS_SIZE, floats, 0, sdpa, NULL);
  fr_registry_add(registry, "rope", FR_ROPE_ATTRS_SIZE, floats, 0, rope, NULL);
  fr_registry_add(registry, "rms_norm", FR_RMS_NORM_ATTRS_SIZE, floats, 0, rms_norm, NULL);
  fr_registry_add(registry, "silu", FR_NO_ATTRS, floats, 0, silu, NULL);
  fr_registry_add(registry, "gelu_tanh", FR_NO_ATTRS, floats, 0, gelu_tanh, NULL);
  fr_registry_add(registry, "group_norm", FR_GROUP_NORM_ATTRS_SIZE, floats, 0, group_norm, NULL);
  fr_registry_add(registry, "var_mean", FR_VAR_MEAN_ATTRS_SIZE, floats, 0, var_mean, NULL);
  fr_registry_add(registry, "pad", FR_PAD_ATTRS_SIZE, floats, 0, pad, NULL);
  fr_registry_add(registry, "resize", FR_RESIZE_ATTRS_SIZE, floats, 0, resize, NULL);
}

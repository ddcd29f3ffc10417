/* Quantized ops, with the mistakes that their kernels tend to have. */
#include <ferrule/kernels/qlinear_kernel.h>
#include <ferrule/kernels/quantize_kernel.h>
#include <ferrule/kernels/quantized_weights_kernel.h>
#include <math.h>

#include "faulty.h"

static void* data_of(const FrTensor* tensor) { return address_of(tensor->buffer) + tensor->offset; }

static const FrTensor* optional_input(const FrCall* call, int32_t index) {
  return index < call->input_count ? call->inputs[index] : NULL;
}

static int32_t code_at(const FrTensor* tensor, int64_t i) {
  const void* data = data_of(tensor);
  return tensor->dtype == FR_INT8 ? ((const int8_t*)data)[i] : ((const uint8_t*)data)[i];
}

static float float_at(const FrTensor* tensor, int64_t i) { return ((float*)data_of(tensor))[i]; }

/* Whether the fault is seeded. It is looked up once for each place, since these are inner loops. */
#define FAULT(variable, name) \
  static int variable = -1;   \
  if ((variable) < 0) (variable) = seeded(name)

static void store_code(const FrTensor* out, int64_t i, float y, int32_t zero_point) {
  FAULT(rounds_away, "ties-away-from-zero");
  FAULT(adds_first, "rounds-after-the-zero-point");
  FAULT(wraps, "wraps-in-place-of-clamping");
  FAULT(nan_is_zero, "nan-gives-the-zero-point");
  FAULT(is_narrow, "never-reaches-minus-128");
  const float lowest = out->dtype == FR_INT8 ? -128 : 0;
  float code = (rounds_away ? roundf(y) : rintf(y)) + (float)zero_point;
  if (adds_first) code = (float)rint((double)y + zero_point);
  if (nan_is_zero && isnan(y)) code = (float)zero_point;
  if (!wraps || !(fabsf(code) < 1e9F)) code = fminf(fmaxf(code, lowest), lowest + 255);
  if (is_narrow && code == -128) code = -127;
  ((uint8_t*)data_of(out))[i] = (uint8_t)(int32_t)code;
}

static FrCode quantize(const FrCall* call, FrError* error) {
  (void)error;
  FAULT(multiplies, "multiplies-by-the-reciprocal");
  for (int64_t i = 0; i < fr_tensor_count(call->outputs[0]); ++i) {
    const float x = float_at(call->inputs[0], i), scale = float_at(call->inputs[1], i);
    const float y = multiplies ? x * (1 / scale) : x / scale;
    store_code(call->outputs[0], i, y, code_at(call->inputs[2], i));
  }
  return FR_OK;
}

static FrCode dequantize(const FrCall* call, FrError* error) {
  (void)error;
  FAULT(is_narrow, "8-bit-difference");
  FAULT(has_one_scale, "one-scale-for-all");
  for (int64_t i = 0; i < fr_tensor_count(call->outputs[0]); ++i) {
    const int32_t steps = code_at(call->inputs[0], i) - code_at(call->inputs[2], i);
    ((float*)data_of(call->outputs[0]))[i] = (float)(is_narrow ? (int8_t)steps : steps) *
                                             float_at(call->inputs[1], has_one_scale ? 0 : i);
  }
  return FR_OK;
}

/* ---- Packed weights ---- */

static float weight(const FrCall* call, int64_t bits, int64_t block_size, int64_t depth, int64_t n,
                    int64_t k) {
  FAULT(swaps, "swapped-nibbles");
  FAULT(is_symmetric, "ignores-zero-points");
  FAULT(floors_blocks, "no-ragged-block");
  FAULT(packs_across_rows, "no-padding-nibble");
  FAULT(is_4_bit_middle, "middle-is-always-8");
  const FrTensor *w = call->inputs[1], *scales = call->inputs[2];
  const FrTensor* zero_points = is_symmetric ? NULL : optional_input(call, 3);
  const int64_t bit = (packs_across_rows ? n * depth * bits : n * w->shape[1] * 8) + k * bits;
  const int32_t byte = code_at(w, bit / 8);
  const int32_t q = bits == 8 ? byte : (bit % 8 == 0) != swaps ? byte & 15 : byte >> 4;
  const int64_t block =
      n * (floors_blocks ? depth / block_size : scales->shape[1]) + k / block_size;
  const int32_t middle = is_4_bit_middle ? 8 : 1 << (bits - 1);
  return (float)(q - (zero_points != NULL ? code_at(zero_points, block) : middle)) *
         float_at(scales, block);
}

/* x[k], after a trip through int8 with a scale for its block. */
static float requantized(const float* x, int64_t depth, int64_t block_size, int64_t k) {
  FAULT(spans_the_row, "one-activation-scale");
  FAULT(truncates, "truncates-activations");
  FAULT(divides_by_zero, "zero-block-gives-nan");
  FAULT(skips_nan, "quantizes-nan-away");
  const int64_t size = spans_the_row ? depth : block_size;
  float largest = 0;
  for (int64_t i = k / size * size; i < depth && i < (k / size + 1) * size; ++i) {
    largest = fmaxf(largest, fabsf(x[i]));
  }
  if ((largest == 0 && !divides_by_zero && !isnan(x[k])) || (skips_nan && isnan(x[k]))) return 0;
  const float steps = x[k] / largest * 127;
  return (truncates ? truncf(steps) : rintf(steps)) * largest / 127;
}

static FrCode quantized_matmul(const FrCall* call, FrError* error) {
  (void)error;
  const FrQuantizedMatmulAttrs* attrs = call->attrs;
  const int quantizes = attrs->int8_activations || seeded("always-quantizes-activations");
  const FrTensor* bias = optional_input(call, 4);
  const int64_t depth = call->inputs[0]->shape[1], columns = call->outputs[0]->shape[1];
  for (int64_t m = 0; m < call->outputs[0]->shape[0]; ++m) {
    const float* x = (float*)data_of(call->inputs[0]) + m * depth;
    float* out = (float*)data_of(call->outputs[0]) + m * columns;
    for (int64_t n = 0; n < columns; ++n) out[n] = bias != NULL ? float_at(bias, n) : 0;
    for (int64_t k = 0; k < depth; ++k) {
      const float factor = quantizes ? requantized(x, depth, attrs->block_size, k) : x[k];
      for (int64_t n = 0; n < columns; ++n) {
        out[n] += factor * weight(call, attrs->bits, attrs->block_size, depth, n, k);
      }
    }
  }
  return FR_OK;
}

static FrCode quantized_gather(const FrCall* call, FrError* error) {
  const FrQuantizedGatherAttrs* attrs = call->attrs;
  const int64_t rows = call->inputs[1]->shape[0];
  float* out = data_of(call->outputs[0]);
  for (int64_t m = 0; m < call->inputs[0]->shape[0]; ++m) {
    const int64_t index = ((const int64_t*)data_of(call->inputs[0]))[m];
    int64_t n = index < 0 ? index + rows : index;
    if (n >= rows && seeded("clamps-the-row")) n = rows - 1;
    if (n < 0 || n >= rows) return fr_fail(error, FR_INDEX_OUT_OF_RANGE, "there is no such row");
    for (int64_t k = 0; k < attrs->columns; ++k) {
      *out++ = weight(call, attrs->bits, attrs->block_size, attrs->columns, n, k);
    }
  }
  return FR_OK;
}

/* ---- 8-bit layers ---- */

static void store_sum(const FrCall* call, int64_t i, int64_t channel, int64_t sum, int64_t relu) {
  FAULT(saturates, "saturates-at-32-bits");
  FAULT(adds_floats, "float-bias");
  const FrTensor *bias = optional_input(call, 4), *scale = optional_input(call, 5);
  const FrTensor *zero_point = optional_input(call, 6), *out = call->outputs[0];
  const int32_t shift = bias != NULL ? ((const int32_t*)data_of(bias))[channel] : 0;
  int32_t total = (int32_t)(uint32_t)(sum + shift);
  if (saturates && total != sum + shift) total = sum + shift < 0 ? INT32_MIN : INT32_MAX;
  if (relu && total < 0) total = 0;
  if (scale == NULL) {
    ((int32_t*)data_of(out))[i] = total;
    return;
  }
  const float step = float_at(scale, channel);
  const float y = adds_floats ? (float)sum * step + (float)shift * step : (float)total * step;
  if (zero_point == NULL) {
    ((float*)data_of(out))[i] = y;
  } else {
    store_code(out, i, y, code_at(zero_point, 0));
  }
}

/* Sums the raw products in pairs, as vpmaddubsw does, and then corrects for the zero points. */
static FrCode qlinear_matmul(const FrCall* call, FrError* error) {
  (void)error;
  const int saturates = seeded("saturates-at-16-bits"), is_float = seeded("sums-in-float32");
  const int has_one_zero_point = seeded("one-weight-zero-point");
  const FrTensor *x = call->inputs[0], *w = call->inputs[1];
  const int64_t rows = x->shape[x->rank - 2], depth = x->shape[x->rank - 1];
  const int64_t columns = w->shape[w->rank - 1], x_zero = code_at(call->inputs[2], 0);
  for (int64_t i = 0; i < fr_tensor_count(call->outputs[0]); ++i) {
    const int64_t row = i / columns, n = i % columns;
    const int64_t w_zero = code_at(call->inputs[3], has_one_zero_point ? 0 : n);
    int64_t sum = 0, pair = 0, correction = 0;
    for (int64_t k = 0; k < depth; ++k) {
      const int64_t a = code_at(x, row * depth + k);
      const int64_t b = code_at(w, (row / rows * depth + k) * columns + n);
      pair += a * b;
      correction += x_zero * w_zero - a * w_zero - b * x_zero;
      if (k % 2 == 0 && k + 1 < depth) continue;
      sum += saturates && pair < INT16_MIN ? INT16_MIN : pair;
      if (is_float) sum = (int64_t)(float)sum;
      pair = 0;
    }
    store_sum(call, i, n, sum + correction, ((const FrQlinearMatmulAttrs*)call->attrs)->relu);
  }
  return FR_OK;
}

static int32_t is_1_d(const FrCall* call) { return call->inputs[0]->rank == 3; }

static FrCode qlinear_conv(const FrCall* call, FrError* error) {
  (void)error;
  const FrQlinearConvAttrs* attrs = call->attrs;
  const FrTensor *x = call->inputs[0], *w = call->inputs[1], *out = call->outputs[0];
  const int32_t x_zero = code_at(call->inputs[2], 0);
  const int32_t padding = seeded("pads-with-0") ? 0 : x_zero;
  const int64_t channels = w->shape[1], taps = w->shape[2], length = x->shape[2];
  for (int64_t i = 0; i < fr_tensor_count(out); ++i) {
    const int64_t plane = i / out->shape[2], filter = plane % w->shape[0];
    const int64_t first =
        plane / w->shape[0] * x->shape[1] + filter / (w->shape[0] / attrs->groups) * channels;
    int64_t sum = 0;
    for (int64_t j = 0; j < channels * taps; ++j) {
      const int64_t at = i % out->shape[2] * attrs->stride[0] + j % taps * attrs->dilation[0] -
                         attrs->pad_before[0];
      const int32_t a =
          at < 0 || at >= length ? padding : code_at(x, (first + j / taps) * length + at);
      sum += (int64_t)(a - x_zero) *
             (code_at(w, filter * channels * taps + j) - code_at(call->inputs[3], filter));
    }
    store_sum(call, i, filter, sum, attrs->relu);
  }
  return FR_OK;
}

static FrCode qlinear_max_pool(const FrCall* call, FrError* error) {
  (void)error;
  const FrPoolAttrs* attrs = call->attrs;
  const FrTensor *x = call->inputs[0], *out = call->outputs[0];
  const int starts_at_zero = x->dtype == FR_UINT8 || seeded("maximum-starts-at-0");
  for (int64_t i = 0; i < fr_tensor_count(out); ++i) {
    int32_t largest = starts_at_zero ? 0 : INT8_MIN;
    for (int64_t tap = 0; tap < attrs->window[0]; ++tap) {
      const int64_t at =
          i % out->shape[2] * attrs->stride[0] + tap * attrs->dilation[0] - attrs->pad_before[0];
      if (at < 0 || at >= x->shape[2]) continue;
      const int32_t code = code_at(x, i / out->shape[2] * x->shape[2] + at);
      if (code > largest) largest = code;
    }
    ((uint8_t*)data_of(out))[i] = (uint8_t)largest;
  }
  return FR_OK;
}

void register_faulty_quantized_ops(FrRegistry* registry) {
  static const FrDType floats[] = {FR_FLOAT32, 0}, bytes[] = {FR_INT8, FR_UINT8, 0};
  static const FrDType both[] = {FR_FLOAT32, FR_INT8, 0}, signed_bytes[] = {FR_INT8, 0};
  fr_registry_add(registry, "quantize", FR_NO_ATTRS, both, 0, quantize, NULL);
  fr_registry_add(registry, "dequantize", FR_NO_ATTRS, both, 0, dequantize, NULL);
  fr_registry_add(registry, "quantized_matmul", FR_QUANTIZED_MATMUL_ATTRS_SIZE, floats, 0,
                  quantized_matmul, NULL);
  fr_registry_add(registry, "quantized_gather", FR_QUANTIZED_GATHER_ATTRS_SIZE, floats, 0,
                  quantized_gather, NULL);
  fr_registry_add(registry, "qlinear_matmul", FR_QLINEAR_MATMUL_ATTRS_SIZE, bytes, 0,
                  qlinear_matmul, NULL);
  fr_registry_add(registry, "qlinear_conv", FR_QLINEAR_CONV_ATTRS_SIZE, signed_bytes, 0,
                  qlinear_conv, is_1_d);
  fr_registry_add(registry, "qlinear_max_pool", FR_POOL_ATTRS_SIZE, signed_bytes, 0,
                  qlinear_max_pool, is_1_d);
}

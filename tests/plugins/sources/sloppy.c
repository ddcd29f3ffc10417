/* A plugin whose maths is as bad as `conform` allows. Each function gives the furthest float within
 * 4 ULP of the true result, on the side that the option `error` names: up, down or mixed.
 *
 * It has the elementwise primitives and `arange` in float32, float64, int64 and bool, and `sum` and
 * `max` of floats. */
#include <ferrule/kernels/creation_kernel.h>
#include <ferrule/kernels/reduce_kernel.h>
#include <float.h>
#include <math.h>

#include "level0.h"

#define ULPS 4

static enum { UP, DOWN, MIXED } side;

/* The element with this row-major index. */
static void* element(const FrTensor* x, int64_t index) {
  int64_t offset = 0;
  for (int32_t axis = x->rank - 1; axis >= 0; index /= x->shape[axis--]) {
    offset += index % x->shape[axis] * x->strides[axis];
  }
  return memory_of(x->buffer) + x->offset + offset * fr_dtype_size(x->dtype);
}

static int is_real(const FrTensor* x) { return x->dtype == FR_FLOAT32 || x->dtype == FR_FLOAT64; }

static double real_at(const FrTensor* x, int64_t i) {
  return x->dtype == FR_FLOAT32 ? *(float*)element(x, i) : *(double*)element(x, i);
}

static int64_t integer_at(const FrTensor* x, int64_t i) {
  return x->dtype == FR_BOOL ? *(uint8_t*)element(x, i) : *(int64_t*)element(x, i);
}

static void set_integer(const FrTensor* x, int64_t i, int64_t value) {
  if (x->dtype == FR_FLOAT32) *(float*)element(x, i) = (float)value;
  if (x->dtype == FR_FLOAT64) *(double*)element(x, i) = (double)value;
  if (x->dtype == FR_INT64) *(int64_t*)element(x, i) = value;
  if (x->dtype == FR_BOOL) *(uint8_t*)element(x, i) = value != 0;
}

static void set_real(const FrTensor* x, int64_t i, double value) {
  if (x->dtype == FR_FLOAT32) *(float*)element(x, i) = (float)value;
  if (x->dtype == FR_FLOAT64) *(double*)element(x, i) = value;
  if (x->dtype == FR_BOOL) set_integer(x, i, value != 0);
  if (x->dtype == FR_INT64) {
    set_integer(x, i, value >= -0x1p63 && value < 0x1p63 ? (int64_t)value : INT64_MIN);
  }
}

static double rounded(long double value, int is_single) {
  return is_single ? (float)value : (double)value;
}

/* `conform` asks that a zero is kept, and finds float32's true results in float64. */
static double spoiled(long double exact, const FrCall* call) {
  const int is_single = call->outputs[0]->dtype == FR_FLOAT32;
  const double nearest = rounded(exact, is_single);
  if ((is_single ? (double)exact : exact) == 0 || !isfinite(nearest)) return nearest;

  const int exponent = ilogbl(fmaxl(fabsl(exact), is_single ? FLT_MIN : DBL_MIN));
  /* Unless the true result has few digits, the oracle has a small error of its own. */
  const long double mantissa = ldexpl(exact, -exponent);
  const long double ulps = (float)mantissa == mantissa ? ULPS : ULPS - 1.0 / 64;
  const long double allowed =
      ldexpl(ulps, exponent + 1 - (is_single ? FLT_MANT_DIG : DBL_MANT_DIG));
  uint64_t bits = 0;
  memcpy(&bits, &nearest, sizeof bits);
  const int is_up = side == MIXED ? (bits * 0x9E3779B97F4A7C15U) >> 63 != 0 : side == UP;
  const double result = rounded(is_up ? exact + allowed : exact - allowed, is_single);
  if (fabsl(result - exact) <= allowed) return result;
  return is_single ? nextafterf((float)result, (float)nearest) : nextafter(result, nearest);
}

#define WRAP(a, op, b) ((int64_t)((uint64_t)(a)op(uint64_t)(b)))

static int64_t power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  int64_t result = 1;
  for (uint64_t bits = (uint64_t)exponent; bits != 0; bits >>= 1, base = WRAP(base, *, base)) {
    if (bits & 1) result = WRAP(result, *, base);
  }
  return result;
}

static const FrDType floats[] = {FR_FLOAT32, FR_FLOAT64, 0};
static const FrDType numbers[] = {FR_FLOAT32, FR_FLOAT64, FR_INT64, 0};
static const FrDType integers[] = {FR_INT64, FR_BOOL, 0};
static const FrDType all[] = {FR_FLOAT32, FR_FLOAT64, FR_INT64, FR_BOOL, 0};

/* The op, its dtypes, its result for floats, and its result for integers and bool. */
#define OPS(ROW)                                                       \
  ROW(add, numbers, a + b, WRAP(a, +, b))                              \
  ROW(subtract, numbers, a - b, WRAP(a, -, b))                         \
  ROW(multiply, numbers, (a * b), WRAP(a, *, b))                       \
  ROW(divide, numbers, a / b, b == -1 ? WRAP(0, -, a) : b ? a / b : 0) \
  ROW(maximum, all, a > b || isnan(a) ? a : b, a > b ? a : b)          \
  ROW(equal, all, a == b, a == b)                                      \
  ROW(less, all, a < b, a < b)                                         \
  ROW(bitwise_and, integers, 0, (a & b))                               \
  ROW(bitwise_or, integers, 0, a | b)                                  \
  ROW(cast, all, a, a)                                                 \
  ROW(floor, floats, floor(a), 0)                                      \
  ROW(pow, numbers, spoiled(powl(a, b), call), power(a, b))            \
  ROW(sqrt, floats, spoiled(sqrtl(a), call), 0)                        \
  ROW(exp, floats, spoiled(expl(a), call), 0)                          \
  ROW(expm1, floats, spoiled(expm1l(a), call), 0)                      \
  ROW(log, floats, spoiled(logl(a), call), 0)                          \
  ROW(log1p, floats, spoiled(log1pl(a), call), 0)                      \
  ROW(erf, floats, spoiled(erfl(a), call), 0)                          \
  ROW(sin, floats, spoiled(sinl(a), call), 0)                          \
  ROW(cos, floats, spoiled(cosl(a), call), 0)                          \
  ROW(tanh, floats, spoiled(tanhl(a), call), 0)                        \
  ROW(atan2, floats, spoiled(atan2l(a, b), call), 0)

#define KERNEL(op)                                                \
  static void op##_element(const FrCall* call, int64_t i);        \
  static FrCode op##_kernel(const FrCall* call, FrError* error) { \
    (void)error;                                                  \
    const int64_t count = fr_tensor_count(call->outputs[0]);      \
    for (int64_t i = 0; i < count; ++i) op##_element(call, i);    \
    return FR_OK;                                                 \
  }                                                               \
  static void op##_element(const FrCall* call, int64_t i)

#define COMPUTE(type, get, set, result)                       \
  const type a = get(call->inputs[0], i);                     \
  const type b = get(call->inputs[call->input_count - 1], i); \
  (void)a, (void)b;                                           \
  set(call->outputs[0], i, result);
#define DEFINE(op, dtypes, for_reals, for_integers)           \
  KERNEL(op) {                                                \
    if (is_real(call->inputs[0])) {                           \
      COMPUTE(double, real_at, set_real, for_reals)           \
    } else {                                                  \
      COMPUTE(int64_t, integer_at, set_integer, for_integers) \
    }                                                         \
  }
OPS(DEFINE)

static void copy_from(const FrTensor* x, const FrCall* call, int64_t i) {
  memmove(element(call->outputs[0], i), element(x, i), (size_t)fr_dtype_size(x->dtype));
}

KERNEL(copy) { copy_from(call->inputs[0], call, i); }

KERNEL(where) { copy_from(call->inputs[integer_at(call->inputs[0], i) ? 1 : 2], call, i); }

KERNEL(fill) {
  const FrFillAttrs* value = call->attrs;
  const FrTensor* out = call->outputs[0];
  is_real(out) ? set_real(out, i, value->real) : set_integer(out, i, value->integer);
}

KERNEL(arange) {
  const FrArangeAttrs* range = call->attrs;
  set_integer(call->outputs[0], i, WRAP(range->start, +, WRAP(i, *, range->step)));
}

/* The output has length 1 on each reduced axis. */
static void reduce(const FrCall* call, int64_t i, int is_sum) {
  const FrTensor* out = call->outputs[0];
  FrTensor firsts = *call->inputs[0], terms = firsts;
  int64_t shape[FR_MAX_RANK];
  for (int32_t axis = 0; axis < out->rank; ++axis) {
    shape[axis] = out->shape[axis] == 1 ? terms.shape[axis] : 1;
  }
  firsts.shape = out->shape;
  terms.shape = shape;
  terms.offset = (char*)element(&firsts, i) - memory_of(terms.buffer);
  long double result = is_sum ? 0 : -INFINITY;
  for (int64_t j = 0; j < fr_tensor_count(&terms); ++j) {
    const double next = real_at(&terms, j);
    result = is_sum ? result + next : next > result || isnan(next) ? next : result;
  }
  set_real(out, i, (double)result);
}

KERNEL(sum) { reduce(call, i, 1); }

KERNEL(max) { reduce(call, i, 0); }

#define REGISTER(op, dtypes, attrs_size) \
  fr_registry_add(registry, #op, attrs_size, dtypes, FR_ANY_LAYOUT, op##_kernel, NULL);
#define REGISTER_ROW(op, dtypes, ...) REGISTER(op, dtypes, FR_NO_ATTRS)

static void register_kernels(FrRegistry* registry) {
  OPS(REGISTER_ROW)
  REGISTER(copy, all, FR_NO_ATTRS)
  REGISTER(where, all, FR_NO_ATTRS)
  REGISTER(fill, all, FR_ATTRS_SIZE_OF_fill)
  REGISTER(arange, numbers, FR_ATTRS_SIZE_OF_arange)
  REGISTER(sum, floats, FR_ATTRS_SIZE_OF_sum)
  REGISTER(max, floats, FR_ATTRS_SIZE_OF_max)
}

static FrCode set_option(const char* name, const char* value, FrError* error) {
  if (strcmp(name, "error") != 0) return fr_fail(error, FR_INVALID_ARGUMENT, "no such option");
  side = strcmp(value, "up") == 0 ? UP : strcmp(value, "down") == 0 ? DOWN : MIXED;
  return FR_OK;
}

FrCode ferrule_plugin_init(const FrRuntime* runtime, const FrPlugin** plugin, FrError* error) {
  (void)runtime, (void)error;
  table.register_kernels = register_kernels;
  table.set_option = set_option;
  *plugin = &table;
  return FR_OK;
}

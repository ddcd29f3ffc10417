#include <ferrule/kernels/trigonometric_kernel.h>
#include <math.h>

#include "funcs/elementwise.h"

FLOAT_FUNCTION_KERNEL(sin, sinf)
FLOAT_FUNCTION_KERNEL(cos, cosf)
FLOAT_FUNCTION_KERNEL(tanh, tanhf)

BINARY_ROW(atan2_f32, f32, f32, atan2f(a, b))
ELEMENTWISE_KERNEL(atan2, atan2_f32, NULL, NULL)

FR_REGISTER_KERNELS(trigonometric, registry) {
  FR_ADD_KERNEL(registry, sin, FLOATS, FR_ANY_LAYOUT);
  FR_ADD_KERNEL(registry, cos, FLOATS, FR_ANY_LAYOUT);
  FR_ADD_KERNEL(registry, tanh, FLOATS, FR_ANY_LAYOUT);
  FR_ADD_KERNEL(registry, atan2, FLOATS, FR_ANY_LAYOUT);
}

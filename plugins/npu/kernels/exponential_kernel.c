#include <ferrule/kernels/exponential_kernel.h>
#include <math.h>

#include "funcs/elementwise.h"

FLOAT_FUNCTION_KERNEL(exp, expf)
FLOAT_FUNCTION_KERNEL(expm1, expm1f)
FLOAT_FUNCTION_KERNEL(log, logf)
FLOAT_FUNCTION_KERNEL(log1p, log1pf)
FLOAT_FUNCTION_KERNEL(sqrt, sqrtf)
FLOAT_FUNCTION_KERNEL(erf, erff)

FR_REGISTER_KERNELS(exponential, registry) {
  FR_ADD_KERNEL(registry, exp, FLOATS, FR_ANY_LAYOUT);
  FR_ADD_KERNEL(registry, expm1, FLOATS, FR_ANY_LAYOUT);
  FR_ADD_KERNEL(registry, log, FLOATS, FR_ANY_LAYOUT);
  FR_ADD_KERNEL(registry, log1p, FLOATS, FR_ANY_LAYOUT);
  FR_ADD_KERNEL(registry, sqrt, FLOATS, FR_ANY_LAYOUT);
  FR_ADD_KERNEL(registry, erf, FLOATS, FR_ANY_LAYOUT);
}

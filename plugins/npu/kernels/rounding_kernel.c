#include <ferrule/kernels/rounding_kernel.h>
#include <math.h>

#include "funcs/elementwise.h"

FLOAT_FUNCTION_KERNEL(floor, floorf)

FR_REGISTER_KERNELS(rounding, registry) { FR_ADD_KERNEL(registry, floor, FLOATS, FR_ANY_LAYOUT); }

#include <ferrule/kernels/compare_kernel.h>

#include "funcs/loops/elementwise.h"

namespace ferrule::cpu {

using Comparable = Union<Numbers, Bools>;

CPU_BINARY(equal, Comparable, kCheap, a == b);
CPU_BINARY(not_equal, Comparable, kCheap, a != b);
CPU_BINARY(less, Ordered, kCheap, a < b);
CPU_BINARY(less_equal, Ordered, kCheap, a <= b);

FR_REGISTER_KERNELS(compare, registry) {
  register_elementwise(registry, {equal_op, not_equal_op, less_op, less_equal_op});
}

}  // namespace ferrule::cpu

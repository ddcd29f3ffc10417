#include <ferrule/kernels/activation_kernel.h>

#include "funcs/loops/elementwise.h"
#include "funcs/math/activation.h"

namespace ferrule::cpu {

CPU_UNARY(relu, RealNumbers, kCheap, math::relu(x));
CPU_UNARY(sigmoid, Reals, kMedium, math::sigmoid(x));
CPU_UNARY(gelu, Reals, kMedium, math::gelu(x));

FR_REGISTER_KERNELS(activation, registry) {
  register_elementwise(registry, {relu_op, sigmoid_op, gelu_op});
}

}  // namespace ferrule::cpu

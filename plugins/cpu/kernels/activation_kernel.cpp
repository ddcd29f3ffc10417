#include <ferrule/kernels/activation_kernel.h>

#include "funcs/loops/elementwise.h"
#include "funcs/math/activation.h"

namespace ferrule::cpu {

CPU_UNARY(relu, RealNumbers, kCheap, math::relu(x));
CPU_UNARY(sigmoid, Reals, kMedium, math::sigmoid(x));
CPU_UNARY(gelu, Reals, kMedium, math::gelu(x));
CPU_UNARY(silu, Reals, kMedium, x* math::sigmoid(x));
CPU_UNARY(gelu_tanh, Reals, kMedium, math::gelu_tanh(x));

FR_REGISTER_KERNELS(activation, registry) {
  register_elementwise(registry, {relu_op, sigmoid_op, gelu_op, silu_op, gelu_tanh_op});
}

}  // namespace ferrule::cpu

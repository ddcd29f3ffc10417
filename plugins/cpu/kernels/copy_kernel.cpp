#include <ferrule/kernels/copy_kernel.h>

#include "funcs/base/dtypes.h"
#include "funcs/base/tensor.h"
#include "funcs/loops/strided_copy.h"

namespace ferrule::cpu {
namespace {

bool is_same_view(const FrTensor& a, const FrTensor& b) {
  for (int axis = 0; axis < a.rank; ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return data(a) == data(b);
}

}  // namespace

extern "C" FrCode fr_copy_kernel(const FrCall* call, FrError* error) {
  const FrTensor& x = *call->inputs[0];
  const FrTensor& out = *call->outputs[0];
  return catch_errors(error, [&] {
    if (!is_same_view(out, x)) copy_tensor(out, x);
  });
}

FR_REGISTER_KERNELS(copy, registry) {
  FR_ADD_KERNEL(registry, copy, AnyType::dtypes(), FR_ANY_LAYOUT);
}

}  // namespace ferrule::cpu

#include <ferrule/kernels/reduce_as_kernel.h>
#include <ferrule/kernels/reduce_kernel.h>

#include <array>
#include <cstdint>

#include "funcs/base/dtypes.h"

namespace ferrule::cpu {

// A sum over the broadcast axes, with the output unsqueezed to the rank of x.
extern "C" FrCode fr_reduce_as_kernel(const FrCall* call, FrError* error) {
  const FrTensor& x = *call->inputs[0];
  const FrTensor& out = *call->outputs[0];
  const int missing = x.rank - out.rank;

  std::array<int64_t, FR_MAX_RANK> shape{};
  std::array<int64_t, FR_MAX_RANK> strides{};
  FrReduceAttrs attrs = {.struct_size = FR_REDUCE_ATTRS_SIZE, .axes = 0};
  for (int axis = 0; axis < x.rank; ++axis) {
    shape[axis] = axis < missing ? 1 : out.shape[axis - missing];
    strides[axis] = axis < missing ? 0 : out.strides[axis - missing];
    if (shape[axis] == 1) attrs.axes |= uint64_t{1} << axis;
  }

  FrTensor total = out;
  total.rank = x.rank;
  total.shape = shape.data();
  total.strides = strides.data();
  const FrTensor* output = &total;
  FrCall sum = *call;
  sum.outputs = &output;
  sum.attrs = &attrs;
  return fr_sum_kernel(&sum, error);
}

FR_REGISTER_KERNELS(reduce_as, registry) {
  FR_ADD_KERNEL(registry, reduce_as, Numbers::dtypes(), FR_STRIDED_INPUTS | FR_STRIDED_OUTPUTS);
}

}  // namespace ferrule::cpu

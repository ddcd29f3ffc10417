#include <ferrule/kernels/copy_kernel.h>
#include <ferrule/kernels/scatter_kernel.h>

#include <array>
#include <cstring>

#include "funcs/base/dtypes.h"
#include "funcs/base/tensor.h"
#include "funcs/loops/indexing.h"
#include "funcs/loops/loop_nest.h"
#include "funcs/math/arithmetic.h"

namespace ferrule::cpu {
namespace {

void check_indices(const FrTensor& index, int64_t length) {
  uint64_t varying_axes = 0;
  for (int axis = 0; axis < index.rank; ++axis) {
    if (index.strides[axis] != 0) varying_axes |= uint64_t{1} << axis;
  }
  const LoopNest nest = LoopNest::over(std::array{&index}, varying_axes);
  for_each_run(nest, 0, nest.count(), [&](const Offsets& at, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      normalize_index(data(index) + at[0] + (i * nest.loops[0].stride[0]), length);
    }
  });
}

// Copies x, then calls `write(updates, entries, count)`. The writes use one thread, since indices
// may repeat. All indices are checked first, so that an error leaves x unchanged.
template <class Write>
void scatter(const FrCall& call, const Write& write) {
  const FrTensor& index = *call.inputs[1];
  const FrTensor& out = *call.outputs[0];
  const int64_t axis = attrs_of<FrScatterAttrs>(call).axis;
  check_indices(index, out.shape[axis]);

  FrCall copy = call;
  copy.input_count = 1;
  throw_on_error([&](FrError* error) { return fr_copy_kernel(&copy, error); });

  const GatherScatterLoop pairs(*call.inputs[2], index, out, axis);
  pairs.for_each(0, pairs.count(), write);
}

}  // namespace

extern "C" FrCode fr_scatter_kernel(const FrCall* call, FrError* error) {
  return catch_errors(error, [&] {
    dispatch_size(element_size(*call->inputs[0]), [&]<int64_t Size>() {
      scatter(*call, [](const std::byte* updates, std::byte* entries, int64_t count) {
        std::memcpy(entries, updates, count * Size);
      });
    });
  });
}

extern "C" FrCode fr_scatter_add_kernel(const FrCall* call, FrError* error) {
  return dispatch_kernel<Numbers>(call, error, [&]<class T>() {
    scatter(*call, [](const std::byte* updates, std::byte* entries, int64_t count) {
      const auto* terms = reinterpret_cast<const T*>(updates);
      auto* totals = reinterpret_cast<T*>(entries);
      for (int64_t i = 0; i < count; ++i) totals[i] = Add{}(totals[i], terms[i]);
    });
  });
}

FR_REGISTER_KERNELS(scatter, registry) {
  FR_ADD_KERNEL(registry, scatter, AnyType::dtypes(), FR_ANY_LAYOUT);
  FR_ADD_KERNEL(registry, scatter_add, Numbers::dtypes(), FR_ANY_LAYOUT);
}

}  // namespace ferrule::cpu

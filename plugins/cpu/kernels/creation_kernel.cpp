#include <ferrule/kernels/creation_kernel.h>

#include <array>
#include <cstdint>

#include "funcs/base/parallel.h"
#include "funcs/base/tensor.h"
#include "funcs/loops/strided_copy.h"
#include "funcs/math/arithmetic.h"
#include "funcs/math/convert.h"

namespace ferrule::cpu {
namespace {

using ArangeTypes = Union<RealNumbers, Halves>;

template <class T>
T fill_value(const FrFillAttrs& attrs) {
  if constexpr (std::integral<T>) {
    return convert<T>(attrs.integer);
  } else if constexpr (Complex<T>) {
    return convert<T>(Complex128(attrs.real, attrs.imag));
  } else {
    return convert<T>(attrs.real);
  }
}

template <class T>
void fill(const FrTensor& out, const T& value) {
  static constexpr std::array<int64_t, FR_MAX_RANK> kZeroStrides{};
  FrTensor broadcast = out;
  broadcast.buffer = reinterpret_cast<uintptr_t>(&value);
  broadcast.offset = 0;
  broadcast.strides = kZeroStrides.data();
  copy_tensor(out, broadcast);
}

template <class T>
void arange(const FrTensor& out, FrArangeAttrs attrs) {
  T* values = data<T>(out);
  parallel_for(out.shape[0], 1, [=](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      values[i] = convert<T>(Add{}(attrs.start, Multiply{}(i, attrs.step)));
    }
  });
}

}  // namespace

extern "C" FrCode fr_fill_kernel(const FrCall* call, FrError* error) {
  return dispatch_kernel<AnyType>(call, error, [&]<class T>() {
    fill(*call->outputs[0], fill_value<T>(attrs_of<FrFillAttrs>(*call)));
  });
}

extern "C" FrCode fr_arange_kernel(const FrCall* call, FrError* error) {
  return dispatch_kernel<ArangeTypes>(call, error, [&]<class T>() {
    arange<T>(*call->outputs[0], attrs_of<FrArangeAttrs>(*call));
  });
}

FR_REGISTER_KERNELS(creation, registry) {
  FR_ADD_KERNEL(registry, fill, AnyType::dtypes(), FR_STRIDED_OUTPUTS);
  FR_ADD_KERNEL(registry, arange, ArangeTypes::dtypes(), 0);
}

}  // namespace ferrule::cpu

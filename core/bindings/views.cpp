// The functions that make views. Each has an overload for plain arrays and one for symbolic ones.
#include "runtime/tensor/views.h"

#include <nanobind/stl/optional.h>

#include "bindings/symbolic.h"
#include "runtime/device/device.h"

namespace ferrule::python {
namespace {

template <class T>
std::optional<T> checked_reshape_view(const T& x, const typename T::Dims& shape) {
  check_shape(shape, item_size(x.dtype));
  FR_CHECK(element_count(shape) == x.numel(), kArgument, "reshape: the ", x.numel(),
           " elements of shape ", x.shape, " do not make shape ", shape);
  return reshape_view(x, shape);
}

// `offset` is in bytes, from the first element of `buffer`.
template <class T>
T view(const T& buffer, DType dtype, const typename T::Dims& shape, const typename T::Dims& strides,
       const typename T::Dim& offset) {
  T base = buffer;
  base.dtype = dtype;
  base.offset += offset;
  return as_strided(base, shape, strides, 0);
}

template <class T>
void bind_views_of(nb::module_& module) {
  module.def("as_strided", as_strided<T>);
  module.def("broadcast_to", broadcast_to<T>);
  module.def("reshape_view", checked_reshape_view<T>);
  module.def("drop_axes", drop_axes<T>);
  module.def("matrix_transpose", matrix_transpose<T>);
  module.def("complex_part", complex_part<T>);
  module.def("view", view<T>);
  module.def("storage_span",
             [](const T& x) { return storage_span(x, x.device().plugin().alignment()); });
}

// A placeholder overlaps no other storage, and a view of an actual array stays inside its base.
bool symbolic_may_overlap(const SymTensor& a, const SymTensor& b) {
  if (a.storage.example != b.storage.example) {
    return a.storage.base && b.storage.base && may_overlap(*a.storage.base, *b.storage.base);
  }
  const auto first = a.byte_range();
  const auto second = b.byte_range();
  return first.begin < second.end && second.begin < first.end;
}

}  // namespace

void bind_views(nb::module_& module) {
  bind_views_of<Tensor>(module);
  bind_views_of<SymTensor>(module);
  module.def("may_overlap", may_overlap);
  module.def("may_overlap", symbolic_may_overlap);
}

}  // namespace ferrule::python

// The Array type, and the functions that make arrays and views without running an op.
#include <nanobind/stl/optional.h>

#include "bindings/scalars.h"
#include "runtime/device/device.h"
#include "runtime/dispatch/transfer.h"
#include "runtime/tensor/views.h"

namespace ferrule::python {
namespace {

PyTypeObject* array_type = nullptr;

// Shares the memory of an object with the buffer protocol, which is aligned and holds `dtype`.
Tensor wrap_buffer(nb::handle source, DType dtype) {
  auto view = std::make_unique<Py_buffer>();
  if (PyObject_GetBuffer(source.ptr(), view.get(), PyBUF_STRIDES) != 0) nb::raise_python_error();
  const std::shared_ptr<Py_buffer> buffer(view.release(), [](Py_buffer* done) {
    // A library that imported the array may let go of it after the interpreter has ended.
    if (Py_IsInitialized() != 0) {
      if (const nb::gil_scoped_acquire gil; gil) PyBuffer_Release(done);
    }
    delete done;
  });
  FR_CHECK(buffer->itemsize == item_size(dtype), kDType, "the buffer does not hold ", dtype);

  Tensor layout(Dims(buffer->shape, buffer->shape + buffer->ndim), dtype);
  for (size_t axis = 0; axis < layout.rank(); ++axis) {
    if (layout.shape[axis] > 1) layout.strides[axis] = buffer->strides[axis] / buffer->itemsize;
  }
  return wrap_host_memory(std::move(layout), buffer->buf, buffer, buffer->readonly != 0);
}

// Unless it `exports` the memory, the caller only reads it, and at once.
uintptr_t host_address(const Tensor& x, bool exports) {
  FR_CHECK(x.device().is_host(), kArgument, "an array on ", x.device().name(), " has no address");
  x.storage->exported |= exports;
  return reinterpret_cast<uintptr_t>(x.host_address());
}

std::optional<Tensor> checked_reshape_view(const Tensor& x, const Dims& shape) {
  check_shape(shape, item_size(x.dtype));
  FR_CHECK(element_count(shape) == x.numel(), kArgument, "reshape: the ", x.numel(),
           " elements of shape ", x.shape, " do not make shape ", shape);
  return reshape_view(x, shape);
}

void fill_with_number(const Tensor& out, nb::handle value) {
  fill(out, scalar_of(checked_number(value), out.dtype));
}

void refuse_construction(nb::handle, const nb::args&, const nb::kwargs&) {
  fail(ErrorKind::kDType, "Array cannot be called; make an array with ferrule.asarray");
}

nb::tuple as_arrays(const char* op, nb::handle a, nb::handle b) {
  const OperandPair pair(op, a, b);
  return nb::make_tuple(*pair.a, *pair.b);
}

}  // namespace

const Tensor* as_tensor(nb::handle object) {
  if (Py_TYPE(object.ptr()) != array_type || !nb::inst_ready(object)) return nullptr;
  return nb::inst_ptr<Tensor>(object);
}

nb::object to_python(Tensor tensor) {
  nb::object object = nb::inst_alloc(reinterpret_cast<PyObject*>(array_type));
  new (nb::inst_ptr<Tensor>(object)) Tensor(std::move(tensor));
  nb::inst_mark_ready(object);
  return object;
}

nb::list arrays_to_python(const Operands& tensors) {
  nb::list arrays;
  for (const Tensor* tensor : tensors)
    arrays.append(tensor != nullptr ? to_python(*tensor) : nb::none());
  return arrays;
}

nb::list arrays_to_python(const Tensors& tensors) {
  nb::list arrays;
  for (const Tensor& tensor : tensors) arrays.append(to_python(tensor));
  return arrays;
}

void bind_array(nb::module_& module) {
  const nb::handle type =
      nb::class_<Tensor>(module, "Array", nb::is_final(), nb::pooled(),
                         nb::type_slots(operator_slots()),
                         "An n-dimensional array on a device. Make one with asarray.")
          .def("__init__", refuse_construction)
          .def_ro("shape", &Tensor::shape)
          .def_ro("dtype", &Tensor::dtype)
          .def_prop_ro("device", &Tensor::device, nb::rv_policy::reference)
          .def_prop_ro("ndim", &Tensor::rank)
          .def_prop_ro("size", &Tensor::numel)
          .def_ro("_strides", &Tensor::strides)
          .def_ro("_offset", &Tensor::offset)
          .def_prop_ro("_storage",
                       [](const Tensor& x) { return reinterpret_cast<uintptr_t>(x.storage.get()); })
          .def_prop_ro("_storage_serial", [](const Tensor& x) { return x.storage->serial; })
          .def_prop_ro("_storage_size", [](const Tensor& x) { return x.storage->size; })
          .def_prop_ro("_is_contiguous", &Tensor::is_contiguous)
          .def_prop_ro("_is_placeholder",
                       [](const Tensor& x) { return x.storage->is_placeholder(); })
          .def_prop_ro("_is_read_only", [](const Tensor& x) { return x.storage->read_only; });
  array_type = reinterpret_cast<PyTypeObject*>(type.ptr());

  module.attr("MAX_RANK") = FR_MAX_RANK;
  module.def("empty", empty);
  module.def("fill", fill_with_number, nb::arg(), nb::arg().none());
  module.def("wrap_buffer", wrap_buffer);
  module.def("host_address", host_address);
  module.def("copy_to_device", copy_to_device);
  module.def("contiguous_copy", contiguous_copy);
  module.def("cast", cast);
  module.def("as_arrays", as_arrays, nb::arg(), nb::arg().none(), nb::arg().none());
  module.def("may_overlap", may_overlap);
  module.def("as_strided", as_strided<Tensor>);
  module.def("broadcast_to", broadcast_to<Tensor>);
  module.def("reshape_view", checked_reshape_view);
  module.def("drop_axes", drop_axes<Tensor>);
  module.def("matrix_transpose", matrix_transpose<Tensor>);
  module.def("complex_part", complex_part<Tensor>);
}

}  // namespace ferrule::python

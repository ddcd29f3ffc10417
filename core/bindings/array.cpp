// The Array type, and the functions that make and fill arrays, eagerly or in a trace.
#include "bindings/scalars.h"
#include "bindings/symbolic.h"
#include "runtime/device/device.h"
#include "runtime/dispatch/transfer.h"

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

template <class Shape>
Shape checked_shape(nb::handle shape) {
  Shape lengths;
  FR_CHECK(nb::try_cast(shape, lengths), kDType, "a shape must be a tuple of integers");
  return lengths;
}

nb::object empty_array(nb::handle shape, DType dtype, Device& device) {
  if (is_tracing()) return to_python(tracer().empty(checked_shape<SymDims>(shape), dtype, device));
  return to_python(empty(checked_shape<Dims>(shape), dtype, device));
}

void fill_array(const Array& out, nb::handle value) {
  const DType dtype = out.tensor.dtype;
  if (is_tracing()) return tracer().fill(symbolic_view_of(out), symbolic_scalar_of(value, dtype));
  fill(tensor_of(out), scalar_of(checked_number(value), dtype));
}

nb::object copy_array(const Array& x) {
  if (is_tracing()) return to_python(tracer().contiguous_copy(symbolic_view_of(x)));
  return to_python(contiguous_copy(tensor_of(x)));
}

// Of a symbolic array it asks about the example, and adds no guard.
bool has_array_copy_kernel(const Array& source, const Array* target) {
  return target != nullptr ? has_copy_kernel(source.tensor, target->tensor)
                           : has_copy_kernel(source.tensor);
}

nb::object move_array(const Array& x, Device& device) {
  if (is_tracing()) return to_python(tracer().copy_to_device(symbolic_view_of(x), device));
  return to_python(copy_to_device(tensor_of(x), device));
}

void transfer_array(const Array& source, const Array& target) {
  if (is_tracing()) return tracer().transfer(symbolic_view_of(source), symbolic_view_of(target));
  transfer(tensor_of(source), tensor_of(target));
}

void refuse_construction(nb::handle, const nb::args&, const nb::kwargs&) {
  fail(ErrorKind::kDType, "Array cannot be called; make an array with ferrule.asarray");
}

nb::tuple as_arrays(const char* op, nb::handle a, nb::handle b) {
  if (is_tracing()) {
    const auto [first, second] = trace_operand_pair(op, a, b);
    return nb::make_tuple(first, second);
  }
  const OperandPair pair(op, a, b);
  return nb::make_tuple(*pair.a, *pair.b);
}

// The getter of a property that `read` takes from the symbolic layout, if there is one.
template <class Read>
auto layout_property(Read) {
  return [](const Array& x) {
    return x.symbolic ? nb::cast(Read()(*x.symbolic)) : nb::cast(Read()(x.tensor));
  };
}

// The actual array that a symbolic view was made from. Any other array is its own base.
Tensor base_of(const Array& x) {
  return x.symbolic && x.symbolic->storage.base ? *x.symbolic->storage.base : tensor_of(x);
}

nb::object new_array(Tensor&& tensor, std::shared_ptr<const SymTensor> symbolic) {
  nb::object object = nb::inst_alloc(reinterpret_cast<PyObject*>(array_type));
  new (nb::inst_ptr<Array>(object)) Array{std::move(tensor), std::move(symbolic)};
  nb::inst_mark_ready(object);
  return object;
}

}  // namespace

const Array* as_array(nb::handle object) {
  if (Py_TYPE(object.ptr()) != array_type || !nb::inst_ready(object)) return nullptr;
  return nb::inst_ptr<Array>(object);
}

void specialize(const SymTensor& tensor) { tensor.specialize(); }

nb::object to_python(Tensor tensor) { return new_array(std::move(tensor), nullptr); }

nb::object to_python(SymTensor tensor) {
  const bool is_symbolic = tensor.simplify();
  Tensor example = tensor.example();
  return new_array(std::move(example),
                   is_symbolic ? std::make_shared<SymTensor>(std::move(tensor)) : nullptr);
}

nb::object cast_array(const Array& x, DType dtype) {
  if (is_tracing()) return to_python(tracer().cast(symbolic_view_of(x), dtype));
  return to_python(cast(tensor_of(x), dtype));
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
      nb::class_<Array>(module, "Array", nb::is_final(), nb::pooled(),
                        nb::type_slots(operator_slots()),
                        "An n-dimensional array on a device. Make one with asarray.")
          .def("__init__", refuse_construction)
          .def_prop_ro("shape", layout_property([](const auto& x) -> auto& { return x.shape; }))
          .def_prop_ro("dtype", [](const Array& x) { return x.tensor.dtype; })
          .def_prop_ro(
              "device", [](const Array& x) -> Device& { return x.tensor.device(); },
              nb::rv_policy::reference)
          .def_prop_ro("ndim", [](const Array& x) { return x.tensor.rank(); })
          .def_prop_ro("size", layout_property([](const auto& x) { return x.numel(); }))
          .def_prop_ro("_strides",
                       layout_property([](const auto& x) -> auto& { return x.strides; }))
          .def_prop_ro("_offset", layout_property([](const auto& x) { return x.offset; }))
          .def_prop_ro("_is_contiguous",
                       layout_property([](const auto& x) { return x.is_contiguous(); }))
          .def_prop_ro(
              "_storage",
              [](const Array& x) { return reinterpret_cast<uintptr_t>(x.tensor.storage.get()); })
          .def_prop_ro("_storage_serial", [](const Array& x) { return x.tensor.storage->serial; })
          .def_prop_ro("_storage_size",
                       [](const Array& x) {
                         return x.symbolic ? to_python(x.symbolic->storage.size)
                                           : nb::int_(x.tensor.storage->size);
                       })
          .def_prop_ro("_base", base_of)
          .def_prop_ro("_is_symbolic", [](const Array& x) { return x.symbolic != nullptr; })
          .def_prop_ro("_is_placeholder",
                       [](const Array& x) { return x.tensor.storage->is_placeholder(); })
          .def_prop_ro("_is_read_only", [](const Array& x) { return x.tensor.storage->read_only; });
  array_type = reinterpret_cast<PyTypeObject*>(type.ptr());

  module.attr("MAX_RANK") = FR_MAX_RANK;
  module.def("wrap_buffer", wrap_buffer);
  module.def("host_address", host_address);
  module.def("empty", empty_array);
  module.def("fill", fill_array, nb::arg(), nb::arg().none());
  module.def("copy_to_device", move_array);
  module.def("transfer", transfer_array);
  module.def("contiguous_copy", copy_array);
  module.def("has_copy_kernel", has_array_copy_kernel, nb::arg(), nb::arg().none() = nb::none());
  module.def("cast", cast_array);
  module.def("as_arrays", as_arrays, nb::arg(), nb::arg().none(), nb::arg().none());
}

}  // namespace ferrule::python

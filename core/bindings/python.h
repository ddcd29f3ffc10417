// What the binding files share: type casters for shapes and dtypes, and each file's bind function.
#pragma once

#include <nanobind/nanobind.h>

#include <new>
#include <optional>
#include <string_view>

#include "runtime/dispatch/builtins.h"
#include "runtime/launch/profiler.h"

namespace nb = nanobind;

namespace nanobind::detail {

// A shape is a tuple of ints.
template <>
struct type_caster<ferrule::Dims> {
  NB_TYPE_CASTER(ferrule::Dims, const_name("tuple[int, ...]"))

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    if (!isinstance<nb::tuple>(source)) return false;
    try {
      value.reserve(borrow<nb::tuple>(source).size());
    } catch (const std::bad_alloc&) {
      return false;
    }
    for (const handle item : borrow<nb::tuple>(source)) {
      if (!try_cast(item, value.emplace_back())) return false;
    }
    return true;
  }

  static handle from_cpp(const ferrule::Dims& dims, rv_policy, cleanup_list*) noexcept {
    PyObject* result = PyTuple_New(std::ssize(dims));
    for (Py_ssize_t axis = 0; result != nullptr && axis < std::ssize(dims); ++axis) {
      PyObject* length = PyLong_FromLongLong(dims[axis]);
      if (length == nullptr || PyTuple_SetItem(result, axis, length) != 0) Py_CLEAR(result);
    }
    return result;
  }
};

// A dtype is the one Python object that refers to its row of kDTypes.
template <>
struct type_caster<ferrule::DType> {
  NB_TYPE_CASTER(ferrule::DType, const_name("DType"))

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    if (!isinstance<ferrule::DTypeInfo>(source) || !inst_ready(source)) return false;
    value =
        static_cast<ferrule::DType>(inst_ptr<ferrule::DTypeInfo>(source) - &ferrule::kDTypes[0]);
    return true;
  }

  static handle from_cpp(ferrule::DType dtype, rv_policy, cleanup_list* cleanup) noexcept {
    return make_caster<ferrule::DTypeInfo>::from_cpp(&info(dtype), rv_policy::reference, cleanup);
  }
};

}  // namespace nanobind::detail

namespace ferrule::python {

void bind_dtypes(nb::module_& module);
void bind_devices(nb::module_& module);
void bind_raw_device(nb::module_& module);
void bind_array(nb::module_& module);
void bind_dlpack(nb::module_& module);
void bind_ops(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_embedder(nb::module_& module);

// Sets the Python exception for this kind of error.
void set_python_error(ErrorKind kind, const char* message) noexcept;

// Replaces bytes that are not UTF-8, which plugins and file systems may give.
nb::str lenient_str(std::string_view bytes);

nb::tuple dtypes_to_python(DTypeSet dtypes);

// Null unless the object is an Array.
const Tensor* as_tensor(nb::handle object);
nb::object to_python(Tensor tensor);
nb::list arrays_to_python(const Operands& tensors);
nb::list arrays_to_python(const Tensors& tensors);

// The type slots of Array's operators.
const PyType_Slot* operator_slots();

// a / b, with integers as floats.
Tensor true_divide(nb::handle a, nb::handle b, const Tensor* out);

nb::dict attrs_to_python(const Op& op, const Attrs& attrs);
Attrs attrs_from_python(const Op& op, const nb::dict& values);

const char* route_name(Route route);

}  // namespace ferrule::python

// What the binding files share: type casters for arrays, shapes and dtypes, and each file's bind
// function.
#pragma once

#include <nanobind/nanobind.h>

#include <new>
#include <optional>
#include <string_view>

#include "runtime/dispatch/builtins.h"
#include "runtime/launch/profiler.h"

namespace nb = nanobind;

namespace ferrule {
struct SymTensor;
}

namespace ferrule::python {

// Python's Array.
struct Array {
  Tensor tensor;  // If there is a symbolic layout, this has its example.
  std::shared_ptr<const SymTensor> symbolic = nullptr;
};

// Null unless the object is an Array.
const Array* as_array(nb::handle object);

void specialize(const SymTensor& tensor);

// A symbolic layout is specialized, so that the caller may rely on the example.
inline const Tensor& tensor_of(const Array& array) {
  if (array.symbolic) [[unlikely]]
    specialize(*array.symbolic);
  return array.tensor;
}

// The same, or null unless the object is an Array.
inline const Tensor* as_tensor(nb::handle object) {
  const Array* array = as_array(object);
  return array != nullptr ? &tensor_of(*array) : nullptr;
}

nb::object to_python(Tensor tensor);

inline bool allows_conversion(uint32_t flags) {
  return (flags & static_cast<uint32_t>(nb::detail::cast_flags::convert)) != 0;
}

// For a type caster, which must not throw. Making an object fails only for lack of memory.
nb::handle null_on_error(const auto& make) noexcept try {
  return make().release();
} catch (const std::exception&) {
  return PyErr_NoMemory();
}

}  // namespace ferrule::python

namespace nanobind::detail {

// An Array is a Tensor. A symbolic one needs an implicit conversion: see symbolic.h.
template <>
struct type_caster<ferrule::Tensor> {
  using Value = ferrule::Tensor;
  static constexpr auto Name = const_name("Array");
  template <class T>
  using Cast = const Value&;
  template <class T>
  static constexpr bool can_cast() {
    return true;
  }

  bool from_python(handle source, uint32_t flags, cleanup_list*) noexcept try {
    const ferrule::python::Array* array = ferrule::python::as_array(source);
    if (array == nullptr || (array->symbolic && !ferrule::python::allows_conversion(flags))) {
      return false;
    }
    value = &ferrule::python::tensor_of(*array);
    return true;
  } catch (const std::exception&) {
    return false;
  }

  static handle from_cpp(Value tensor, rv_policy, cleanup_list*) noexcept {
    return ferrule::python::null_on_error(
        [&] { return ferrule::python::to_python(std::move(tensor)); });
  }

  explicit operator const Value&() const { return *value; }

  const Value* value = nullptr;
};

// A shape is a tuple.
template <class Dim>
struct type_caster<ferrule::BasicDims<Dim>> {
  NB_TYPE_CASTER(ferrule::BasicDims<Dim>, const_name("tuple[int, ...]"))

  bool from_python(handle source, uint32_t flags, cleanup_list*) noexcept {
    if (!isinstance<nb::tuple>(source)) return false;
    try {
      value.reserve(borrow<nb::tuple>(source).size());
    } catch (const std::bad_alloc&) {
      return false;
    }
    for (const handle item : borrow<nb::tuple>(source)) {
      const bool converts = ferrule::python::allows_conversion(flags);
      if (!try_cast(item, value.emplace_back(), converts)) return false;
    }
    return true;
  }

  static handle from_cpp(const Value& dims, rv_policy policy, cleanup_list* cleanup) noexcept {
    PyObject* result = PyTuple_New(std::ssize(dims));
    for (Py_ssize_t axis = 0; result != nullptr && axis < std::ssize(dims); ++axis) {
      PyObject* length = make_caster<Dim>::from_cpp(dims[axis], policy, cleanup).ptr();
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
void bind_sym_int(nb::module_& module);
void bind_views(nb::module_& module);
void bind_tracing(nb::module_& module);
void bind_plans(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_embedder(nb::module_& module);

// A function of ferrule/_embedder.py.
nb::object callback(const char* name);

// Sets the Python exception for this kind of error.
void set_python_error(ErrorKind kind, const char* message) noexcept;

// Replaces bytes that are not UTF-8, which plugins and file systems may give.
nb::str lenient_str(std::string_view bytes);

nb::tuple dtypes_to_python(DTypeSet dtypes);

nb::list arrays_to_python(const Operands& tensors);
nb::list arrays_to_python(const Tensors& tensors);

// The type slots of Array's operators.
const PyType_Slot* operator_slots();

// a / b, with integers as floats. `out` is an Array or invalid.
nb::object true_divide(nb::handle a, nb::handle b, nb::handle out);

// a ** b. Real floats to the Python numbers -1, 1, 2 and 3 take arithmetic, which unlike a plugin's
// pow is exact wherever the result is a float. `out` is an Array or invalid.
nb::object power(nb::handle a, nb::handle b, nb::handle out);

// As ferrule::cast, but traced if this thread is tracing.
nb::object cast_array(const Array& x, DType dtype);

// Whether either of the op's inputs may be a number.
inline bool takes_scalars(const Op& op) {
  return op.input_count == 2 && op.custom == nullptr && !op.traits.is_composite;
}

nb::dict attrs_to_python(const Op& op, const Attrs& attrs);
Attrs attrs_from_python(const Op& op, const nb::dict& values);

const char* route_name(Route route);

}  // namespace ferrule::python

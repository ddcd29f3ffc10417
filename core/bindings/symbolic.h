// Symbolic sizes and arrays as Python objects, and the traced forms of op calls.
//
// A function that takes Tensor, Dims or int64_t still accepts a symbolic object, which it
// specializes. That is only an implicit conversion, so an overload with the symbolic types wins.
#pragma once

#include "bindings/python.h"
#include "runtime/symbolic/tracer.h"
#include "runtime/tensor/dispatch_mode.h"

namespace ferrule::python {

// Null unless the object is a SymInt.
const SymInt* as_sym_int(nb::handle object);

// An int if the size is constant, and a plain Array if the tensor is.
nb::object to_python(const SymInt& size);
nb::object to_python(SymTensor tensor);

inline SymTensor symbolic_view_of(const Array& array) {
  return array.symbolic ? *array.symbolic : SymTensor(array.tensor);
}

// Python's ShapeEnv.
struct EnvHandle {
  std::shared_ptr<ShapeEnv> env;
};

inline bool is_tracing() { return dispatch_mode.is_tracing; }

// It hands each op to ferrule._embedder.trace.
Tracer& tracer();

// A number or a SymInt, as the value of a tensor of `dtype`.
SymScalar symbolic_scalar_of(nb::handle number, DType dtype);

// As OperandPair.
std::pair<SymTensor, SymTensor> trace_operand_pair(const char* op, nb::handle a, nb::handle b);

// `out` may be invalid or None. It returns an array, or a tuple of several.
nb::object trace_op(const Op& op, const nb::tuple& inputs, nb::handle out, const nb::dict& attrs);

// As attrs_from_python, but it keeps in `symbolic` what the op allows to stay symbolic.
Attrs traced_attrs(const Op& op, const nb::dict& values, SymAttrs& symbolic);

}  // namespace ferrule::python

namespace nanobind::detail {

template <>
struct type_caster<ferrule::SymInt> {
  NB_TYPE_CASTER(ferrule::SymInt, const_name("int"))

  bool from_python(handle source, uint32_t flags, cleanup_list*) noexcept {
    if (const ferrule::SymInt* size = ferrule::python::as_sym_int(source)) {
      value = *size;
      return true;
    }
    int64_t constant = 0;
    if (!try_cast(source, constant, ferrule::python::allows_conversion(flags))) return false;
    value = constant;
    return true;
  }

  static handle from_cpp(const ferrule::SymInt& size, rv_policy, cleanup_list*) noexcept {
    return ferrule::python::null_on_error([&] { return ferrule::python::to_python(size); });
  }
};

template <>
struct type_caster<ferrule::SymTensor> {
  NB_TYPE_CASTER(ferrule::SymTensor, const_name("Array"))

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept try {
    const ferrule::python::Array* array = ferrule::python::as_array(source);
    if (array != nullptr) value = ferrule::python::symbolic_view_of(*array);
    return array != nullptr;
  } catch (const std::bad_alloc&) {
    return false;
  }

  static handle from_cpp(const ferrule::SymTensor& tensor, rv_policy, cleanup_list*) noexcept {
    return ferrule::python::null_on_error([&] { return ferrule::python::to_python(tensor); });
  }
};

}  // namespace nanobind::detail

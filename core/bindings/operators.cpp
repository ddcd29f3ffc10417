// Array's arithmetic, bitwise and comparison operators.
#include <algorithm>

#include "bindings/scalars.h"
#include "bindings/slots.h"
#include "bindings/symbolic.h"
#include "runtime/device/device.h"
#include "runtime/dispatch/dispatch.h"

namespace ferrule::python {
namespace {

// A string literal as a template argument.
template <size_t N>
struct Name {
  constexpr Name(const char (&literal)[N]) { std::copy_n(literal, N, text); }  // NOLINT
  char text[N];
};

template <Name kName>
const Op& op_named() {
  static const Op& op = *find_op(kName.text);
  return op;
}

// For other types an operator returns NotImplemented. But NumPy arrays, lists and tuples get an
// error that says what to do, since Python would repeat, concatenate or compare them as objects.
bool handles_operand(nb::handle operand) {
  return as_array(operand) != nullptr || as_sym_int(operand) != nullptr || as_number(operand) ||
         PyList_Check(operand.ptr()) || PyTuple_Check(operand.ptr()) ||
         nb::hasattr(operand, "__array_interface__");
}

// `out` is an Array, which is then the result, or invalid.
using Binary = nb::object (*)(nb::handle a, nb::handle b, nb::handle out);

template <Name kName>
nb::object binary_op(nb::handle a, nb::handle b, nb::handle out) {
  const Op& op = op_named<kName>();
  if (is_tracing()) [[unlikely]] {
    const nb::object result = trace_op(op, nb::make_tuple(a, b), out, nb::dict());
    return out.is_valid() ? nb::borrow(out) : result;
  }
  const OperandPair pair(kName.text, a, b);
  Tensors results =
      dispatch({op, {pair.a, pair.b}, kNoAttrs, out.is_valid() ? as_tensor(out) : nullptr});
  return out.is_valid() ? nb::borrow(out) : to_python(std::move(results[0]));
}

template <Binary kFunction>
PyObject* binary(PyObject* a, PyObject* b) {
  return as_slot([&]() -> nb::object {
    if (!handles_operand(a) || !handles_operand(b)) return nb::not_implemented();
    return kFunction(a, b, {});
  });
}

template <Binary kFunction>
PyObject* in_place(PyObject* self, PyObject* other) {
  return as_slot([&]() -> nb::object {
    if (!handles_operand(other)) return nb::not_implemented();
    return kFunction(self, other, self);
  });
}

template <binaryfunc kSlot>
PyObject* without_modulus(PyObject* a, PyObject* b, PyObject* modulus) {
  return modulus == Py_None ? kSlot(a, b) : nb::not_implemented().release().ptr();
}

template <Name kName>
PyObject* unary(PyObject* self) {
  return as_slot([&] {
    const Op& op = op_named<kName>();
    if (is_tracing()) return trace_op(op, nb::make_tuple(nb::handle(self)), {}, nb::dict());
    return to_python(std::move(dispatch({op, {as_tensor(self)}})[0]));
  });
}

PyObject* compare(PyObject* a, PyObject* b, int relation) {
  switch (relation) {
    case Py_EQ: return binary<binary_op<"equal">>(a, b);
    case Py_NE: return binary<binary_op<"not_equal">>(a, b);
    case Py_LT: return binary<binary_op<"less">>(a, b);
    case Py_LE: return binary<binary_op<"less_equal">>(a, b);
    case Py_GT: return binary<binary_op<"less">>(b, a);
    default: return binary<binary_op<"less_equal">>(b, a);
  }
}

#define WITH_IN_PLACE(name, function) \
  slot(Py_nb_##name, binary<function>), slot(Py_nb_inplace_##name, in_place<function>)

}  // namespace

nb::object true_divide(nb::handle a, nb::handle b, nb::handle out) {
  const Array* first = as_array(a);
  const Array* second = as_array(b);
  const auto is_float = [](const Array* array) {
    return array && is_floating(array->tensor.dtype);
  };
  if (is_float(first) || is_float(second) || (!first && !second))
    return binary_op<"divide">(a, b, out);

  // One float operand is enough, since promotion converts the other.
  const Array& integers = first != nullptr ? *first : *second;
  const nb::object floats = cast_array(integers, integers.tensor.device().plugin().default_float());
  return first != nullptr ? binary_op<"divide">(floats, b, out)
                          : binary_op<"divide">(a, floats, out);
}

nb::object power(nb::handle a, nb::handle b, nb::handle out) {
  const Array* base = as_array(a);
  // Comparing a symbolic size with these exponents would add guards.
  const nb::object exponent = base && !as_array(b) && !as_sym_int(b) ? as_number(b) : nb::object();
  if (!exponent) return binary_op<"pow">(a, b, out);
  const DType dtype = scalar_dtype(exponent, base->tensor.dtype, base->tensor.device());
  const double n = kind_of(dtype) == Kind::kReal ? scalar_of(exponent, dtype).real : 0;
  if (n != -1 && n != 1 && n != 2 && n != 3) return binary_op<"pow">(a, b, out);

  const nb::object x = cast_array(*base, dtype);
  const nb::int_ one(1);
  if (n == -1) return binary_op<"divide">(one, x, out);
  if (n == 1) return binary_op<"multiply">(x, one, out);
  return binary_op<"multiply">(n == 2 ? x : binary_op<"multiply">(x, x, {}), x, out);
}

const PyType_Slot* operator_slots() {
  static const PyType_Slot slots[] = {
      WITH_IN_PLACE(add, binary_op<"add">),
      WITH_IN_PLACE(subtract, binary_op<"subtract">),
      WITH_IN_PLACE(multiply, binary_op<"multiply">),
      WITH_IN_PLACE(true_divide, true_divide),
      WITH_IN_PLACE(floor_divide, binary_op<"floor_divide">),
      WITH_IN_PLACE(remainder, binary_op<"remainder">),
      WITH_IN_PLACE(and, binary_op<"bitwise_and">),
      WITH_IN_PLACE(or, binary_op<"bitwise_or">),
      WITH_IN_PLACE(xor, binary_op<"bitwise_xor">),
      WITH_IN_PLACE(lshift, binary_op<"bitwise_left_shift">),
      WITH_IN_PLACE(rshift, binary_op<"bitwise_right_shift">),
      slot(Py_nb_power, without_modulus<binary<power>>),
      slot(Py_nb_inplace_power, without_modulus<in_place<power>>),
      slot(Py_nb_negative, unary<"negative">),
      slot(Py_nb_absolute, unary<"abs">),
      slot(Py_nb_invert, unary<"bitwise_invert">),
      slot(Py_tp_richcompare, compare),
      {0, nullptr},
  };
  return slots;
}

}  // namespace ferrule::python

// Array's arithmetic, bitwise and comparison operators.
#include <algorithm>

#include "bindings/scalars.h"
#include "bindings/slots.h"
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
  return as_tensor(operand) != nullptr || as_number(operand) || PyList_Check(operand.ptr()) ||
         PyTuple_Check(operand.ptr()) || nb::hasattr(operand, "__array_interface__");
}

using Binary = Tensor (*)(nb::handle a, nb::handle b, const Tensor* out);

template <Name kName>
Tensor binary_op(nb::handle a, nb::handle b, const Tensor* out) {
  const OperandPair pair(kName.text, a, b);
  return std::move(dispatch({op_named<kName>(), {pair.a, pair.b}, kNoAttrs, out})[0]);
}

template <Binary kFunction>
PyObject* binary(PyObject* a, PyObject* b) {
  return as_slot([&]() -> nb::object {
    if (!handles_operand(a) || !handles_operand(b)) return nb::not_implemented();
    return to_python(kFunction(a, b, nullptr));
  });
}

template <Binary kFunction>
PyObject* in_place(PyObject* self, PyObject* other) {
  return as_slot([&]() -> nb::object {
    if (!handles_operand(other)) return nb::not_implemented();
    kFunction(self, other, as_tensor(self));
    return nb::borrow(self);
  });
}

template <binaryfunc kSlot>
PyObject* without_modulus(PyObject* a, PyObject* b, PyObject* modulus) {
  return modulus == Py_None ? kSlot(a, b) : nb::not_implemented().release().ptr();
}

template <Name kName>
PyObject* unary(PyObject* self) {
  return as_slot(
      [&] { return to_python(std::move(dispatch({op_named<kName>(), {as_tensor(self)}})[0])); });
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

template <class Function>
PyType_Slot slot(int id, Function* function) {
  return {id, reinterpret_cast<void*>(function)};
}

#define WITH_IN_PLACE(name, function) \
  slot(Py_nb_##name, binary<function>), slot(Py_nb_inplace_##name, in_place<function>)

}  // namespace

Tensor true_divide(nb::handle a, nb::handle b, const Tensor* out) {
  const Tensor* first = as_tensor(a);
  const Tensor* second = as_tensor(b);
  const auto is_float = [](const Tensor* array) { return array && is_floating(array->dtype); };
  if (is_float(first) || is_float(second) || (!first && !second))
    return binary_op<"divide">(a, b, out);

  // One float operand is enough, since promotion converts the other.
  const Tensor& integers = first != nullptr ? *first : *second;
  const nb::object floats = to_python(cast(integers, integers.device().plugin().default_float()));
  return first != nullptr ? binary_op<"divide">(floats, b, out)
                          : binary_op<"divide">(a, floats, out);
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
      slot(Py_nb_power, without_modulus<binary<binary_op<"pow">>>),
      slot(Py_nb_inplace_power, without_modulus<in_place<binary_op<"pow">>>),
      slot(Py_nb_negative, unary<"negative">),
      slot(Py_nb_absolute, unary<"abs">),
      slot(Py_nb_invert, unary<"bitwise_invert">),
      slot(Py_tp_richcompare, compare),
      {0, nullptr},
  };
  return slots;
}

}  // namespace ferrule::python

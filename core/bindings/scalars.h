// Python scalars as operands. They are weakly typed: each takes the dtype of the array operand, if
// its kind allows.
#pragma once

#include "bindings/python.h"

namespace ferrule::python {

// A bool, int, float or complex for a Python or NumPy scalar, and otherwise an invalid object.
// A SymInt is specialized.
nb::object as_number(nb::handle object);

nb::object checked_number(nb::handle object);

// Raises the error for an object that is neither an Array nor a number.
[[noreturn]] void refuse_operand(const char* op, nb::handle object);

// The dtype that a scalar takes in an op with an array of `dtype` on this device.
DType scalar_dtype(nb::handle number, DType dtype, Device& device);

// The number's value in a dtype. It may be rounded to a float, but nothing else is lost.
Scalar scalar_of(nb::handle number, DType dtype);

// The two operands of an op, of which one may be a number.
class OperandPair {
 public:
  OperandPair(const char* op, nb::handle a, nb::handle b);

  const Tensor* a;
  const Tensor* b;

 private:
  std::optional<Tensor> number_;
};

}  // namespace ferrule::python

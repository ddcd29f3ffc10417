#include "bindings/scalars.h"

#include <cmath>

#include "bindings/symbolic.h"
#include "runtime/device/device.h"

namespace ferrule::python {
namespace {

Kind kind_of_number(nb::handle number) {
  if (PyBool_Check(number.ptr())) return Kind::kBool;
  if (PyLong_Check(number.ptr())) return Kind::kUnsigned;
  return PyFloat_Check(number.ptr()) ? Kind::kReal : Kind::kComplex;
}

// The bits of a Python int in an integer dtype, if it is in range.
std::optional<int64_t> fit_integer(nb::handle integer, DType dtype) {
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(integer.ptr(), &overflow);
  if (uint64_t large = 0; dtype == DType::kUInt64 && overflow > 0 && nb::try_cast(integer, large)) {
    return static_cast<int64_t>(large);
  }
  const int64_t bits = dtype == DType::kBool ? 1 : 8 * item_size(dtype);
  const bool fits = kind_of(dtype) == Kind::kSigned
                        ? value >> (bits - 1) == 0 || value >> (bits - 1) == -1
                        : value >= 0 && (bits == 64 || value >> bits == 0);
  return overflow == 0 && fits ? std::optional(value) : std::nullopt;
}

}  // namespace

nb::object as_number(nb::handle object) {
  const auto is_number = [](PyObject* value) {
    return PyLong_Check(value) || PyFloat_Check(value) || PyComplex_Check(value);
  };
  if (is_number(object.ptr())) return nb::borrow(object);
  if (const SymInt* size = as_sym_int(object)) return nb::int_(size->specialize());
  if (!nb::isinstance(object, nb::module_::import_("numpy").attr("generic"))) return {};
  nb::object item = object.attr("item")();
  return is_number(item.ptr()) ? item : nb::object();
}

nb::object checked_number(nb::handle object) {
  nb::object number = as_number(object);
  FR_CHECK(number, kDType, "expected a number, not ", nb::inst_name(object).c_str());
  return number;
}

void refuse_operand(const char* op, nb::handle object) {
  fail(ErrorKind::kDType, op, ": expected a Ferrule array, not ", nb::inst_name(object).c_str(),
       "; make one with ferrule.asarray");
}

DType scalar_dtype(nb::handle number, DType dtype, Device& device) {
  const Kind kind = kind_of_number(number);
  if (kind <= kind_of(dtype)) return dtype;
  if (kind == Kind::kUnsigned) return DType::kInt64;
  const DType real = is_floating(dtype) ? dtype : device.plugin().default_float();
  return kind == Kind::kReal ? real : complex_dtype(real);
}

Scalar scalar_of(nb::handle number, DType dtype) {
  const Kind kind = kind_of_number(number);
  if (kind == Kind::kComplex) {
    FR_CHECK(kind_of(dtype) == Kind::kComplex, kDType, dtype, " cannot hold the complex number ",
             nb::repr(number).c_str());
    return {0, PyComplex_RealAsDouble(number.ptr()), PyComplex_ImagAsDouble(number.ptr())};
  }
  if (is_floating(dtype) || kind == Kind::kReal) {
    const double real = PyFloat_AsDouble(number.ptr());
    if (PyErr_Occurred() != nullptr) {
      PyErr_Clear();
      fail(ErrorKind::kOverflow, "the integer is too large for ", dtype);
    }
    if (is_floating(dtype)) return {0, real, 0};
    FR_CHECK(std::isfinite(real) && real == std::trunc(real), kDType, dtype, " cannot hold ", real);
  }
  const nb::int_ whole(number);
  const std::optional<int64_t> integer = fit_integer(whole, dtype);
  // Python refuses to print an int of thousands of digits.
  FR_CHECK(
      integer, kOverflow,
      nb::cast<size_t>(whole.attr("bit_length")()) > 128 ? "the integer" : nb::repr(whole).c_str(),
      " is out of range for ", dtype);
  return {*integer, 0, 0};
}

OperandPair::OperandPair(const char* op, nb::handle first, nb::handle second)
    : a(as_tensor(first)), b(as_tensor(second)) {
  if (a != nullptr && b != nullptr) return;
  const Tensor* array = a != nullptr ? a : b;
  const nb::handle other = a != nullptr ? second : first;
  const nb::object number = as_number(other);
  if (!number) refuse_operand(op, other);
  if (array == nullptr) refuse_operand(op, second);
  const DType dtype = scalar_dtype(number, array->dtype, array->device());
  number_ = scalar_tensor(scalar_of(number, dtype), dtype, array->device());
  (a != nullptr ? b : a) = &*number_;
}

}  // namespace ferrule::python

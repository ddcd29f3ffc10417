// The SymInt type: its arithmetic and comparisons. ferrule/_base/sizes.py adds int's other methods.
#include <nanobind/stl/set.h>

#include <cmath>

#include "bindings/scalars.h"
#include "bindings/slots.h"
#include "bindings/symbolic.h"

namespace ferrule::python {
namespace {

using Operator = SymInt::Operator;

struct SymIntObject {
  SymInt value;
};

PyTypeObject* sym_int_type = nullptr;

const SymInt& self_of(PyObject* self) { return nb::inst_ptr<SymIntObject>(self)->value; }

// Empty unless it is a SymInt, or an integer that fits in 64 bits. It may be a NumPy scalar.
std::optional<SymInt> as_size(nb::handle object) {
  if (const SymInt* size = as_sym_int(object)) return *size;
  const nb::object number = as_number(object);
  if (!number || !PyLong_Check(number.ptr())) return std::nullopt;
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(number.ptr(), &overflow);
  return overflow == 0 ? std::optional<SymInt>(value) : std::nullopt;
}

nb::object specialized(nb::handle object) {
  const SymInt* size = as_sym_int(object);
  return size != nullptr ? nb::int_(size->specialize()) : nb::borrow(object);
}

nb::object stolen(PyObject* result) {
  if (result == nullptr) nb::raise_python_error();
  return nb::steal(result);
}

// An Array's own operator keeps the size symbolic. For other operands, it acts as an int would.
template <Operator kOperator, binaryfunc kOnObjects>
PyObject* arithmetic(PyObject* a, PyObject* b) {
  return as_slot([&]() -> nb::object {
    if (as_array(a) != nullptr || as_array(b) != nullptr) return nb::not_implemented();
    // A NumPy scalar gives the result its own dtype, which may wrap.
    const auto operand = [](PyObject* x) {
      return PyLong_Check(x) || as_sym_int(x) != nullptr ? as_size(x) : std::nullopt;
    };
    const std::optional<SymInt> left = operand(a);
    const std::optional<SymInt> right = operand(b);
    if (left && right) {
      if (const auto result = SymInt::apply(kOperator, *left, *right)) return to_python(*result);
    }
    return stolen(kOnObjects(specialized(a).ptr(), specialized(b).ptr()));
  });
}

bool holds(const SymInt& a, int relation, const SymInt& b) {
  switch (relation) {
    case Py_EQ: return a == b;
    case Py_NE: return a != b;
    case Py_LT: return a < b;
    case Py_LE: return a <= b;
    case Py_GT: return a > b;
    default: return a >= b;
  }
}

bool holds(const SymInt& a, int relation, double b) {
  const auto below = static_cast<int64_t>(std::floor(b));
  if (b == std::floor(b)) return holds(a, relation, SymInt(below));
  if (relation == Py_EQ || relation == Py_NE) return relation == Py_NE;
  return relation == Py_LT || relation == Py_LE ? a <= below : a > below;
}

PyObject* compare(PyObject* self, PyObject* other, int relation) {
  return as_slot([&]() -> nb::object {
    const SymInt& size = self_of(self);
    if (const std::optional<SymInt> integer = as_size(other)) {
      return nb::bool_(holds(size, relation, *integer));
    }
    if (as_array(other) != nullptr || PyNumber_Check(other) == 0) return nb::not_implemented();
    const bool is_real = PyFloat_Check(other);
    const double real = is_real ? PyFloat_AsDouble(other) : 0;
    if (is_real && std::abs(real) <= static_cast<double>(kGreatestExpression)) {
      return nb::bool_(holds(size, relation, real));
    }
    // A float or an int that is beyond every size compares with them all alike.
    const bool is_beyond = is_real || PyLong_Check(other);
    const nb::int_ value(is_beyond ? example_of(size) : size.specialize());
    return stolen(PyObject_RichCompare(value.ptr(), other, relation));
  });
}

PyObject* negative(PyObject* self) {
  return as_slot([&] { return to_python(-self_of(self)); });
}

PyObject* index(PyObject* self) {
  return as_slot([&] { return specialized(self); });
}

// So `isinstance(size, int)` is true, and code that tells ints from other arguments needs no
// change.
PyObject* class_of(PyObject*, void*) { return nb::handle(&PyLong_Type).inc_ref().ptr(); }

}  // namespace

const SymInt* as_sym_int(nb::handle object) {
  if (Py_TYPE(object.ptr()) != sym_int_type || !nb::inst_ready(object)) return nullptr;
  return &self_of(object.ptr());
}

nb::object to_python(const SymInt& size) {
  SymInt simple = size.simplified();
  if (simple.is_constant()) return nb::int_(example_of(simple));
  return nb::cast(SymIntObject{std::move(simple)});
}

void bind_sym_int(nb::module_& module) {
  static std::array<PyGetSetDef, 2> attributes{{{"__class__", class_of, {}, {}, {}}, {}}};
  const PyType_Slot slots[] = {
      slot(Py_nb_add, arithmetic<Operator::kAdd, PyNumber_Add>),
      slot(Py_nb_subtract, arithmetic<Operator::kSubtract, PyNumber_Subtract>),
      slot(Py_nb_multiply, arithmetic<Operator::kMultiply, PyNumber_Multiply>),
      slot(Py_nb_floor_divide, arithmetic<Operator::kFloorDivide, PyNumber_FloorDivide>),
      slot(Py_nb_remainder, arithmetic<Operator::kModulo, PyNumber_Remainder>),
      slot(Py_nb_negative, negative),
      slot(Py_nb_index, index),
      slot(Py_nb_int, index),
      slot(Py_tp_richcompare, compare),
      {Py_tp_getset, attributes.data()},
      {0, nullptr},
  };
  const nb::handle type =
      nb::class_<SymIntObject>(module, "SymInt", nb::is_final(), nb::type_slots(slots),
                               "A length that may differ in later calls of a traced function.")
          .def_prop_ro("_example", [](const SymIntObject& self) { return example_of(self.value); })
          .def_prop_ro("_symbols", [](const SymIntObject& self) { return self.value.symbols(); })
          .def("_text", [](const SymIntObject& self,
                           int64_t unit) { return lenient_str(self.value.text(unit)); })
          .def_prop_ro("_id", [](const SymIntObject& self) -> nb::object {
            const std::optional<int64_t> id = self.value.live_id();
            return id ? nb::cast(*id) : nb::none();
          });
  sym_int_type = reinterpret_cast<PyTypeObject*>(type.ptr());
}

}  // namespace ferrule::python

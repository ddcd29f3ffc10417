// The op layer: `ops.NAME(*inputs, out=None, **attributes)` for each op in the op table.
// An op with several outputs returns a tuple. tools/op_stubs.py writes the types of all this.
#include <nanobind/stl/string_view.h>

#include <cstring>

#include "bindings/scalars.h"
#include "bindings/slots.h"
#include "bindings/symbolic.h"
#include "runtime/dispatch/dispatch.h"
#include "runtime/plugin/custom_op.h"

namespace ferrule::python {
namespace {

// Calls `visit(T{})` with the C type of the field's elements.
template <class Visit>
auto with_element_type(const AttrField& field, Visit visit) {
  if (field.type == AttrField::Type::kDouble) return visit(double{});
  return field.type == AttrField::Type::kInt64 ? visit(int64_t{}) : visit(uint64_t{});
}

void set_field(const Op& op, Attrs& attrs, std::string_view name, nb::handle value) {
  const auto field = std::ranges::find(op.fields, name, &AttrField::name);
  FR_CHECK(field != op.fields.end(), kArgument, op.name, ": has no attribute ", name);
  FR_CHECK(field->length == 0 || nb::hasattr(value, "__iter__"), kArgument, op.name, ": ", name,
           " is a sequence, not ", nb::repr(value).c_str());
  const nb::tuple items = field->length > 0 ? nb::tuple(value) : nb::make_tuple(value);
  FR_CHECK(items.size() <= std::max<size_t>(field->length, 1), kArgument, op.name, ": ", name,
           " has at most ", field->length, " entries");
  std::byte* target = &attrs.bytes[field->offset];
  std::memset(target, 0, field->length * sizeof(int64_t));
  for (const nb::handle item : items) {
    with_element_type(*field, [&](auto element) {
      FR_CHECK(nb::try_cast(item, element), kArgument, op.name, ": ", name, " cannot be ",
               nb::repr(value).c_str());
      std::memcpy(target, &element, sizeof element);
      target += sizeof element;
    });
  }
}

Attrs default_attrs(const Op& op) {
  Attrs attrs = op.custom != nullptr ? op.custom->defaults : kNoAttrs;
  attrs.as<uint32_t>() = op.attrs_size;
  return attrs;
}

// Empty unless it is a custom op.
nb::str doc_of(const Op& op) {
  const char* doc = op.custom != nullptr ? op.custom->table.doc : nullptr;
  return lenient_str(doc != nullptr ? doc : "");
}

template <auto kTrait>
auto trait_of(const Op& op) {
  return op.traits.*kTrait;
}

void read_keywords(const nb::dict& keywords, OpCall& call, Attrs& attrs) {
  const Op& op = call.op;
  for (const auto [key, value] : keywords) {
    const auto name = nb::cast<std::string_view>(key);
    if (name != "out") {
      set_field(op, attrs, name, value);
    } else if (!value.is_none()) {
      call.out = as_tensor(value);
      if (call.out == nullptr) refuse_operand(op.name, value);
    }
  }
}

nb::object call_op(const Op& op, const nb::tuple& arguments, nb::handle keywords) {
  FR_CHECK(arguments.size() == op.input_count, kDType, op.name, ": takes ", op.input_count,
           " inputs, not ", arguments.size());
  if (is_tracing()) [[unlikely]] {
    nb::dict named;
    if (keywords.is_valid()) named.update(keywords);
    return trace_op(op, arguments, named.attr("pop")("out", nb::none()), named);
  }
  Attrs attrs = default_attrs(op);
  OpCall call{op, {}, attrs};
  if (keywords.is_valid()) read_keywords(nb::borrow<nb::dict>(keywords), call, attrs);
  std::optional<OperandPair> pair;
  if (takes_scalars(op)) {
    pair.emplace(op.name, arguments[0], arguments[1]);
    call.inputs = {pair->a, pair->b};
  } else {
    for (const nb::handle argument : arguments) {
      call.inputs.push_back(as_tensor(argument));
      if (!call.inputs.back() && !argument.is_none()) refuse_operand(op.name, argument);
    }
  }
  Tensors results = dispatch(call);
  if (results.size() == 1) return to_python(std::move(results[0]));
  return nb::tuple(arrays_to_python(results));
}

PyObject* call_slot(PyObject* self, PyObject* arguments, PyObject* keywords) {
  return as_slot([&] {
    FR_CHECK(nb::inst_ready(self), kDType, "this Op was not made by Ferrule");
    return call_op(*nb::inst_ptr<Op>(self), nb::borrow<nb::tuple>(arguments), keywords);
  });
}

}  // namespace

nb::dict attrs_to_python(const Op& op, const Attrs& attrs) {
  nb::dict values;
  for (const AttrField& field : op.fields) {
    const auto element_at = [&](size_t index) {
      return with_element_type(field, [&](auto element) {
        std::memcpy(&element, &attrs.bytes[field.offset + index * sizeof element], sizeof element);
        return nb::cast(element);
      });
    };
    nb::list items;
    for (size_t index = 0; index < field.length; ++index) items.append(element_at(index));
    values[field.name] = field.length > 0 ? nb::object(nb::tuple(items)) : element_at(0);
  }
  return values;
}

Attrs attrs_from_python(const Op& op, const nb::dict& values) {
  Attrs attrs = default_attrs(op);
  for (const auto [name, value] : values)
    set_field(op, attrs, nb::cast<std::string_view>(name), value);
  return attrs;
}

void bind_ops(nb::module_& module) {
  const PyType_Slot slots[] = {slot(Py_tp_call, call_slot), {0, nullptr}};
  nb::class_<Op>(module, "Op", nb::is_final(), nb::is_generic(), nb::type_slots(slots))
      .def_ro("name", &Op::name)
      .def_prop_ro("doc", doc_of)
      .def_ro("signature", &Op::signature)
      .def_ro("input_count", &Op::input_count)
      .def_ro("output_count", &Op::output_count)
      .def_ro("min_output_count", &Op::min_output_count)
      .def_prop_ro("in_place_inputs", &Op::in_place_inputs)
      .def_prop_ro("defaults", [](const Op& op) { return attrs_to_python(op, default_attrs(op)); })
      .def_ro("is_primitive", &Op::is_primitive)
      .def_prop_ro("is_elementwise", trait_of<&Traits::is_elementwise>)
      .def_prop_ro("is_commutative", trait_of<&Traits::is_commutative>)
      .def_prop_ro("is_composite", trait_of<&Traits::is_composite>)
      .def_prop_ro("is_contraction", trait_of<&Traits::is_contraction>)
      .def_prop_ro("updates_input", trait_of<&Traits::updates_input>)
      .def_prop_ro("needs_out", trait_of<&Traits::needs_out>)
      .def_prop_ro("has_data_dependent_shape", trait_of<&Traits::has_data_dependent_shape>)
      .def_prop_ro("is_never_widened", trait_of<&Traits::is_never_widened>)
      .def_prop_ro("returns_info", trait_of<&Traits::returns_info>)
      .def_prop_ro("sums_terms", trait_of<&Traits::sums_terms>)
      .def_prop_ro("has_normwise_error", trait_of<&Traits::has_normwise_error>)
      .def_prop_ro("non_unique_outputs", trait_of<&Traits::non_unique_outputs>)
      .def_prop_ro("activation", trait_of<&Traits::activation>);

  const nb::module_ ops = module.def_submodule("ops");
  nb::list table;
  for (const Op& op : all_ops()) {
    const nb::object callable = nb::cast(op, nb::rv_policy::reference);
    ops.attr(op.name) = callable;
    table.append(callable);
  }
  module.attr("all_ops") = nb::tuple(table);
  module.def(
      "true_divide", [](nb::handle a, nb::handle b) { return true_divide(a, b, {}); },
      nb::arg().none(), nb::arg().none());
  module.def(
      "power", [](nb::handle a, nb::handle b) { return power(a, b, {}); }, nb::arg().none(),
      nb::arg().none());
}

}  // namespace ferrule::python

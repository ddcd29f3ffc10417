// Tracing: op calls on symbolic tensors, and the ShapeEnv of a trace.
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include <forward_list>

#include "bindings/scalars.h"
#include "bindings/symbolic.h"
#include "ops/op_table.h"

namespace ferrule::python {
namespace {

class PythonTracer final : public Tracer {
 public:
  using Tracer::Tracer;

 private:
  void record(const SymOpCall& call, const SymAttrs& symbolic_attrs,
              const SymTensors& outputs) override {
    nb::list inputs;
    for (const SymTensor* input : call.inputs)
      inputs.append(input ? to_python(*input) : nb::none());
    nb::dict attrs = attrs_to_python(call.op, call.attrs);
    for (const auto& [field, size] : symbolic_attrs) attrs[field->name] = to_python(size);
    nb::list arrays;
    for (const SymTensor& output : outputs) arrays.append(to_python(output));
    callback("trace")(call.op.name, inputs, attrs, arrays);
  }
};

SymTensor checked_operand(const char* op, nb::handle object) {
  const Array* array = as_array(object);
  if (array == nullptr) refuse_operand(op, object);
  return symbolic_view_of(*array);
}

SymTensor trace_scalar_operand(const char* op, nb::handle number, nb::handle other) {
  const nb::object like = as_sym_int(number) != nullptr ? nb::int_(0) : as_number(number);
  if (!like) refuse_operand(op, number);
  const SymTensor array = checked_operand(op, other);
  const DType dtype = scalar_dtype(like, array.dtype, array.device());
  return tracer().scalar_tensor(symbolic_scalar_of(number, dtype), dtype, array.device());
}

bool always_fits(const SymInt& size, DType dtype) {
  if (is_floating(dtype) || dtype == DType::kInt64) return true;
  if (dtype == DType::kBool) return false;
  const int64_t bits = 8 * item_size(dtype);
  if (kind_of(dtype) == Kind::kUnsigned)
    return size >= 0 && (bits == 64 || size < int64_t{1} << bits);
  return size >= -(int64_t{1} << (bits - 1)) && size < int64_t{1} << (bits - 1);
}

using SharedEnv = std::shared_ptr<ShapeEnv>;

SharedEnv make_env() {
  return std::make_shared<ShapeEnv>([] {
    const nb::object place = callback("source_location")();
    return std::string(nb::bytes(place.attr("encode")("utf-8", "replace")).c_str());
  });
}

SymInt add_integer(const SharedEnv& env, const std::string& name, int64_t example) {
  return {env->make_symbolic(env->add_input(name, example)), env};
}

// Every input, and so every expression.
void specialize_all(ShapeEnv& env) {
  for (size_t index = 0; index < env.program().inputs.size(); ++index) {
    env.specialize(Formula(env.program().inputs[index].expected));
  }
}

}  // namespace

Tracer& tracer() {
  static auto& instance = *new PythonTracer(ops::symbolic_inference());
  return instance;
}

SymScalar symbolic_scalar_of(nb::handle number, DType dtype) {
  const SymInt* size = as_sym_int(number);
  if (size == nullptr || !always_fits(*size, dtype))
    return {scalar_of(checked_number(number), dtype)};
  return {scalar_of(nb::int_(example_of(*size)), dtype), size->simplified()};
}

std::pair<SymTensor, SymTensor> trace_operand_pair(const char* op, nb::handle a, nb::handle b) {
  if (as_array(a) == nullptr) {
    SymTensor first = trace_scalar_operand(op, a, b);
    return {std::move(first), checked_operand(op, b)};
  }
  return {checked_operand(op, a),
          as_array(b) != nullptr ? checked_operand(op, b) : trace_scalar_operand(op, b, a)};
}

Attrs traced_attrs(const Op& op, const nb::dict& values, SymAttrs& symbolic) {
  if (op.input_count > 0) return attrs_from_python(op, values);
  nb::dict examples;
  for (const auto [name, value] : values) {
    const auto field = std::ranges::find(op.fields, nb::cast<std::string>(name), &AttrField::name);
    const SymInt* size = field != op.fields.end() ? as_sym_int(value) : nullptr;
    if (size != nullptr) symbolic.push_back({&*field, *size});
    examples[name] = size != nullptr ? nb::int_(example_of(*size)) : nb::borrow(value);
  }
  return attrs_from_python(op, examples);
}

nb::object trace_op(const Op& op, const nb::tuple& inputs, nb::handle out, const nb::dict& attrs) {
  SymAttrs symbolic_attrs;
  const Attrs values = traced_attrs(op, attrs, symbolic_attrs);
  SymOpCall call{op, {}, values};
  std::forward_list<SymTensor> tensors;
  const auto keep = [&](SymTensor tensor) { return &tensors.emplace_front(std::move(tensor)); };
  if (out.is_valid() && !out.is_none()) call.out = keep(checked_operand(op.name, out));
  if (takes_scalars(op)) {
    auto [a, b] = trace_operand_pair(op.name, inputs[0], inputs[1]);
    call.inputs = {keep(std::move(a)), keep(std::move(b))};
  } else {
    for (const nb::handle input : inputs) {
      call.inputs.push_back(input.is_none() ? nullptr : keep(checked_operand(op.name, input)));
    }
  }
  nb::list results;
  for (SymTensor& result : tracer().dispatch(call, symbolic_attrs)) {
    results.append(to_python(std::move(result)));
  }
  return results.size() == 1 ? nb::object(results[0]) : nb::tuple(results);
}

void bind_tracing(nb::module_& module) {
  module.def("set_tracing", [](bool tracing) { dispatch_mode.is_tracing = tracing; });
  module.def("next_storage_serial", next_storage_serial);
  module.def("placeholder", [](const SymDims& shape, DType dtype, Device& device) {
    return make_placeholder(shape, dtype, device);
  });
  nb::class_<EnvHandle>(module, "ShapeEnv", nb::is_final())
      .def(nb::new_([] { return EnvHandle{make_env()}; }))
      .def("add_argument",
           [](const EnvHandle& self, const std::string& name, const Tensor& argument,
              const std::map<size_t, std::string>& symbols) {
             return add_argument(self.env, name, argument, symbols);
           })
      .def("add_integer", [](const EnvHandle& self, const std::string& name,
                             int64_t example) { return add_integer(self.env, name, example); })
      .def("specialize_all", [](const EnvHandle& self) { specialize_all(*self.env); })
      .def("freeze", [](const EnvHandle& self) { self.env->freeze(); });
}

}  // namespace ferrule::python

// Constants and plans, and the single subgraphs with which the conformance suite tests an engine.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/plans.h"
#include "runtime/device/device.h"
#include "runtime/plan/decomposition.h"
#include "runtime/plan/engine_compiler.h"
#include "runtime/plan/recorder.h"

namespace ferrule::python {
namespace {

using OptionalTensors = std::vector<std::optional<Tensor>>;

// See PlanHandle.
struct ExecutableHandle {
  SharedExecutable executable;
};

struct SubgraphWithConstants {
  Subgraph graph;
  SubgraphConstants constants;
};

Tensors tensors_of(nb::handle arrays) {
  Tensors tensors;
  for (const nb::handle array : arrays) tensors.push_back(nb::cast<Tensor>(array));
  return tensors;
}

// An argument's part of a plan's cache key: all that the plan can depend on.
nb::bytes layout_key(const Tensor& x) {
  Device& device = x.device();
  SmallVector<int64_t, 16> words{static_cast<int64_t>(x.dtype), reinterpret_cast<intptr_t>(&device),
                                 x.offset % device.plugin().alignment()};
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    words.push_back(x.shape[axis]);
    words.push_back(x.shape[axis] > 1 ? x.strides[axis] : 0);
  }
  return nb::bytes(words.data(), words.size() * sizeof(int64_t));
}

SubgraphWithConstants subgraph_of(
    const std::vector<std::tuple<Tensor, bool, std::optional<std::shared_ptr<CapturedConstant>>>>&
        values,
    size_t input_count, size_t output_count,
    const std::vector<std::tuple<const Op*, nb::dict, OptionalTensors, std::vector<Tensor>>>&
        nodes) {
  Subgraph graph{{}, input_count, output_count, {}};
  SubgraphConstants constants;
  for (const auto& [layout, is_constant, constant] : values) {
    graph.values.push_back({layout, is_constant});
    constants.push_back(constant.value_or(nullptr));
  }
  for (const auto& [op, attrs, inputs, outputs] : nodes) {
    graph.nodes.push_back({op, attrs_from_python(*op, attrs), inputs, outputs});
  }
  return {std::move(graph), std::move(constants)};
}

// `body` takes placeholders for the inputs, and returns the results.
PlanHandle record_plan(nb::handle inputs, const nb::callable& body) {
  PlanRecorder recorder(operands_of(inputs), PlanRecorder::Kind::kGraph);
  return {recorder.finish(tensors_of(body(arrays_to_python(recorder.inputs()))))};
}

void record_launch(const ExecutableHandle& handle, nb::handle inputs, nb::handle outputs) {
  FR_CHECK(PlanRecorder::current(), kArgument, "no plan is being recorded");
  const Tensors written = tensors_of(outputs);
  const OpCall call{handle.executable->op(), operands_of(inputs)};
  PlanRecorder::current()->record(handle.executable, call, written, written[0].dtype);
}

nb::list run_plan(const PlanHandle& handle, nb::handle inputs, nb::handle host_steps) {
  const auto run_host_step = [&](size_t index, const Operands& read, const Tensors& written) {
    nb::object step = host_steps[index];
    step(*arrays_to_python(read), *arrays_to_python(written));
  };
  return arrays_to_python(handle.plan->run(operands_of(inputs), run_host_step));
}

void bind_guards(nb::module_& module) {
  module.def("layout_key", layout_key);
  module.def("find_overlap", [](nb::handle arrays, const std::vector<size_t>& chosen) {
    const Operands tensors = operands_of(arrays);
    return find_overlap({tensors.data(), tensors.size()}, chosen);
  });
  nb::class_<CapturedConstant>(module, "Constant", nb::is_final())
      .def(nb::init<Tensor>())
      .def("rely_on_contents", &CapturedConstant::rely_on_contents)
      .def("is_stale", &CapturedConstant::is_stale);
  module.def("any_stale", [](nb::handle constants) {
    return std::any_of(constants.begin(), constants.end(), [](nb::handle constant) {
      return nb::cast<CapturedConstant&>(constant).is_stale();
    });
  });
}

}  // namespace

Operands operands_of(nb::handle arrays) {
  Operands operands;
  for (const nb::handle array : arrays) {
    operands.push_back(as_tensor(array));
    FR_CHECK(operands.back() || array.is_none(), kDType, "expected arrays");
  }
  return operands;
}

void bind_plans(nb::module_& module) {
  set_decomposition_finder(find_decomposition);
  bind_guards(module);
  nb::class_<SubgraphWithConstants>(module, "Subgraph", nb::is_final())
      .def(nb::new_(&subgraph_of))
      .def("is_claimed",
           [](const SubgraphWithConstants& self) { return engine_claims(self.graph); })
      .def("select_one",
           [](SubgraphWithConstants& self) {
             const bool is_selected = !engine_selects(self.graph, self.constants).empty();
             self.graph.nodes.at(0).group_size = is_selected ? 1 : 0;
             return is_selected;
           })
      .def("compile", [](const SubgraphWithConstants& self) {
        return ExecutableHandle{compile_subgraph(self.graph, self.constants)};
      });
  nb::class_<ExecutableHandle>(module, "EngineExecutable", nb::is_final())
      .def("record", record_launch);
  nb::class_<PlanHandle>(module, "Plan", nb::is_final())
      .def(nb::new_(&record_plan))
      .def("run", run_plan)
      .def("__str__", [](const PlanHandle& handle) { return lenient_str(handle.plan->describe()); })
      .def_prop_ro("held_bytes", [](const PlanHandle& handle) { return handle.plan->held_bytes(); })
      .def_prop_ro("temporary_bytes",
                   [](const PlanHandle& handle) { return handle.plan->temporary_bytes(); });
}

}  // namespace ferrule::python

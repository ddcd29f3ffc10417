// An optimized and partitioned graph, whose sizes are formulas of its arguments' sizes. It is plain
// data that the compiler builds once. `specialize` makes a plan of it for each set of shapes.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "runtime/base/op.h"
#include "runtime/plan/captured_constant.h"
#include "runtime/symbolic/shape_program.h"

namespace ferrule {

struct SymbolicGraph {
  // Values, layouts and nodes are referred to by their indices.
  using Indices = std::vector<size_t>;

  struct Layout {
    friend auto operator<=>(const Layout&, const Layout&) = default;

    DType dtype;
    std::vector<Formula> shape;
    std::vector<Formula> strides;
    Formula offset;  // In bytes, from the start of the value.
  };

  // A contiguous array that is written once.
  struct Value {
    size_t layout;
    Device* device;
    bool is_constant = false;                         // The same in every run of every plan.
    std::shared_ptr<CapturedConstant> constant = {};  // Its data, once that has been computed.
  };

  struct View {
    size_t value;
    size_t layout;
  };

  // See ferrule/_graph/ir.py for what each kind means.
  struct Node {
    enum class Kind : uint8_t { kOp, kEmpty, kUpdate, kTransfer, kHostStep };

    struct Attr {
      const AttrField* field;
      Formula value;
    };

    Kind kind = Kind::kOp;
    const Op* op = nullptr;
    Attrs attrs;
    std::vector<Attr> symbolic_attrs;
    size_t host_step = 0;
    std::vector<std::optional<View>> inputs;
    Indices outputs;
    int32_t group_size = 0;  // As in FrNode.
  };

  // One node, or a subgraph for the device's engine.
  struct Step {
    Indices nodes;
    bool is_subgraph = false;
    Indices reads = {};  // A subgraph's inputs and outputs.
    Indices outputs = {};

    // All that its engine can see, with a gap for each of `sizes`. See subgraph_signature.h.
    std::shared_ptr<const std::string> signature = {};
    size_t signature_hash = 0;
    std::vector<Formula> sizes = {};
  };

  // What a device said about a node while the graph was optimized. It must say so for each shape.
  struct DeviceGuard {
    enum class Question : uint8_t { kIsClaimed, kHasKernel };

    size_t node;
    Question question;
    bool answer;
  };

  // The groups that an engine selected in the graph as it was traced. It must choose them for each
  // shape. The query's formulas are this graph's, and its one step has the nodes that were shown.
  struct SelectionGuard {
    std::shared_ptr<const SymbolicGraph> query;
    std::vector<Indices> answer;
  };

  struct Output {
    size_t value;
    std::optional<size_t> argument;  // The one whose memory it is in, if any.
  };

  struct Result {
    size_t output;
    size_t layout;
  };

  ShapeProgram shapes;
  std::vector<Layout> layouts;  // No two are equal.
  std::vector<Value> values;
  int64_t constant_bytes = 0;  // Of all the values that have data.
  std::vector<Node> nodes;
  std::vector<DeviceGuard> device_guards;
  std::vector<SelectionGuard> selection_guards;

  // For each distinct view, its layout and that of its value, which it must stay inside.
  std::vector<std::pair<size_t, size_t>> bounds_checks;

  std::vector<View> arguments;  // Each one's value is its storage span.
  Indices written_arguments;
  Indices prologue;          // The nodes that depend only on shapes and constants, in order.
  Indices prologue_results;  // Their values that the steps read, or that are outputs.
  std::vector<Step> steps;
  std::vector<Output> outputs;
  std::vector<Result> results;
  std::vector<Formula> result_sizes;  // The integers among the function's results.
};

}  // namespace ferrule

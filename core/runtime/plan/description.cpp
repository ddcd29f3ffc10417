// Plan::describe.
#include <iomanip>
#include <map>
#include <sstream>

#include "runtime/plan/plan.h"

namespace ferrule {
namespace {

void print_layout(std::ostream& text, const Tensor& tensor) {
  Dims strides = tensor.strides;
  for (size_t axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape[axis] == 1 || tensor.numel() == 0) strides[axis] = 0;
  }
  text << ' ' << tensor.dtype << tensor.shape << strides << '+' << tensor.offset;
}

void print_call(std::ostream& text, const Op& op, const Attrs& attrs) {
  text << op.name << '[' << std::hex << std::setfill('0');
  for (size_t index = sizeof(int64_t); index < op.attrs_size; ++index) {
    text << std::setw(2) << static_cast<int>(attrs.bytes[index]);
  }
  text << std::dec << ']';
}

void print_subgraph(std::ostream& text, const Subgraph& graph) {
  std::map<const Storage*, size_t> index_of;
  for (const auto& value : graph.values)
    index_of.emplace(value.layout.storage.get(), index_of.size());
  const auto print_operand = [&](const Tensor& tensor) {
    text << " %" << index_of[tensor.storage.get()];
    print_layout(text, tensor);
  };
  for (const Subgraph::Node& node : graph.nodes) {
    print_call(text << "  ", *node.op, node.attrs);
    for (const auto& input : node.inputs) input ? print_operand(*input) : void(text << " _");
    text << " ->";
    std::ranges::for_each(node.outputs, print_operand);
    text << '\n';
  }
}

}  // namespace

std::string Plan::describe() const {
  constexpr std::array kActions{"kernel ", "engine ", "fallback ", "transfer ", "host step "};
  std::ostringstream text;
  const auto print_view = [&](const View& view) {
    view.layout.storage ? text << " constant" : text << " slot " << view.slot;
    print_layout(text, view.layout);
  };
  for (const Step& step : steps_) {
    print_call(text << kActions[step.action.index()], *step.op, step.attrs);
    for (const auto& input : step.inputs) input ? print_view(*input) : void(text << " _");
    text << " ->";
    std::ranges::for_each(step.outputs, print_view);
    text << '\n';
    if (const auto* executable = std::get_if<SharedExecutable>(&step.action)) {
      print_subgraph(text, (*executable)->graph());
    }
  }
  text << "return";
  std::ranges::for_each(results_, print_view);
  return text.str();
}

}  // namespace ferrule

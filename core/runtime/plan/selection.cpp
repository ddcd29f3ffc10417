#include "runtime/plan/selection.h"

#include <ranges>
#include <utility>

namespace ferrule {

void Selection::add_group(const int32_t* nodes, int32_t count) {
  try {
    FR_CHECK(nodes != nullptr && count > 0, kArgument, "a group has no nodes");
    check({nodes, static_cast<size_t>(count)});
  } catch (const Error&) {
    if (!first_error_) first_error_ = std::current_exception();
    throw;
  }
  last_nodes_.insert(groups_.emplace_back(nodes, nodes + count).back());
}

NodeGroups Selection::finish() {
  if (first_error_) std::rethrow_exception(first_error_);
  return std::move(groups_);
}

void Selection::check(std::span<const int32_t> group) const {
  std::unordered_set<int32_t> later;
  std::unordered_set<const Storage*> read_later;
  const auto is_read_later = [&](const Tensor& x) { return read_later.contains(x.storage.get()); };
  for (const int32_t index : std::views::reverse(group)) {
    FR_CHECK(index >= 0 && index < std::ssize(graph_.nodes), kArgument, "a group has node ", index,
             ", but the graph has ", graph_.nodes.size(), " nodes");
    const Subgraph::Node& node = graph_.nodes[index];
    const std::string name = str_cat("node ", index, " (", node.op->name, ")");
    FR_CHECK(!later.contains(index), kArgument, "a group has ", name, " twice");
    if (later.empty()) {
      FR_CHECK(!last_nodes_.contains(index), kArgument, "two groups end with ", name);
    } else {
      FR_CHECK(std::ranges::any_of(node.outputs, is_read_later), kArgument,
               "no later node of its group reads ", name);
    }
    later.insert(index);
    for (const auto& input : node.inputs) {
      if (input) read_later.insert(input->storage.get());
    }
  }

  std::unordered_set<const Storage*> read_earlier;
  for (const int32_t index : group) {
    const Subgraph::Node& node = graph_.nodes[index];
    for (const Tensor& output : node.outputs) {
      FR_CHECK(!read_earlier.contains(output.storage.get()), kArgument, "a group has node ", index,
               " (", node.op->name, ") after one that reads it");
    }
    for (const auto& input : node.inputs) {
      if (input) read_earlier.insert(input->storage.get());
    }
  }
}

}  // namespace ferrule

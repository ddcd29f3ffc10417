// The groups of nodes that an engine's `select` chooses, and the rules for them.
#pragma once

#include <exception>
#include <span>
#include <unordered_set>
#include <vector>

#include "runtime/launch/executable.h"

namespace ferrule {

// Each group lists indices of a graph's nodes. Its results are those of its last node.
using NodeGroups = std::vector<std::vector<size_t>>;

class Selection {
 public:
  explicit Selection(const Subgraph& graph) : graph_(graph) {}

  // Throws if the group breaks a rule of FrGraph.add_group.
  void add_group(const int32_t* nodes, int32_t count);

  // Throws the first error of add_group again, since an engine may have ignored its code.
  NodeGroups finish();

 private:
  void check(std::span<const int32_t> group) const;

  const Subgraph& graph_;
  NodeGroups groups_;
  std::unordered_set<size_t> last_nodes_;
  std::exception_ptr first_error_;
};

}  // namespace ferrule

// Makes a plan of a SymbolicGraph, for the shapes of one call.
#pragma once

#include <map>
#include <string>
#include <variant>

#include "runtime/graph/executable_cache.h"
#include "runtime/plan/plan.h"

namespace ferrule {

struct Specialization {
  std::shared_ptr<const Plan> plan;
  int64_t folded_bytes = 0;  // What the prologue computed, which the plan holds.

  // The nodes of the prologue whose results are too large to hold, so that each run computes them.
  SymbolicGraph::Indices unfolded;

  // By step, why the engine failed to compile it. The plan runs those nodes one by one.
  std::map<size_t, std::string> engine_failures;
};

// The call's inputs to the graph's ShapeProgram: those of its arrays, and then its integers.
std::vector<int64_t> inputs_of(const Operands& arrays, std::span<const int64_t> integers);

// The sizes with which the graph serves a call, or why it does not. It checks every guard.
std::variant<std::vector<int64_t>, ShapeProgram::Violation> match(const SymbolicGraph& graph,
                                                                  std::span<const int64_t> inputs);

// The arguments are those that `match` gave the sizes for or, with no sizes, have the layouts that
// were traced. Calls must not overlap.
Specialization specialize(const ShapedGraph& shaped, const Operands& arguments,
                          ExecutableCache& executables);

}  // namespace ferrule

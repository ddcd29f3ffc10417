// The ops that a plugin defines for itself.
#pragma once

#include <ferrule/custom_ops.h>

#include <deque>
#include <vector>

#include "runtime/tensor/op_call.h"

namespace ferrule {

// It never moves, since `op` points into it.
struct CustomOp {
  // Checks the plugin's description.
  CustomOp(const FrCustomOp* foreign, size_t id);
  CustomOp(const CustomOp&) = delete;
  CustomOp& operator=(const CustomOp&) = delete;
  ~CustomOp() = default;

  FrCustomOp table;
  std::vector<AttrField> fields;
  Attrs defaults;
  Op op;
};

// Their ids follow those of all_ops(), and mean something only to that plugin's kernel tables.
using CustomOps = std::deque<CustomOp>;

// An op that this runtime cannot call is left out if the plugin is newer, and otherwise refuses it.
CustomOps read_custom_ops(const FrCustomOps* foreign, bool plugin_is_newer);

}  // namespace ferrule

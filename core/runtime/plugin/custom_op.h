// The ops that a plugin defines for itself.
#pragma once

#include <ferrule/custom_ops.h>

#include <deque>
#include <vector>

#include "runtime/base/op.h"

namespace ferrule {

// Immovable, since `op` points into it.
struct CustomOp {
  // Validates the plugin's description.
  CustomOp(const FrCustomOp* from_plugin, size_t id, InferFn infer);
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

// An op with an attribute type that this runtime lacks is skipped if the plugin is newer than the
// runtime, and is otherwise an error.
CustomOps read_custom_ops(const FrCustomOps* from_plugin, bool plugin_is_newer, InferFn infer);

}  // namespace ferrule

// Loads a plugin, with the parts of this layer that it calls back into.
#pragma once

#include "runtime/launch/custom_op_infer.h"
#include "runtime/launch/kernel_context.h"
#include "runtime/plugin/plugin.h"

namespace ferrule {

// See Plugin::load.
inline Plugin& load_plugin(const std::filesystem::path& library, const std::string& device_type) {
  return Plugin::load(library, device_type, runtime_table(), infer_custom_op);
}

}  // namespace ferrule

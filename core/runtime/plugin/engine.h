// A plugin's engine, which compiles subgraphs into executables.
#pragma once

#include <ferrule/engine.h>

#include "runtime/plugin/kernel_table.h"

namespace ferrule {

struct Engine {
  Engine(const FrEngine& checked, const FrPlugin& plugin, const CustomOps& custom)
      : table(checked),
        ops(plugin, custom, checked.register_ops, KernelTable::Contents::kEngineOps),
        as_op{checked.name, 0, 0, nullptr} {}

  FrEngine table;
  KernelTable ops;  // The ops and dtypes that it declared. They have no launch functions.
  Op as_op;         // Names the run of an executable in errors and profiles.
};

}  // namespace ferrule

// The kernels that one plugin has declared.
#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "runtime/plugin/custom_op.h"

namespace ferrule {

struct Kernel {
  bool accepts(uint32_t flag) const { return (flags & flag) != 0; }

  // Whether it declares these dtypes, and knows every attribute that the call sets.
  bool takes(const OpCall& call, DTypeSet needed) const;

  FrKernelFn launch;
  FrSupportsFn supports;
  DTypeSet dtypes;
  uint32_t flags;
  uint32_t attrs_size;
};

class KernelTable {
 public:
  enum class Declares : uint8_t { kKernels, kOpsAlone };

  // Collects the plugin's declarations. An unknown op or dtype is skipped if the plugin is newer
  // than the runtime, and is otherwise a mistake that refuses the plugin.
  KernelTable(const FrPlugin& plugin, const CustomOps& custom, void (*declare)(FrRegistry*),
              Declares declares);

  // In order of preference, and none if the op is switched off.
  std::span<const Kernel> candidates(const Op& op) const {
    if (is_disabled(op)) return {};
    return by_op_[op.id];
  }

  bool is_disabled(const Op& op) const { return disabled_[op.id].load(std::memory_order_relaxed); }

  // The dtypes of all the op's kernels, switched off or not.
  DTypeSet declared(const Op& op) const;

  // Returns the previous setting.
  bool set_disabled(const Op& op, bool disabled);

  // Changes with each switch, so that no plan from before it is used after it.
  uint64_t generation() const { return generation_; }

 private:
  void add(const FrKernel* declaration, bool plugin_is_newer);
  const Op* find(std::string_view name) const;

  const CustomOps& custom_;
  Declares declares_;
  std::vector<std::vector<Kernel>> by_op_;
  std::vector<std::atomic<bool>> disabled_;
  std::atomic<uint64_t> generation_ = 0;
};

}  // namespace ferrule

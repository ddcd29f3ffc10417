// The kernels that one plugin has declared.
#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "runtime/base/dtype.h"
#include "runtime/plugin/custom_op.h"

namespace ferrule {

struct Kernel {
  bool has_flag(uint32_t flag) const { return (flags & flag) != 0; }

  bool has_dtypes(DTypeSet needed) const { return (dtypes & needed) == needed; }

  // False if the call sets an attribute that is newer than the header that the kernel was built
  // with.
  bool knows_attrs(const Op& op, const Attrs& attrs) const;

  bool takes(const Op& op, const Attrs& attrs, DTypeSet needed) const {
    return has_dtypes(needed) && knows_attrs(op, attrs);
  }

  FrKernelFn launch;
  FrSupportsFn supports;
  DTypeSet dtypes;
  uint32_t flags;
  uint32_t attrs_size;
};

class KernelTable {
 public:
  enum class Contents : uint8_t { kKernels, kEngineOps };

  // Collects the plugin's declarations. An unknown op or dtype is skipped if the plugin is newer
  // than the runtime, and is otherwise an error.
  KernelTable(const FrPlugin& plugin, const CustomOps& custom, void (*declare)(FrRegistry*),
              Contents contents);

  // In order of preference. Empty if the op is disabled.
  std::span<const Kernel> candidates(const Op& op) const {
    if (is_disabled(op)) return {};
    return by_op_[op.id];
  }

  bool is_disabled(const Op& op) const { return disabled_[op.id].load(std::memory_order_relaxed); }

  // The dtypes of all the op's kernels, even if it is disabled.
  DTypeSet declared(const Op& op) const;

  // Returns the previous setting.
  bool set_disabled(const Op& op, bool disabled);

  // Changes with each set_disabled, which invalidates the plans recorded before it.
  uint64_t generation() const { return generation_; }

 private:
  void add(const FrKernel* declaration, bool plugin_is_newer);
  const Op* find(std::string_view name) const;

  const CustomOps& custom_;
  Contents contents_;
  std::vector<std::vector<Kernel>> by_op_;
  std::vector<std::atomic<bool>> disabled_;
  std::atomic<uint64_t> generation_ = 0;
};

}  // namespace ferrule

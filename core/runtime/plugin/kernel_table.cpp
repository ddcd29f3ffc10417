#include "runtime/plugin/kernel_table.h"

#include <exception>
#include <ios>

#include "runtime/base/abi.h"
#include "runtime/base/error.h"

namespace ferrule {

bool Kernel::knows_attrs(const Op& op, const Attrs& attrs) const {
  const size_t known = std::max<size_t>(attrs_size, sizeof(uint32_t));
  for (size_t byte = known; byte < op.attrs_size; ++byte) {
    if (attrs.bytes[byte] != std::byte{0}) return false;
  }
  return true;
}

KernelTable::KernelTable(const FrPlugin& plugin, const CustomOps& custom,
                         void (*declare)(FrRegistry*), Contents contents)
    : custom_(custom),
      contents_(contents),
      by_op_(all_ops().size() + custom.size()),
      disabled_(by_op_.size()) {
  const bool plugin_is_newer = plugin.abi_minor > FR_ABI_MINOR;
  for (const CustomOp& op : custom) {
    const FrCustomOp& own = op.table;
    const FrKernel kernel{FR_KERNEL_SIZE, own.attrs_size, own.name, own.dtypes,
                          own.launch,     nullptr,        own.flags};
    if (contents == Contents::kKernels) add(&kernel, plugin_is_newer);
  }
  if (declare == nullptr) return;

  struct Registry : FrRegistry {
    KernelTable& table;
    bool plugin_is_newer;
    std::exception_ptr first_error;  // Deferred, since it must not unwind through the plugin.
  };
  const auto collect = [](FrRegistry* base, const FrKernel* declaration) {
    auto& registry = *static_cast<Registry*>(base);
    try {
      registry.table.add(declaration, registry.plugin_is_newer);
    } catch (...) {
      if (!registry.first_error) registry.first_error = std::current_exception();
    }
  };
  Registry registry{{FR_REGISTRY_SIZE, collect}, *this, plugin_is_newer, nullptr};
  declare(&registry);
  if (registry.first_error) std::rethrow_exception(registry.first_error);
}

void KernelTable::add(const FrKernel* declaration, bool plugin_is_newer) {
  FR_CHECK(declaration, kDevice, "it registers a null kernel");
  const FrKernel kernel = read_struct(declaration, FR_KERNEL_SIZE);
  FR_CHECK(kernel.op, kDevice, "it registers a kernel with no op");
  FR_CHECK(kernel.launch || contents_ == Contents::kEngineOps, kDevice, "its kernel for ",
           kernel.op, " lacks a launch function");
  FR_CHECK(kernel.dtypes, kDevice, "its kernel for ", kernel.op, " lacks dtypes");
  const Op* op = find(kernel.op);
  FR_CHECK(op || plugin_is_newer, kDevice, "it registers a kernel for the unknown op ", kernel.op);
  if (op == nullptr) return;

  DTypeSet dtypes = 0;
  for (const FrDType* abi = kernel.dtypes; *abi != 0; ++abi) {
    const std::optional<DType> dtype = dtype_from_abi(*abi);
    FR_CHECK(dtype || plugin_is_newer, kDevice, "its kernel for ", kernel.op,
             " declares the unknown dtype 0x", std::hex, *abi);
    if (dtype) dtypes |= set_of(*dtype);
  }
  by_op_[op->id].push_back(
      {kernel.launch, kernel.supports, dtypes, kernel.flags, kernel.attrs_size});
}

const Op* KernelTable::find(std::string_view name) const {
  for (const CustomOp& custom : custom_) {
    if (custom.op.name == name) return &custom.op;
  }
  return find_op(name);
}

DTypeSet KernelTable::declared(const Op& op) const {
  DTypeSet dtypes = 0;
  for (const Kernel& kernel : by_op_[op.id]) dtypes |= kernel.dtypes;
  return dtypes;
}

bool KernelTable::set_disabled(const Op& op, bool disabled) {
  const bool previous = disabled_[op.id].exchange(disabled);
  ++generation_;
  return previous;
}

}  // namespace ferrule

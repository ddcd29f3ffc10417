#include "runtime/dispatch/fallback_cause.h"

namespace ferrule {
namespace {

std::string dtype_names(DTypeSet dtypes) {
  std::string names;
  for (size_t index = 0; index < kDTypes.size(); ++index) {
    if ((dtypes & set_of(static_cast<DType>(index))) == 0) continue;
    if (!names.empty()) names += " and ";
    names += kDTypes[index].name;
  }
  return names;
}

// Continues a sentence whose subject is the device.
std::string describe_miss(const KernelMiss& miss, const char* op) {
  const std::string kernel = std::string("kernel for ") + op + " in " + dtype_names(miss.dtypes);
  switch (miss.reason) {
    case KernelMiss::Reason::kNoKernel: return "has no " + kernel;
    case KernelMiss::Reason::kDisabled:
      return "has a " + kernel + ", but disable_kernels or FERRULE_DISABLE_KERNELS disables it";
    case KernelMiss::Reason::kNewerAttribute:
      return "has a " + kernel + ", but the call sets an attribute that is newer than the kernel";
    case KernelMiss::Reason::kLayout:
      return "has a " + kernel + ", but it takes only contiguous, aligned arrays";
    default: return "has a " + kernel + ", but its `supports` function declines this call";
  }
}

}  // namespace

std::string FallbackCause::describe(const std::string& device) const {
  std::string sentence = device + ' ' + describe_miss(miss, "it");
  if (!in_decomposition) return sentence;
  const char* part = in_decomposition->op->name;
  return sentence + " (its decomposition needs " + part + ", and the device " +
         describe_miss(*in_decomposition, part) + ')';
}

}  // namespace ferrule

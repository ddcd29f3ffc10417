// Why a call has to fall back, for errors, warnings and `explain`.
#pragma once

#include <optional>
#include <string>

#include "runtime/base/dtype.h"
#include "runtime/base/op.h"

namespace ferrule {

// Why none of a device's kernels takes a call.
struct KernelMiss {
  // In the order of dispatch's checks. Among several kernels, the one that got farthest counts.
  enum class Reason : uint8_t { kNoKernel, kDisabled, kNewerAttribute, kLayout, kDeclined };

  const Op* op;
  DTypeSet dtypes;
  Reason reason;
};

struct FallbackCause {
  // Such as "npu:0 has no kernel for it in float64", where "it" is the op.
  std::string describe(const std::string& device) const;

  KernelMiss miss;
  std::optional<KernelMiss> in_decomposition;  // What stops the op's decomposition, if it has one.
};

}  // namespace ferrule

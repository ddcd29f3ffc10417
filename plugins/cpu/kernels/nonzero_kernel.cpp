#include <ferrule/kernels/nonzero_kernel.h>

#include <algorithm>
#include <cstdint>

#include "funcs/base/dtypes.h"
#include "funcs/base/memory.h"
#include "funcs/base/tensor.h"

namespace ferrule::cpu {

extern "C" FrCode fr_nonzero_kernel(const FrCall* call, FrError* error) {
  return catch_errors(error, [&] {
    const auto* mask = data<uint8_t>(*call->inputs[0]);
    const int64_t length = call->inputs[0]->shape[0];
    const int64_t count = length - std::count(mask, mask + length, uint8_t{0});
    auto* out = data<int64_t>(allocate_output(*call, 0, &count));
    // Branch-free: every index is written, and the cursor advances only past those to keep.
    for (int64_t i = 0, found = 0; i < length && found < count; ++i) {
      out[found] = i;
      found += mask[i] != 0 ? 1 : 0;
    }
  });
}

FR_REGISTER_KERNELS(nonzero, registry) { FR_ADD_KERNEL(registry, nonzero, Bools::dtypes(), 0); }

}  // namespace ferrule::cpu

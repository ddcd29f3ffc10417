// Scaled dot-product attention, for the ops attention and sdpa.
#pragma once

#include <ferrule/kernels/sdpa_kernel.h>

#include <cstdint>

namespace ferrule::cpu {

// Runs a call with sdpa's inputs, in any strides, on a real T. Each matrix of k and v serves
// `group_heads` consecutive matrices of q. If that is 1 and there are no lengths, any rank will do.
template <class T>
void run_attention(const FrCall& call, const FrSdpaAttrs& attrs, int64_t group_heads);

}  // namespace ferrule::cpu

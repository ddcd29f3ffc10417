// Scaled dot-product attention, tiled over queries so that only one block's scores are stored.
#pragma once

#include <ferrule/extension.h>

namespace ferrule::cpu {

// Runs an attention call on a real T. The inputs may have any strides.
template <class T>
void run_attention(const FrCall& call);

}  // namespace ferrule::cpu

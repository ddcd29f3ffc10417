// Attention, a block of queries at a time, so that only that block's scores are ever stored.
#pragma once

#include <ferrule/extension.h>

namespace ferrule::cpu {

// Runs an attention call on a real T. The inputs may have any strides.
template <class T>
void attend(const FrCall& call);

}  // namespace ferrule::cpu

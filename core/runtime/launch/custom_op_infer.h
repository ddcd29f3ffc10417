// Shape inference for the ops that a plugin defines.
#pragma once

#include "runtime/tensor/op_call.h"

namespace ferrule {

// The InferFn of every custom op. It calls the op's FrCustomOp.shape_rule.
void infer_custom_op(InferContext& context);

}  // namespace ferrule

/* The simulator's own ops, which FrPlugin.get_extension offers. */
#ifndef NPU_CUSTOM_OPS_H
#define NPU_CUSTOM_OPS_H

#include <ferrule/custom_ops.h>

extern const FrCustomOps npu_custom_ops;

#endif

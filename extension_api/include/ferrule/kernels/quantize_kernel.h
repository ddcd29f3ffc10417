/* Linear quantization, for a real float T. Q is int8, uint8, int16 or uint16, and a kernel declares
 * both T and Q. float16 and bfloat16 are computed in float32.
 *
 * Both ops are elementwise, so all their tensors have one shape. The strides of scale and
 * zero_point tell the granularity: all are 0 for one pair for the whole tensor, and all but one for
 * a pair for each channel. Blocks arrive as an axis of their own, along which the strides are 0. */
#ifndef FERRULE_KERNELS_QUANTIZE_KERNEL_H
#define FERRULE_KERNELS_QUANTIZE_KERNEL_H

#include <ferrule/extension.h>

/* (x: T, scale: T, zero_point: Q) -> (out: Q). round(x / scale) + zero_point, clamped to the range
 * of Q. The quotient is first rounded to the type that it is computed in, and ties go to even. NaN
 * gives the lowest value. */
FR_OP(quantize, FR_NO_ATTRS);

/* (x: Q, scale: T, zero_point: Q) -> (out: T). (x - zero_point) * scale, where the difference is
 * exact and is then rounded to the type that it is computed in. Here Q may also be int32. */
FR_OP(dequantize, FR_NO_ATTRS);

#endif /* FERRULE_KERNELS_QUANTIZE_KERNEL_H */

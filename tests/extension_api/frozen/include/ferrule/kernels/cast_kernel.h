/* Converting between dtypes. */
#ifndef FERRULE_KERNELS_CAST_KERNEL_H
#define FERRULE_KERNELS_CAST_KERNEL_H

#include <ferrule/extension.h>

/* (x: T) -> (out: U), of one shape. T and U differ, and the kernel's dtypes include both.
 *   To bool      x != 0, so NaN is true.
 *   To a float   Rounds to nearest, ties to even. Too large a value becomes infinity.
 *   To an int    An integer wraps. A float is truncated, and NaN or a value out of range gives
 *                some integer, without trapping.
 * A complex T goes only to a complex U or to bool. */
FR_PRIMITIVE(cast, FR_NO_ATTRS);

#endif /* FERRULE_KERNELS_CAST_KERNEL_H */

/* Macros that define an elementwise kernel in a line or two. */
#ifndef NPU_ELEMENTWISE_H
#define NPU_ELEMENTWISE_H

#include "funcs/dtypes.h"
#include "funcs/launch.h"

/* Defines the row function `name`, which computes `expression` of x. */
#define UNARY_ROW(name, In, Out, expression)    \
  static void name(const Row* row, void* job) { \
    (void)job;                                  \
    for (int64_t i = 0; i < row->length; ++i) { \
      const In x = AT(In, row, 1, i);           \
      AT(Out, row, 0, i) = (Out)(expression);   \
    }                                           \
  }

/* Defines the row function `name`, which computes `expression` of a and b. */
#define BINARY_ROW(name, In, Out, expression)   \
  static void name(const Row* row, void* job) { \
    (void)job;                                  \
    for (int64_t i = 0; i < row->length; ++i) { \
      const In a = AT(In, row, 1, i);           \
      const In b = AT(In, row, 2, i);           \
      AT(Out, row, 0, i) = (Out)(expression);   \
    }                                           \
  }

/* Defines the kernel of `op` from its row functions. Pass NULL for an unsupported dtype. */
#define ELEMENTWISE_KERNEL(op, for_f32, for_i64, for_b8)                            \
  FrCode fr_##op##_kernel(const FrCall* call, FrError* error) {                     \
    const RowFunction rows[] = {for_f32, for_i64, for_b8};                          \
    return npu_launch_rows(call, rows[dtype_index(call->inputs[0]->dtype)], error); \
  }

/* Defines the kernel of `op`, which is a float32 function of one argument. */
#define FLOAT_FUNCTION_KERNEL(op, function)  \
  UNARY_ROW(op##_f32, f32, f32, function(x)) \
  ELEMENTWISE_KERNEL(op, op##_f32, NULL, NULL)

#endif

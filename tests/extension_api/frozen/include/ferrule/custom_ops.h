/* The custom ops extension: ops that a plugin defines for its own devices.
 *
 * A plugin offers it by returning an FrCustomOps table from FrPlugin.get_extension. Users then find
 * the op "com.acme.blur" in ferrule.custom_ops(device), and an ONNX node calls it with the domain
 * "com.acme" and the type "blur". An op's outputs depend on its inputs and attributes alone, so the
 * compiler may fold, merge or drop calls. It has no decomposition and no fallback.
 *
 * The table, and all that it points to, lives as long as the process.
 */
#ifndef FERRULE_CUSTOM_OPS_H
#define FERRULE_CUSTOM_OPS_H

#include <ferrule/extension.h>

#define FR_CUSTOM_OPS_EXTENSION "ferrule.custom_ops"
#define FR_CUSTOM_OPS_VERSION 1

#ifdef __cplusplus
extern "C" {
#endif

/* One field of the op's attribute struct, which callers set by name. As in kernels/, that struct
 * starts with `uint32_t struct_size`, and has at most FR_MAX_ATTRS_SIZE bytes. A runtime that is
 * older than the plugin leaves out an op with an attribute whose dtype it does not take. */
typedef struct FrAttribute {
  uint32_t struct_size;
  FrDType dtype; /* FR_INT64 or FR_FLOAT64. */
  const char* name;
  uint32_t offset; /* offsetof the field. */
  uint32_t length; /* 0 for one value. Else it is an array: the caller's entries, then zeros. */
} FrAttribute;
#define FR_ATTRIBUTE_SIZE FR_SIZE_THROUGH(FrAttribute, length)

/* The dtype and shape of one output. Owned by the runtime, which starts it as a copy of the first
 * input's. */
typedef struct FrOutputType {
  uint32_t struct_size;
  FrDType dtype;
  int64_t shape[FR_MAX_RANK];
  int32_t rank;
} FrOutputType;
#define FR_OUTPUT_TYPE_SIZE FR_SIZE_THROUGH(FrOutputType, rank)

/* Checks the arguments, and sets the types of the call->output_count outputs. It may look only at
 * the attributes and at the inputs' dtypes and shapes, which may be empty; call->outputs is null.
 * For a user's mistake, return FR_INVALID_ARGUMENT and say what was expected. The kernel never sees
 * an empty tensor: a call with one is refused, unless all its outputs are empty. */
typedef FrCode (*FrShapeRuleFn)(const FrCall* call, FrOutputType* const* outputs, FrError* error);

typedef struct FrCustomOp {
  uint32_t struct_size;
  const char* name; /* A domain, a dot and a name, of letters, digits, dots and underscores. */
  const char* doc;  /* Optional. It is the op's docstring in Python. */

  int32_t input_count;  /* From 1 to 32. None is absent, promoted or broadcast. */
  int32_t output_count; /* From 1 to 32. */

  uint32_t attrs_size;                  /* 0 if it has no attributes. */
  const FrAttribute* const* attributes; /* Optional. Each attribute, then null. */
  const void* default_attrs;            /* Optional. What the caller leaves out; else zeros. */

  FrShapeRuleFn shape_rule;

  /* The kernel, as in FrKernel. `dtypes` are those that the first input may have. */
  const FrDType* dtypes;
  FrKernelFn launch;
  uint32_t flags;
} FrCustomOp;
#define FR_CUSTOM_OP_SIZE FR_SIZE_THROUGH(FrCustomOp, flags)

typedef struct FrCustomOps {
  uint32_t struct_size;
  const FrCustomOp* const* ops; /* Each op, then null. */
} FrCustomOps;
#define FR_CUSTOM_OPS_SIZE FR_SIZE_THROUGH(FrCustomOps, ops)

#ifdef __cplusplus
}
#endif

#endif /* FERRULE_CUSTOM_OPS_H */

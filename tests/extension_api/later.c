/* Makes the frozen plugin into one for a later ABI, whose header test_freeze.py makes up. There
 * each struct ends in a field named `later`, and there is one more op, dtype and flag.
 * All of that is set here, and the runtime knows none of it. */
#include <ferrule/kernels/arithmetic_kernel.h>
#include <ferrule/kernels/creation_kernel.h>
#include <ferrule/later.h>
#include <string.h>

#include "frozen.h"

#define SET (-1)

FrCode frozen_init(const FrRuntime* runtime, const FrPlugin** plugin, FrError* error);

static FrPlugin table;
static const FrPlugin* frozen;

FrCode fr_teleport_kernel(const FrCall* call, FrError* error) {
  (void)call;
  return fr_fail(error, FR_FAILED, "an older runtime cannot ask for this");
}

/* It can tell that the runtime's structs are shorter, and an attribute that is newer reads as 0. */
static FrCode later_fill(const FrCall* call, FrError* error) {
  const FrFillAttrs* attrs = call->attrs;
  if (call->struct_size >= FR_CALL_SIZE || call->outputs[0]->struct_size >= FR_TENSOR_SIZE ||
      ferrule->struct_size >= FR_RUNTIME_SIZE || error->struct_size >= FR_ERROR_SIZE ||
      attrs->struct_size >= FR_FILL_ATTRS_SIZE || attrs->later != 0) {
    return fr_fail(error, FR_FAILED, "the runtime claims to know a later field");
  }
  note("later_fill");
  return fr_fill_kernel(call, error);
}

static void register_later_kernels(FrRegistry* registry) {
  static const FrDType dtypes[] = {FR_LATER_DTYPE, FR_FLOAT32, 0};
  const FrKernel fill = {.struct_size = FR_KERNEL_SIZE,
                         .attrs_size = FR_FILL_ATTRS_SIZE,
                         .op = "fill",
                         .dtypes = dtypes,
                         .launch = later_fill,
                         .flags = FR_LATER_FLAG,
                         .later = SET};
  registry->add(registry, &fill);
  FR_ADD_KERNEL(registry, teleport, dtypes, 0);
  frozen->register_kernels(registry);
}

/* The frozen op, and one whose attribute has the later dtype. */
static const FrCustomOps* later_custom_ops(void) {
  static FrAttribute attribute;
  static FrCustomOp known, unknown;
  static const FrAttribute* const attributes[] = {&attribute, NULL};
  static const FrCustomOp* const ops[] = {&unknown, &known, NULL};
  static const FrCustomOps list = {.struct_size = FR_CUSTOM_OPS_SIZE, .ops = ops, .later = SET};
  known = *custom_ops.ops[0];
  known.later = SET;
  attribute = *known.attributes[0];
  attribute.dtype = FR_LATER_DTYPE;
  unknown = known;
  unknown.name = "frozen.later";
  unknown.attributes = attributes;
  return &list;
}

static const void* get_later_extension(const char* name, uint32_t version) {
#define LENGTHEN(Table, extension)                                \
  if (strcmp(name, extension) == 0) {                             \
    static Table longer;                                          \
    longer = *(const Table*)frozen->get_extension(name, version); \
    longer.later = SET;                                           \
    return &longer;                                               \
  }
  LENGTHEN(FrStreams, FR_STREAMS_EXTENSION)
  LENGTHEN(FrInterop, FR_INTEROP_EXTENSION)
  LENGTHEN(FrEngine, FR_ENGINE_EXTENSION)
  LENGTHEN(FrCapture, FR_CAPTURE_EXTENSION)
  return strcmp(name, FR_CUSTOM_OPS_EXTENSION) == 0 ? later_custom_ops() : NULL;
}

FrCode ferrule_plugin_init(const FrRuntime* runtime, const FrPlugin** plugin, FrError* error) {
  const FrCode code = frozen_init(runtime, &frozen, error);
  if (code != FR_OK) return code;
  table = *frozen;
  table.oldest_abi_minor = OLDEST_ABI_MINOR;
  table.flags |= FR_LATER_FLAG;
  table.register_kernels = register_later_kernels;
  table.get_extension = get_later_extension;
  table.later = SET;
  *plugin = &table;
  return FR_OK;
}

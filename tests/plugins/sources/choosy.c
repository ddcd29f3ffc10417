/* The NPU simulator, whose `copy` and `fill` have a `supports` function. The option `takes`, set
 * before any call, says what they take:
 *   all    every call
 *   none   no call
 *   some   no copy with a negative stride or of 13 elements, and no fill with a value above 100
 * Either fails if it is launched with a call that it declines. The option `uploads` fails with
 * their count so far as its message. */
#include <ferrule/kernels/copy_kernel.h>
#include <ferrule/kernels/creation_kernel.h>
#include <ferrule/streams.h>
#include <stdio.h>
#include <string.h>

FrCode npu_plugin_init(const FrRuntime* runtime, const FrPlugin** plugin, FrError* error);

static const FrPlugin* npu;
static FrRegistry* runtimes_registry;
static enum { ALL, NONE, SOME } takes;
static int uploads;

static int is_reversed(const FrTensor* tensor) {
  for (int32_t axis = 0; axis < tensor->rank; ++axis) {
    if (tensor->strides[axis] < 0) return 1;
  }
  return 0;
}

static int32_t supports_copy(const FrCall* call) {
  if (takes != SOME) return takes == ALL;
  return !is_reversed(call->inputs[0]) && !is_reversed(call->outputs[0]) &&
         fr_tensor_count(call->outputs[0]) != 13;
}

static int32_t supports_fill(const FrCall* call) {
  const FrFillAttrs* value = call->attrs;
  return takes != SOME ? takes == ALL : value->integer <= 100 && value->real <= 100;
}

static FrCode copy(const FrCall* call, FrError* error) {
  return supports_copy(call) ? fr_copy_kernel(call, error) : fr_fail(error, FR_FAILED, "declined");
}

static FrCode fill(const FrCall* call, FrError* error) {
  return supports_fill(call) ? fr_fill_kernel(call, error) : fr_fail(error, FR_FAILED, "declined");
}

static void add_kernel(FrRegistry* registry, const FrKernel* given) {
  (void)registry;
  FrKernel kernel = *given;
  if (strcmp(kernel.op, "copy") == 0) kernel.launch = copy, kernel.supports = supports_copy;
  if (strcmp(kernel.op, "fill") == 0) kernel.launch = fill, kernel.supports = supports_fill;
  runtimes_registry->add(runtimes_registry, &kernel);
}

static void register_kernels(FrRegistry* registry) {
  FrRegistry proxy = {FR_REGISTRY_SIZE, add_kernel};
  runtimes_registry = registry;
  npu->register_kernels(&proxy);
}

static FrCode copy_to_device(FrDevice* device, FrStream* stream, FrBuffer buffer, int64_t offset,
                             const void* source, int64_t size, FrError* error) {
  ++uploads;
  return npu->copy_to_device(device, stream, buffer, offset, source, size, error);
}

static FrCode set_option(const char* name, const char* value, FrError* error) {
  if (strcmp(name, "uploads") == 0) {
    char count[16];
    snprintf(count, sizeof count, "%d", uploads);
    return fr_fail(error, FR_FAILED, count);
  }
  if (strcmp(name, "takes") != 0) return npu->set_option(name, value, error);
  takes = strcmp(value, "all") == 0 ? ALL : strcmp(value, "none") == 0 ? NONE : SOME;
  return FR_OK;
}

/* It has no engine, which would take copies and fills from the kernels. */
static const void* get_extension(const char* name, uint32_t version) {
  return strcmp(name, FR_STREAMS_EXTENSION) == 0 ? npu->get_extension(name, version) : NULL;
}

FrCode ferrule_plugin_init(const FrRuntime* runtime, const FrPlugin** plugin, FrError* error) {
  static FrPlugin table;
  const FrCode code = npu_plugin_init(runtime, &npu, error);
  table = *npu;
  table.copy_to_device = copy_to_device;
  table.register_kernels = register_kernels;
  table.set_option = set_option;
  table.get_extension = get_extension;
  *plugin = &table;
  return code;
}

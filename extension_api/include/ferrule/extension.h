/* The Ferrule plugin interface: all that a device needs to hold arrays and register kernels.
 *
 * A plugin is a shared library that exports ferrule_plugin_init and links nothing of Ferrule's or
 * Python's. Level 0 is the six required functions of FrPlugin; every op then runs through the CPU.
 * Level 1 adds a kernel for each FR_PRIMITIVE in kernels/, and whole networks stay on the device.
 *
 * A plugin is started in this order: ferrule_plugin_init, get_extension, register_kernels,
 * set_option for each option from its Python hook, count_devices, and open_device.
 *
 * These rules hold throughout, unless a comment says otherwise:
 *   Growth     A struct starts with its size, given by the *_SIZE macro below it, and grows only at
 *              its end. A field that the writer did not know reads as zero: the old behaviour.
 *              Flags only ever permit, so a reader ignores those that it does not know.
 *   Lifetime   Arguments are borrowed until the call returns. Whoever allocates frees, and a call
 *              that fails transfers nothing. Strings are UTF-8 and end in NUL.
 *   Threads    Any thread may make any call, and calls may overlap. There is no current device.
 *              A function that the runtime offers may call the plugin before it returns, to
 *              allocate, copy or order work, so hold no lock across it that those calls take.
 *   Failure    A function that fails returns a code and fills in its FrError. No exception,
 *              longjmp or exit crosses the boundary.
 */
#ifndef FERRULE_EXTENSION_H
#define FERRULE_EXTENSION_H

#include <stddef.h>
#include <stdint.h>

/* The ABI that this header describes. The minor version rises with each addition. */
#define FR_ABI_MAJOR 1
#define FR_ABI_MINOR 1

#ifdef __cplusplus
#define FR_EXTERN_C extern "C"
#else
#define FR_EXTERN_C extern
#endif

#ifdef _WIN32
#define FR_EXPORT FR_EXTERN_C __declspec(dllexport)
#define FR_HIDDEN FR_EXTERN_C
#else
#define FR_EXPORT FR_EXTERN_C __attribute__((visibility("default")))
#define FR_HIDDEN FR_EXTERN_C __attribute__((visibility("hidden")))
#endif

/* The size of a struct up to the end of a field. Unlike sizeof it leaves out trailing padding,
 * which a later field may come to occupy. */
#define FR_SIZE_THROUGH(type, field) ((uint32_t)(offsetof(type, field) + sizeof(((type*)0)->field)))

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors --------------------------------------------------------------------------------- */

typedef int32_t FrCode;

#define FR_OK 0
#define FR_PENDING 1            /* Not finished yet. Only for calls that poll. */
#define FR_UNSUPPORTED 2        /* Valid, but this plugin or machine cannot do it. */
#define FR_INVALID_ARGUMENT 3   /* The caller's mistake. */
#define FR_OUT_OF_MEMORY 4      /* The runtime frees what it can and may try again. */
#define FR_DEVICE_LOST 5        /* The runtime stops using this device, and closes it at exit. */
#define FR_INDEX_OUT_OF_RANGE 6 /* An indexing kernel met an index outside its axis. */
#define FR_FAILED 7             /* Any other failure. The device is still usable. */

/* Owned by the caller, who sets struct_size. It is never null. */
typedef struct FrError {
  uint32_t struct_size;
  char message[508]; /* Shown to the user, after the names of the op and the device. */
} FrError;
#define FR_ERROR_SIZE FR_SIZE_THROUGH(FrError, message)

/* For `return fr_fail(error, FR_OUT_OF_MEMORY, "the card is full");`. */
static inline FrCode fr_fail(FrError* error, FrCode code, const char* message) {
  size_t length = 0;
  for (; message[length] != '\0' && length + 1 < sizeof error->message; ++length) {
    error->message[length] = message[length];
  }
  error->message[length] = '\0';
  return code;
}

/* ---- Tensors -------------------------------------------------------------------------------- */

/* DLPack's type code in the second byte, and its bits per element in the first. */
typedef uint32_t FrDType;

#define FR_INT8 0x008U
#define FR_INT16 0x010U
#define FR_INT32 0x020U
#define FR_INT64 0x040U
#define FR_UINT8 0x108U
#define FR_UINT16 0x110U
#define FR_UINT32 0x120U
#define FR_UINT64 0x140U
#define FR_FLOAT16 0x210U
#define FR_FLOAT32 0x220U
#define FR_FLOAT64 0x240U
#define FR_BFLOAT16 0x410U
#define FR_COMPLEX64 0x540U /* A real part, then an imaginary part. */
#define FR_COMPLEX128 0x580U
#define FR_BOOL 0x608U /* One byte, 0 or 1. */

/* The bytes that one element takes. */
static inline int64_t fr_dtype_size(FrDType dtype) { return (int64_t)(dtype & 0xFFU) / 8; }

/* Each plugin defines these two as it likes; the runtime only passes the pointers back. */
typedef struct FrDevice FrDevice;
typedef struct FrStream FrStream;

/* A plugin's own name for one allocation: an address, an index, anything. The runtime does no
 * arithmetic on it, and says where it means with a separate byte offset. */
typedef uint64_t FrBuffer;

#define FR_MAX_RANK 32

/* A strided view. Element (i, j, ...) lies `i * strides[0] + j * strides[1] + ...` elements after
 * the one at `offset`. The runtime has checked that every element is inside the buffer. The stride
 * of an axis of length 1 may be anything, even in a tensor without gaps. */
typedef struct FrTensor {
  uint32_t struct_size;
  FrDType dtype;
  FrBuffer buffer;
  int64_t offset;         /* In bytes. */
  const int64_t* shape;   /* `rank` lengths. */
  const int64_t* strides; /* `rank` steps, in elements. They may be negative, or 0 in an input. */
  int32_t rank;           /* From 0, which is one element, to FR_MAX_RANK. */
} FrTensor;
#define FR_TENSOR_SIZE FR_SIZE_THROUGH(FrTensor, rank)

/* The number of elements. */
static inline int64_t fr_tensor_count(const FrTensor* tensor) {
  int64_t count = 1;
  for (int32_t axis = 0; axis < tensor->rank; ++axis) count *= tensor->shape[axis];
  return count;
}

/* ---- Kernels -------------------------------------------------------------------------------- */

/* One launch of one op, whose header in kernels/ names its inputs, outputs and attributes.
 *
 * The runtime has checked the arguments, promoted and broadcast the inputs, and allocated the
 * outputs. No tensor is empty. The buffers stay alive until the work is done, but this struct, its
 * tensors and its attributes only until the kernel returns: a kernel that queues work copies them.
 * It may also pass a copy, with other tensors and attributes, to another kernel of its plugin. */
typedef struct FrCall {
  uint32_t struct_size;
  int32_t input_count;
  int32_t output_count;
  FrDevice* device;
  FrStream* stream;               /* Null without streams: finish before returning. */
  const FrTensor* const* inputs;  /* Null for an optional input that is absent. */
  const FrTensor* const* outputs; /* Null for an output whose shape depends on the data. */
  const void* attrs;              /* The op's struct, then zeros up to FR_MAX_ATTRS_SIZE. */
  uint64_t id;                    /* Names this launch to FrRuntime.report_failure. */
  void* context;                  /* The runtime's. A copy of the call keeps it. */
} FrCall;
#define FR_CALL_SIZE FR_SIZE_THROUGH(FrCall, context)

#define FR_MAX_ATTRS_SIZE 256

/* Runs the op, or queues it on call->stream. It cannot decline: an error goes to the user. A kernel
 * that returns an error has left its inputs as they were, in place too. */
typedef FrCode (*FrKernelFn)(const FrCall* call, FrError* error);

/* Nonzero if the kernel takes this call. It may look only at the device, shapes, strides, dtypes
 * and attributes, and must always give the same answer for the same ones: the runtime keeps answers
 * in its plans. Tensors appear as they are before any copy that the kernel's flags call for. */
typedef int32_t (*FrSupportsFn)(const FrCall* call);

/* What a kernel accepts. The runtime provides the rest through temporary copies, so a kernel with
 * no flags sees only row-major tensors without gaps, and no output overlaps an input. */
#define FR_STRIDED_INPUTS 0x1U
#define FR_STRIDED_OUTPUTS 0x2U
#define FR_IN_PLACE 0x4U /* An output may be exactly an input: same buffer, offset and layout. */
#define FR_ANY_LAYOUT (FR_STRIDED_INPUTS | FR_STRIDED_OUTPUTS | FR_IN_PLACE)

typedef struct FrKernel {
  uint32_t struct_size;
  uint32_t attrs_size; /* As the plugin was built. Calls that set a later field go elsewhere. */
  const char* op;
  const FrDType* dtypes; /* Each T that the kernel takes (see the op's header), then 0. */
  FrKernelFn launch;
  FrSupportsFn supports; /* Optional. */
  uint32_t flags;
} FrKernel;
#define FR_KERNEL_SIZE FR_SIZE_THROUGH(FrKernel, flags)

/* Valid until the call that it is passed to returns, on that call's thread. */
typedef struct FrRegistry {
  uint32_t struct_size;
  /* Copies the declaration. Of several kernels for one op, the first that fits is chosen. An op or
   * dtype that the runtime does not know is skipped if the plugin's abi_minor is above the
   * runtime's. Otherwise that, like any other mistake here, refuses the plugin. */
  void (*add)(struct FrRegistry* registry, const FrKernel* kernel);
} FrRegistry;
#define FR_REGISTRY_SIZE FR_SIZE_THROUGH(FrRegistry, add)

/* How the headers in kernels/ declare an op: FR_OP(sum, ...) declares fr_sum_kernel, which each
 * plugin may define. A primitive is an op that level 1 asks for, in float32, int64 and bool as far
 * as the op takes them. The set of primitives never grows. */
#define FR_OP(op, attrs_size)                                            \
  FR_HIDDEN FrCode fr_##op##_kernel(const FrCall* call, FrError* error); \
  enum { FR_ATTRS_SIZE_OF_##op = (attrs_size) }
#define FR_PRIMITIVE(op, attrs_size) \
  FR_OP(op, attrs_size);             \
  enum { FR_IS_PRIMITIVE_##op = 1 }
#define FR_NO_ATTRS 0

/* How a plugin registers kernels. Each source file NAME_kernel.c ends like this:
 *
 *   FR_REGISTER_KERNELS(NAME, registry) {
 *     static const FrDType dtypes[] = {FR_FLOAT32, FR_INT64, 0};
 *     FR_ADD_KERNEL(registry, sum, dtypes, FR_STRIDED_INPUTS);
 *   }
 *
 * ferrule_register_kernels() in CMake finds the files and generates fr_register_kernels, which
 * calls each such block and belongs in FrPlugin.register_kernels. */
#define FR_REGISTER_KERNELS(file, registry) \
  FR_HIDDEN void fr_register_##file##_kernels(FrRegistry*(registry))
#define FR_ADD_KERNEL(registry, op, dtypes, flags) \
  FR_ADD_KERNEL_IF(registry, op, dtypes, flags, NULL)
#define FR_ADD_KERNEL_IF(registry, op, dtypes, flags, supports) \
  fr_registry_add(registry, #op, FR_ATTRS_SIZE_OF_##op, dtypes, flags, fr_##op##_kernel, supports)

FR_HIDDEN void fr_register_kernels(FrRegistry* registry);

static inline void fr_registry_add(FrRegistry* registry, const char* op, uint32_t attrs_size,
                                   const FrDType* dtypes, uint32_t flags, FrKernelFn launch,
                                   FrSupportsFn supports) {
  const FrKernel kernel = {FR_KERNEL_SIZE, attrs_size, op, dtypes, launch, supports, flags};
  registry->add(registry, &kernel);
}

/* ---- What the runtime offers ---------------------------------------------------------------- */

/* Lives as long as the process. On an older runtime this struct, like each that the runtime
 * writes, may be shorter than declared here. Before you read a later field, or copy the whole
 * struct, check struct_size; or else set FrPlugin.oldest_abi_minor. */
typedef struct FrRuntime {
  uint32_t struct_size;
  uint32_t abi_major;
  uint32_t abi_minor;

  /* Device memory for this launch alone, which the runtime takes back once the work is done.
   * Earlier work may still use it, so touch it only in order on call->stream. Call this from inside
   * the kernel, on the kernel's thread, before it writes to an output. If it fails, return its
   * code: after FR_OUT_OF_MEMORY the runtime frees what it can, and may launch once more. */
  FrCode (*allocate_scratch)(const FrCall* call, int64_t size, FrBuffer* buffer, FrError* error);

  /* Allocates output `index`, whose shape depends on the data, row-major and with the rank that the
   * op's header gives. `*tensor` may be empty, and is valid until the kernel returns. Call it as
   * allocate_scratch. To learn the shape, the kernel may queue work and wait for its stream. */
  FrCode (*allocate_output)(const FrCall* call, int32_t index, const int64_t* shape,
                            const FrTensor** tensor, FrError* error);

  /* Says that a queued launch failed. Call it from any thread, but before an event recorded after
   * that launch is seen as complete. The user gets the error at the next wait, and from every read
   * of what the launch wrote or of anything computed from that. Other work is not affected, unless
   * the code is FR_DEVICE_LOST. Without streams it has no effect: return the code instead. */
  void (*report_failure)(uint64_t call_id, FrCode code, const char* message);

  /* Since ABI 1.1. Nonzero if the user has pressed Ctrl-C and this call may stop. It is cheap, so
   * an engine without streams can ask between the steps of FrEngine.run, on that call's thread and
   * holding no lock. After a nonzero answer, return FR_FAILED: the runtime discards the outputs,
   * and may run the program again. For a kernel, and with streams, the answer is 0. */
  int32_t (*is_interrupted)(const FrCall* call);
} FrRuntime;
#define FR_RUNTIME_SIZE FR_SIZE_THROUGH(FrRuntime, is_interrupted)

/* ---- What a plugin offers ------------------------------------------------------------------- */

/* Each FrBuffer is the address of its memory in this process, so fallback copies nothing. */
#define FR_HOST_ADDRESSABLE 0x1U
/* Open devices keep working in a forked child. Otherwise using them there is an error. */
#define FR_FORK_SAFE 0x2U
/* This is the CPU, where other devices fall back. Only the plugin named cpu may say so. */
#define FR_HOST 0x4U

/* The table, and all that it points to, lives as long as the process: no plugin is unloaded. */
typedef struct FrPlugin {
  uint32_t struct_size;
  uint32_t abi_major;        /* FR_ABI_MAJOR. */
  uint32_t abi_minor;        /* FR_ABI_MINOR. */
  uint32_t oldest_abi_minor; /* An older runtime refuses the plugin. 0 accepts every one. */
  uint32_t flags;
  FrDType default_float;   /* The dtype that Python floats take. 0 means FR_FLOAT32. */
  const char* description; /* One line, shown wherever devices are listed. Optional. */

  /* -- Required. -- */

  /* Not called again once it has succeeded. With no hardware, give 0, or fail with a message that
   * says what is missing. */
  FrCode (*count_devices)(int32_t* count, FrError* error);

  /* Called when a device is first used, and not again once it has succeeded. `*device` is the
   * plugin's own, and may be null. */
  FrCode (*open_device)(int32_t index, FrDevice** device, FrError* error);

  /* `size` is positive. The memory may hold anything, and must be aligned for every dtype and to
   * `alignment`. The runtime caches blocks, so these two may be slow. It deallocates a buffer only
   * when no queued work uses it, and none after the device is lost. */
  FrCode (*allocate)(FrDevice* device, int64_t size, FrBuffer* buffer, FrError* error);
  void (*deallocate)(FrDevice* device, FrBuffer buffer);

  /* Copy `size` bytes, at least one, at any offset and host address. Without streams, `stream` is
   * null: finish before returning. Otherwise the copy may be queued, and the runtime keeps the host
   * memory alive, and leaves it alone, until the copy is done. */
  FrCode (*copy_to_device)(FrDevice* device, FrStream* stream, FrBuffer buffer, int64_t offset,
                           const void* source, int64_t size, FrError* error);
  FrCode (*copy_to_host)(FrDevice* device, FrStream* stream, FrBuffer buffer, int64_t offset,
                         void* target, int64_t size, FrError* error);

  /* -- Optional: leave null or 0 what you do not need. -- */

  /* Called once, before options are set and devices are counted. Usually fr_register_kernels. */
  void (*register_kernels)(FrRegistry* registry);

  /* The table of the extension with this name and version, such as the one in streams.h, or null.
   * Each extension's header gives the name and the version. Compare both: a later runtime asks for
   * others too. The answer holds for all the plugin's devices. */
  const void* (*get_extension)(const char* name, uint32_t version);

  /* Applies one of the plugin's own options, from its Python hook or, at any time, from
   * ferrule.configure. Booleans arrive as "true" and "false". Refuse a name or a value that you do
   * not know with FR_INVALID_ARGUMENT. */
  FrCode (*set_option)(const char* name, const char* value, FrError* error);

  /* Releases the device, and all its buffers, events and programs that remain. Its streams have
   * been destroyed, and no other call for it is running or follows. Called at exit, for a lost
   * device too. It is skipped if the runtime cannot learn that the queued work has finished, and in
   * a forked child unless the plugin declares FR_FORK_SAFE. */
  void (*close_device)(FrDevice* device);

  /* The device's memory in bytes, or 0 if that is unknown. The runtime sizes its cache by it. */
  FrCode (*total_memory)(FrDevice* device, int64_t* size, FrError* error);

  /* A tensor that a kernel wants without strides also has an offset that is a multiple of this. */
  int64_t alignment;

  /* Since ABI 1.1. Frees what the plugin and its libraries keep only for speed, such as compiled
   * kernels and workspaces. Called by ferrule.empty_cache, and before the runtime reports that
   * memory is out. Work may be queued or running meanwhile, and programs and recordings stay valid,
   * so keep whatever those still use. It may be called from inside a function of FrRuntime. */
  void (*empty_cache)(FrDevice* device);
} FrPlugin;
#define FR_PLUGIN_SIZE FR_SIZE_THROUGH(FrPlugin, empty_cache)

/* The one symbol that a plugin exports. Called once, when its device type is first asked for. Keep
 * `runtime` if the kernels need it, and point `*plugin` at the table, which the runtime copies. */
FR_EXPORT FrCode ferrule_plugin_init(const FrRuntime* runtime, const FrPlugin** plugin,
                                     FrError* error);

#ifdef __cplusplus
}
#endif

#endif /* FERRULE_EXTENSION_H */

/* The interop extension: share device memory with other libraries through DLPack, without a copy.
 *
 * A plugin offers it by returning an FrInterop table from FrPlugin.get_extension. Without it no
 * handle ever leaves the runtime, and arrays are exchanged as host memory: shared if the plugin
 * declares FR_HOST_ADDRESSABLE, and otherwise copied.
 *
 * A native pointer is an address as the device's other libraries know it, such as a CUdeviceptr.
 * The runtime adds byte offsets to it, and never reads through it. A native stream is the integer
 * that Python's __dlpack__(stream=...) takes for the device type, such as a CUstream.
 */
#ifndef FERRULE_INTEROP_H
#define FERRULE_INTEROP_H

#include <ferrule/extension.h>

#define FR_INTEROP_EXTENSION "ferrule.interop"
#define FR_INTEROP_VERSION 1

/* Some values of DLPack's DLDeviceType. A plugin may give any other. */
#define FR_DLPACK_CPU 1
#define FR_DLPACK_CUDA 2
/* For hardware that DLPack does not name. It does not tell one vendor's memory from another's, so
 * the runtime exports such memory, but imports it only by way of the host. */
#define FR_DLPACK_EXT_DEV 12

#ifdef __cplusplus
extern "C" {
#endif

/* The table lives as long as the process. */
typedef struct FrInterop {
  uint32_t struct_size;

  /* -- Required. -- */

  /* DLPack's device type and id for device `index`, which need not be open. */
  void (*dlpack_device)(int32_t index, int32_t* type, int32_t* id);

  /* The native pointer to the first byte of a buffer, allocated or wrapped. It stays valid, and
   * the same, as long as the buffer does. */
  FrCode (*native_pointer)(FrDevice* device, FrBuffer buffer, void** pointer, FrError* error);

  /* Makes a handle for `size` bytes, at least one, that another library owns. It serves in kernels
   * and copies like an allocated one, but never goes to FrPlugin.deallocate. The runtime keeps the
   * memory alive, and may wrap it more than once. Refuse memory that the device cannot use.
   *
   * `pointer` is rounded down to a multiple of FrPlugin.alignment. No tensor covers the bytes that
   * this adds. */
  FrCode (*wrap_pointer)(FrDevice* device, void* pointer, int64_t size, FrBuffer* buffer,
                         FrError* error);

  /* -- Optional. -- */

  /* Forgets a handle from wrap_pointer, and frees no device memory. Called once no queued work uses
   * the handle, unless the device is lost or closed first. */
  void (*unwrap)(FrDevice* device, FrBuffer buffer);

  /* -- Required of a plugin with streams (streams.h). Like its other calls that take a stream,
   *    they never overlap on one device. Neither is called for FR_DLPACK_CPU. -- */

  /* The native stream that `stream` is. A producer makes it wait for the memory that it lends. */
  int64_t (*native_stream)(FrDevice* device, FrStream* stream);

  /* Holds back all later work on a consumer's `native` stream, which may be the plugin's own, until
   * all that is now queued on `stream` is done. The host does not wait. `native` comes from the
   * user and is not negative: refuse one that DLPack forbids for the type, such as 0 for CUDA. */
  FrCode (*make_native_wait)(FrDevice* device, FrStream* stream, int64_t native, FrError* error);
} FrInterop;
#define FR_INTEROP_SIZE FR_SIZE_THROUGH(FrInterop, make_native_wait)

#ifdef __cplusplus
}
#endif

#endif /* FERRULE_INTEROP_H */

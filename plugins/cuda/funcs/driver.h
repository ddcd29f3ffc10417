// The CUDA driver API.
#pragma once

#include <cuda.h>

#include "funcs/library.h"

namespace ferrule::cuda {

// The little that even the oldest driver has.
struct AnyDriver : Library {
  static constexpr const char* kName = "The NVIDIA driver";
  AnyDriver() : Library({Release{"libcuda.so.1"}}) {}

  CUDA_FUNCTION(get_version, cuDriverGetVersion);
};

// Each of these is in every driver for CUDA 12.0 or later.
struct Driver : AnyDriver {
  CUDA_FUNCTION(init, cuInit);
  CUDA_FUNCTION(error_name, cuGetErrorName);
  CUDA_FUNCTION(error_string, cuGetErrorString);

  CUDA_FUNCTION(device_count, cuDeviceGetCount);
  CUDA_FUNCTION(device_get, cuDeviceGet);
  CUDA_FUNCTION(device_name, cuDeviceGetName);
  CUDA_FUNCTION(device_attribute, cuDeviceGetAttribute);
  CUDA_FUNCTION(device_memory, cuDeviceTotalMem);
  CUDA_FUNCTION(context_retain, cuDevicePrimaryCtxRetain);
  CUDA_FUNCTION(context_release, cuDevicePrimaryCtxRelease);
  CUDA_FUNCTION(context_current, cuCtxGetCurrent);
  CUDA_FUNCTION(context_push, cuCtxPushCurrent);
  CUDA_FUNCTION(context_pop, cuCtxPopCurrent);

  CUDA_FUNCTION(allocate, cuMemAlloc);
  CUDA_FUNCTION(free, cuMemFree);
  CUDA_FUNCTION(allocate_pinned, cuMemHostAlloc);
  CUDA_FUNCTION(free_pinned, cuMemFreeHost);
  CUDA_FUNCTION(pinned_address, cuMemHostGetDevicePointer);
  CUDA_FUNCTION(pointer_attribute, cuPointerGetAttribute);
  CUDA_FUNCTION(copy_to_device, cuMemcpyHtoDAsync);
  CUDA_FUNCTION(copy_to_host, cuMemcpyDtoHAsync);
  CUDA_FUNCTION(set_words, cuMemsetD32Async);

  CUDA_FUNCTION(stream_create, cuStreamCreate);
  CUDA_FUNCTION(stream_destroy, cuStreamDestroy);
  CUDA_FUNCTION(stream_synchronize, cuStreamSynchronize);
  CUDA_FUNCTION(stream_wait, cuStreamWaitEvent);
  CUDA_FUNCTION(event_create, cuEventCreate);
  CUDA_FUNCTION(event_destroy, cuEventDestroy);
  CUDA_FUNCTION(event_record, cuEventRecord);
  CUDA_FUNCTION(event_query, cuEventQuery);
  CUDA_FUNCTION(event_synchronize, cuEventSynchronize);

  CUDA_FUNCTION(module_load, cuModuleLoadData);
  CUDA_FUNCTION(module_unload, cuModuleUnload);
  CUDA_FUNCTION(module_function, cuModuleGetFunction);
  CUDA_FUNCTION(launch, cuLaunchKernel);

  CUDA_FUNCTION(exchange_capture_mode, cuThreadExchangeStreamCaptureMode);
  CUDA_FUNCTION(capture_begin, cuStreamBeginCapture);
  CUDA_FUNCTION(capture_end, cuStreamEndCapture);
  CUDA_FUNCTION(graph_instantiate, cuGraphInstantiateWithFlags);
  CUDA_FUNCTION(graph_destroy, cuGraphDestroy);
  CUDA_FUNCTION(graph_launch, cuGraphLaunch);
  CUDA_FUNCTION(graph_exec_destroy, cuGraphExecDestroy);
};

inline const Driver& cu() { return loaded<Driver>(); }

// As in CUDA_VERSION: 12040 is 12.4.
int driver_version();
std::string version_text(int version);

// Starts the driver, or says whether it is missing, too old or without a GPU.
int count_gpus();

[[noreturn]] void fail(CUresult result);

inline void check(CUresult result) {
  if (result != CUDA_SUCCESS) [[unlikely]]
    fail(result);
}

// While another library captures a graph, a thread in the default capture mode may not allocate,
// free or poll: the call fails, and invalidates that capture. None of our work is part of its
// graph, so the relaxed mode is safe.
class RelaxedCaptureMode {
 public:
  RelaxedCaptureMode() { check(cu().exchange_capture_mode(&other_)); }
  RelaxedCaptureMode(const RelaxedCaptureMode&) = delete;
  RelaxedCaptureMode& operator=(const RelaxedCaptureMode&) = delete;
  ~RelaxedCaptureMode() { cu().exchange_capture_mode(&other_); }

 private:
  CUstreamCaptureMode other_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

// Makes a context current, and then restores the thread's previous one for other libraries.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  RelaxedCaptureMode relaxed_;
  bool pushed_ = false;
};

// An event recorded on a stream. Its context must be current at construction and destruction.
class Event {
 public:
  explicit Event(CUstream stream);
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event() { cu().event_destroy(handle_); }

  CUevent handle() const { return handle_; }

 private:
  CUevent handle_ = nullptr;
};

// Page-locked, mapped host memory. Its context must be current at construction and destruction.
class PinnedMemory {
 public:
  explicit PinnedMemory(size_t size);
  PinnedMemory(const PinnedMemory&) = delete;
  PinnedMemory& operator=(const PinnedMemory&) = delete;
  ~PinnedMemory() { cu().free_pinned(data_); }

  void* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  void* data_ = nullptr;
  size_t size_;
};

// Memory that the runtime does not manage. Its context must be current, as for PinnedMemory.
class DeviceMemory {
 public:
  explicit DeviceMemory(size_t size) : size_(size) { check(cu().allocate(&address_, size)); }
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;
  ~DeviceMemory() { cu().free(address_); }

  CUdeviceptr address() const { return address_; }
  size_t size() const { return size_; }

 private:
  CUdeviceptr address_ = 0;
  size_t size_;
};

// A loaded cubin or PTX image with one kernel. Its context must be current, as for PinnedMemory.
class Module {
 public:
  Module(const std::string& image, const std::string& kernel_name);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module() { cu().module_unload(handle_); }

  CUfunction function() const { return function_; }
  size_t size() const { return size_; }  // That of the image: the driver does not give its own.

 private:
  CUmodule handle_ = nullptr;
  CUfunction function_ = nullptr;
  size_t size_;
};

using ModulePtr = std::shared_ptr<const Module>;

}  // namespace ferrule::cuda

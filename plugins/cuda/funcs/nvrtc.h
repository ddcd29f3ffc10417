// Compiling kernels at run time.
#pragma once

#include <nvrtc.h>

#include <span>

#include "funcs/device.h"

namespace ferrule::cuda {

struct Nvrtc : Library {
  static constexpr const char* kName = "NVRTC";
  Nvrtc()
      : Library(runnable({"libnvrtc-builtins.so.13", "libnvrtc.so.13"},
                         {"libnvrtc-builtins.so.12", "libnvrtc.so.12"})) {}

  CUDA_FUNCTION(version, nvrtcVersion);
  CUDA_FUNCTION(error_string, nvrtcGetErrorString);
  CUDA_FUNCTION(architecture_count, nvrtcGetNumSupportedArchs);
  CUDA_FUNCTION(architectures, nvrtcGetSupportedArchs);
  CUDA_FUNCTION(create, nvrtcCreateProgram);
  CUDA_FUNCTION(destroy, nvrtcDestroyProgram);
  CUDA_FUNCTION(compile, nvrtcCompileProgram);
  CUDA_FUNCTION(log_size, nvrtcGetProgramLogSize);
  CUDA_FUNCTION(log, nvrtcGetProgramLog);
  CUDA_FUNCTION(cubin_size, nvrtcGetCUBINSize);
  CUDA_FUNCTION(cubin, nvrtcGetCUBIN);
  CUDA_FUNCTION(ptx_size, nvrtcGetPTXSize);
  CUDA_FUNCTION(ptx, nvrtcGetPTX);
};

struct Header {
  const char* name;
  const char* text;
};

// The files of device/. The build generates this.
std::span<const Header> device_headers();

// Loads the kernel `name`, from the disk cache or else by compiling `source`.
ModulePtr build_module(FrDevice& device, const std::string& source, const std::string& name);

}  // namespace ferrule::cuda

// Loading and launching kernels.
#include <dlfcn.h>
#include <elf.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <string>

#include "driver.h"
#include "grid.h"
#include "image.h"

using namespace stand_in;

// The real NVRTC's output is taken too, so that tests can have it compile. Its kernels do nothing.
struct CUmod_st {
  CUcontext context;
  void* library;
  size_t size;
  std::string real_image;
  bool is_loaded = true;  // The struct is never freed, so that a later use can be caught.
};

namespace {

constexpr size_t kMaxSharedMemory = 48 << 10;

void* open_library(const ImageHeader& header, const void* bytes) {
  static int count = 0;  // The loader takes a name that it has seen for the same library.
  std::string path =
      std::filesystem::temp_directory_path() / ("kernel" + std::to_string(count++) + "-XXXXXX");
  const int file = mkstemp(path.data());
  const bool is_written = write(file, bytes, header.size) == header.size;
  close(file);
  void* library = is_written ? dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL) : nullptr;
  unlink(path.c_str());
  if (library == nullptr)
    violation(is_written ? dlerror() : "the temporary folder is not writable");
  return library;
}

void require_loaded(CUfunction function) {
  if (!function->module->is_loaded) violation("a kernel ran after its module was unloaded");
}

}  // namespace

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  ENTER_CONTEXT();
  const auto* bytes = static_cast<const char*>(image);
  if (std::memcmp(bytes, ELFMAG, SELFMAG) == 0) {
    const auto& elf = *static_cast<const Elf64_Ehdr*>(image);
    REQUIRE(elf.e_machine == EM_CUDA, CUDA_ERROR_INVALID_IMAGE);
    *module = new CUmod_st{context, nullptr, 0, {bytes, elf.e_shoff}};
    return CUDA_SUCCESS;
  }
  if (std::strstr(bytes, "\n.target sm_") != nullptr) {
    *module = new CUmod_st{context, nullptr, 0, bytes};
    return CUDA_SUCCESS;
  }
  const auto& header = *static_cast<const ImageHeader*>(image);
  REQUIRE(header.magic == ImageHeader::kMagic, CUDA_ERROR_INVALID_IMAGE);
  const int architecture = setting("STAND_IN_ARCHITECTURE", 90);
  REQUIRE(header.architecture <= architecture &&
              (header.is_ptx || header.architecture / 10 == architecture / 10),
          CUDA_ERROR_NO_BINARY_FOR_GPU);
  *module = new CUmod_st{context, open_library(header, &header + 1), header.size, {}};
  return CUDA_SUCCESS;
}

// The documentation does not promise that it waits, so work that still needs the module will fail.
CUresult cuModuleUnload(CUmodule module) {
  ENTER_CONTEXT();
  REQUIRE_SAFE();
  if (!module->is_loaded || module->context != context)
    violation("cuModuleUnload got no module of this context");
  module->is_loaded = false;
  if (module->library != nullptr) dlclose(module->library);
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  ENTER_CONTEXT();
  if (module->library == nullptr) {
    REQUIRE(module->real_image.find(name) != std::string::npos, CUDA_ERROR_NOT_FOUND);
    *function = new CUfunc_st{module, module->context, nullptr, {}};
    return CUDA_SUCCESS;
  }
  const void* found = dlsym(module->library, (std::string(name) + "_entry").c_str());
  Dl_info where;
  REQUIRE(found != nullptr && dladdr(found, &where) != 0, CUDA_ERROR_NOT_FOUND);
  *function = new CUfunc_st{
      module,
      module->context,
      static_cast<const StandInEntry*>(found),
      {static_cast<const std::byte*>(where.dli_fbase), module->size + kMaxSharedMemory}};
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream handle, void** parameters, void** extra) {
  ENTER_STREAM(handle);
  REQUIRE(function != nullptr && function->context == context, CUDA_ERROR_INVALID_HANDLE);
  REQUIRE(grid_x >= 1 && grid_x <= INT32_MAX && grid_y >= 1 && grid_y <= 65535,
          CUDA_ERROR_INVALID_VALUE);
  REQUIRE(block_x >= 1 && block_x <= kMaxThreads && parameters != nullptr,
          CUDA_ERROR_INVALID_VALUE);
  if (grid_z != 1 || block_y != 1 || block_z != 1 || shared_bytes != 0 || extra != nullptr) {
    violation("this form of launch is not modelled");
  }
  require_loaded(function);
  const StandInEntry* code = function->entry;
  if (code == nullptr) return CUDA_SUCCESS;
  REQUIRE(block_x <= code->max_threads && code->argument_size <= kMaxArgumentBytes,
          CUDA_ERROR_INVALID_VALUE);
  const auto* first = static_cast<const std::byte*>(parameters[0]);
  stream->add([=, arguments = std::vector(first, first + code->argument_size)] {
    require_loaded(function);
    run_grid(*function, {grid_x, grid_y, 1}, block_x, arguments);
  });
  return CUDA_SUCCESS;
}

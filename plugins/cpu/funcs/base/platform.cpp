#include "funcs/base/platform.h"

#include <array>
#include <cstdlib>
#include <system_error>
#include <thread>

#include "funcs/base/error.h"
#include "funcs/base/simd.h"

#ifdef _WIN32
#include <malloc.h>
#include <windows.h>
#else
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>
#endif

#ifdef __GLIBC__
#include <malloc.h>
#endif

#ifdef CPU_X86_VERSIONS
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace ferrule::cpu {

DotProducts dot_products() {
  DotProducts found;
#ifdef CPU_X86_VERSIONS
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) == 0) return found;
  found.avx512_vnni = (ecx >> 11 & 1) != 0;
  found.avx_vnni =
      eax >= 1 && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax >> 4 & 1) != 0;
#elif defined(__ARM_FEATURE_DOTPROD)
  found.neon = true;
#elif defined(__aarch64__) && defined(__linux__)
  found.neon = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#endif
  return found;
}

#ifdef _WIN32

void* open_library(const std::filesystem::path& path, const std::string& description) {
  // Windows finds the libraries beside this one only from a full path.
  const auto full = path.has_parent_path() ? std::filesystem::absolute(path) : path;
  const DWORD search = path.has_parent_path() ? LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR : 0;
  void* handle = LoadLibraryExW(full.c_str(), nullptr, search | LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
  if (handle != nullptr) return handle;
  const std::string reason = std::system_category().message(static_cast<int>(GetLastError()));
  throw Error(FR_FAILED, "could not open " + description + ": " + reason);
}

void* find_symbol(void* library, const std::string& symbol) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), symbol.c_str()));
}

void* allocate_aligned(size_t size, size_t alignment) { return _aligned_malloc(size, alignment); }

void free_aligned(void* block) { _aligned_free(block); }

int64_t physical_memory() {
  MEMORYSTATUSEX status{};
  status.dwLength = sizeof status;
  if (GlobalMemoryStatusEx(&status) != 0) return static_cast<int64_t>(status.ullTotalPhys);
  throw Error(FR_FAILED, "the system does not say how much memory it has");
}

bool fits_address_space(int64_t /*bytes*/) { return true; }

int64_t default_stack_size() { return int64_t{1} << 20; }

void on_fork(void (*)(), void (*)(), void (*)()) {}

#else

void* open_library(const std::filesystem::path& path, const std::string& description) {
  if (void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return handle;
  const std::string reason = dlerror();
  throw Error(FR_FAILED, "could not open " + description + ": " + reason);
}

std::filesystem::path plugin_folder() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&plugin_folder), &library);
  return std::filesystem::path(library.dli_fname).parent_path();
}

void* find_symbol(void* library, const std::string& symbol) {
  return dlsym(library, symbol.c_str());
}

void* allocate_aligned(size_t size, size_t alignment) {
  constexpr size_t kHugePage = size_t{2} << 20;
  const bool large = size >= 2 * kHugePage;
  void* block = nullptr;
  if (posix_memalign(&block, large ? kHugePage : alignment, size) != 0) return nullptr;
#ifdef MADV_HUGEPAGE
  if (large) madvise(block, size, MADV_HUGEPAGE);  // Only advice, so failure does not matter.
#endif
  return block;
}

void free_aligned(void* block) { std::free(block); }

int64_t physical_memory() {
  const int64_t pages = sysconf(_SC_PHYS_PAGES);
  if (pages > 0) return pages * sysconf(_SC_PAGESIZE);
  throw Error(FR_FAILED, "the system does not say how much memory it has");
}

// It reads Linux's accounts, since a trial mapping would take the space from other threads.
bool fits_address_space(int64_t bytes) {
  rlimit total{RLIM_INFINITY, RLIM_INFINITY};
  rlimit data = total;
  getrlimit(RLIMIT_AS, &total);
  getrlimit(RLIMIT_DATA, &data);
  if (total.rlim_cur == RLIM_INFINITY && data.rlim_cur == RLIM_INFINITY) return true;

  const int file = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
  if (file < 0) return true;
  std::array<char, 160> text{};
  const bool was_read = read(file, text.data(), text.size() - 1) > 0;
  close(file);
  if (!was_read) return true;

  std::array<rlim_t, 6> pages{};  // The first is the total, and the last is the data.
  char* next = text.data();
  for (rlim_t& count : pages) count = std::strtoull(next, &next, 10);
  const auto fits = [&](rlim_t used, const rlimit& limit) {
    return (used * sysconf(_SC_PAGESIZE)) + bytes <= limit.rlim_cur;
  };
  return fits(pages.front(), total) && fits(pages.back(), data);
}

int64_t default_stack_size() {
  size_t size = 0;
  pthread_attr_t attributes;
  if (pthread_attr_init(&attributes) == 0) {
    pthread_attr_getstacksize(&attributes, &size);
    pthread_attr_destroy(&attributes);
  }
  return static_cast<int64_t>(size);
}

void on_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  if (pthread_atfork(before, in_parent, in_child) != 0) {
    throw Error(FR_FAILED, "could not register the fork handlers");
  }
}

#endif

void trim_heap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

int usable_cores() {
#ifdef __linux__
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

}  // namespace ferrule::cpu

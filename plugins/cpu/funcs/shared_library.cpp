#include "funcs/shared_library.h"

#include "funcs/error.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

namespace ferrule::cpu {

void* open_library(const std::filesystem::path& path, const std::string& description) {
#ifdef _WIN32
  void* handle = LoadLibraryExW(path.c_str(), nullptr, LOAD_WITH_ALTERED_SEARCH_PATH);
  if (handle != nullptr) return handle;
  const std::string reason = "error " + std::to_string(GetLastError());
#else
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle != nullptr) return handle;
  const std::string reason = dlerror();
#endif
  throw Error(FR_FAILED, "could not open " + description + ": " + reason);
}

void* find_symbol(void* library, const std::string& symbol) {
#ifdef _WIN32
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), symbol.c_str()));
#else
  return dlsym(library, symbol.c_str());
#endif
}

}  // namespace ferrule::cpu

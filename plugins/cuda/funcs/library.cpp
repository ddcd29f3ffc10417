#include "funcs/library.h"

#include <dlfcn.h>

#include "funcs/driver.h"
#include "funcs/options.h"

namespace ferrule::cuda {
namespace {

void* open_file(const std::string& name) { return dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL); }

// The file in one of the wheels' folders whose name starts with `name`, if there is one.
std::string in_wheels(const std::string& name) {
  for (const std::filesystem::path& folder : options().library_folders) {
    std::error_code unreadable;
    for (const auto& entry : std::filesystem::directory_iterator(folder, unreadable)) {
      if (entry.path().filename().string().starts_with(name)) return entry.path();
    }
  }
  return {};
}

}  // namespace

// The loader searches no wheel's folder by itself, but it does find what is open already.
Library::Library(const std::vector<Release>& releases) {
  std::string reasons;
  const auto attempt = [&](const std::string& file) {
    handle_ = open_file(file);
    if (handle_ == nullptr) reasons += (reasons.empty() ? "" : "; ") + std::string(dlerror());
    return handle_ != nullptr;
  };
  for (const Release& release : releases) {
    const std::string file = in_wheels(release.back());
    if (file.empty()) continue;
    for (size_t i = 0; i + 1 < release.size(); ++i) {
      if (const std::string helper = in_wheels(release[i]); !helper.empty()) attempt(helper);
    }
    if (attempt(file)) return;
  }
  for (const Release& release : releases) {
    if (attempt(release.back())) return;
  }
  throw Error(FR_UNSUPPORTED, reasons);
}

std::vector<Release> Library::runnable(const Release& for_13, const Release& for_12) {
  if (driver_version() < 13000) return {for_12};
  return {for_13, for_12};
}

void* Library::address_of(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) throw Error(FR_UNSUPPORTED, dlerror());
  return address;
}

}  // namespace ferrule::cuda

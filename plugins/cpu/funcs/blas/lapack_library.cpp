#include "funcs/blas/lapack_library.h"

#include <atomic>
#include <cstdint>
#include <cstdlib>

#include "funcs/base/error.h"
#include "funcs/base/platform.h"
#include "funcs/blas/openblas.h"

namespace ferrule::cpu::lapack {
namespace {

struct Library {
  void* handle = nullptr;  // Null for OpenBLAS.
  std::string description;

  [[nodiscard]] void* find(const std::string& name) const {
    void* address = find_symbol(handle, name + "_");
    return address != nullptr ? address : find_symbol(handle, "scipy_" + name + "_");
  }
};

// An ILP64 library may export the same names, and would overrun our 32-bit arguments. It is
// detected by its writing all 64 bits of its version number.
void check_integer_width(const Library& library) {
  using Version = void (*)(int64_t*, int64_t*, int64_t*);
  const auto version = reinterpret_cast<Version>(library.find("ilaver"));
  if (version == nullptr) return;
  int64_t major = -1;
  int64_t minor = -1;
  int64_t patch = -1;
  version(&major, &minor, &patch);
  if (major >= 0 && major <= INT32_MAX) {
    throw Error(FR_FAILED, library.description + " takes 64-bit integers; name an LP64 build");
  }
}

Library open_chosen_library() {
  const char* path = std::getenv("FERRULE_LAPACK");
  if (path == nullptr || *path == '\0') return {};
  const std::string description = std::string("'") + path + "' (FERRULE_LAPACK)";
  Library library{open_library(path, description), description};
  check_integer_width(library);
  return library;
}

// There is no lock, since a fork could leave it held. Opening the library twice is harmless.
const Library& library() {
  static constinit std::atomic<const Library*> chosen = nullptr;
  if (chosen == nullptr) chosen = new Library(open_chosen_library());
  return *chosen;
}

}  // namespace

void* find_routine(const std::string& name) {
  if (library().handle == nullptr) return openblas::find_routine(name + "_");
  if (void* address = library().find(name)) return address;
  throw Error(FR_FAILED, library().description + " lacks the symbol " + name + "_");
}

void with_all_threads(const std::function<void()>& body) {
  if (library().handle == nullptr) {
    openblas::with_all_threads(body);
  } else {
    body();
  }
}

}  // namespace ferrule::cpu::lapack

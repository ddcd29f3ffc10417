// Loads NVIDIA's libraries on first use, with function pointers typed by NVIDIA's own headers.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "funcs/error.h"

// Declares a member that points to `function`. NVIDIA's headers rename many a function to its
// current version, such as cuMemAlloc_v2, so the name is expanded before it is quoted.
#define CUDA_FUNCTION(member, function) CUDA_OVERLOAD(member, function, decltype(&::function))
#define CUDA_OVERLOAD(member, function, Type) \
  Type member = find(CUDA_QUOTED(function), static_cast<Type>(nullptr))
#define CUDA_QUOTED(name) #name

namespace ferrule::cuda {

// The files of one release of a library. Each is opened in turn, and the last is the library.
using Release = std::vector<std::string>;

class Library {
 public:
  // Opens the first release that NVIDIA's wheels hold, or else the first that the system has.
  explicit Library(const std::vector<Release>& releases);

  // Of a toolkit library's releases for CUDA 13 and 12, those that the driver can run.
  static std::vector<Release> runnable(const Release& for_13, const Release& for_12);

  template <class Function>
  Function find(const char* name, Function) const {
    return reinterpret_cast<Function>(address_of(name));
  }

 private:
  void* address_of(const char* name) const;

  void* handle_ = nullptr;
};

// The outcome of the one attempt to open a library. It is never closed.
template <class Functions>
struct Opened {
  static const Opened& once() {
    static const auto& opened = *new Opened;
    return opened;
  }

  Opened() {
    try {
      functions = std::make_unique<Functions>();
    } catch (const Error& error) {
      failure = error.what();
    }
  }

  std::unique_ptr<const Functions> functions;
  std::string failure;
};

template <class Functions>
bool is_available() {
  return Opened<Functions>::once().functions != nullptr;
}

// Fails with the reason if the library cannot be used.
template <class Functions>
const Functions& required() {
  const auto& opened = Opened<Functions>::once();
  if (!opened.functions) {
    throw Error(FR_UNSUPPORTED, Functions::kName + (" cannot be used: " + opened.failure));
  }
  return *opened.functions;
}

// For a library that is known to be available.
template <class Functions>
const Functions& loaded() noexcept {
  return *Opened<Functions>::once().functions;
}

// An FrSupportsFn for a kernel that takes any call, as long as it has these libraries.
template <class... Functions>
int32_t needs(const FrCall*) {
  return (is_available<Functions>() && ...) ? 1 : 0;
}

}  // namespace ferrule::cuda

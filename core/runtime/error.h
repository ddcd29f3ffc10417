// The one exception type of the runtime, and the one way to raise it.
#pragma once

#include <ferrule/extension.h>

#include <cstdint>
#include <sstream>
#include <stdexcept>
#include <string>

namespace ferrule {

// Each has its own exception class in Python.
enum class Fault : uint8_t {
  kArgument,
  kDType,
  kIndex,
  kOverflow,
  kOutOfMemory,
  kUnsupported,
  kDevice,
  kTrace
};

class Error : public std::runtime_error {
 public:
  Error(Fault fault, const std::string& message) : std::runtime_error(message), fault_(fault) {}
  Fault fault() const { return fault_; }

 private:
  Fault fault_;
};

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream stream;
  (stream << ... << parts);
  return stream.str();
}

template <class... Parts>
[[noreturn, gnu::noinline, gnu::cold]] void fail(Fault fault, const Parts&... parts) {
  throw Error(fault, text(parts...));
}

// The parts of the message are evaluated only on failure.
#define FR_CHECK(condition, fault, ...) \
  ((condition) ? void() : ::ferrule::fail(::ferrule::Fault::fault, __VA_ARGS__))

// An FrError that is ready to hand to a plugin.
struct PluginError : FrError {
  PluginError() {
    struct_size = FR_ERROR_SIZE;
    message[0] = '\0';
  }

  // What the plugin wrote, even if it left out the NUL, or else what its code means.
  std::string explain(FrCode code) const;
};

Fault fault_of(FrCode code);

// Runs `action()` for a plugin, which must get a code instead of an exception.
template <class Action>
FrCode as_code(FrError* error, Action action) noexcept {
  try {
    action();
    return FR_OK;
  } catch (const Error& failure) {
    const bool no_memory = failure.fault() == Fault::kOutOfMemory;
    return fr_fail(error, no_memory ? FR_OUT_OF_MEMORY : FR_FAILED, failure.what());
  } catch (const std::exception& failure) {
    return fr_fail(error, FR_FAILED, failure.what());
  }
}

}  // namespace ferrule

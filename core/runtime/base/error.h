// The runtime's exception type, and FR_CHECK and `fail`, which throw it.
#pragma once

#include <ferrule/extension.h>

#include <cstdint>
#include <new>
#include <sstream>
#include <stdexcept>
#include <string>

namespace ferrule {

// Each has its own exception class in Python.
enum class ErrorKind : uint8_t {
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
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

template <class... Parts>
std::string str_cat(const Parts&... parts) {
  std::ostringstream stream;
  (stream << ... << parts);
  return stream.str();
}

template <class... Parts>
[[noreturn, gnu::noinline, gnu::cold]] void fail(ErrorKind kind, const Parts&... parts) {
  throw Error(kind, str_cat(parts...));
}

// The parts of the message are evaluated only on failure.
#define FR_CHECK(condition, kind, ...) \
  ((condition) ? void() : ::ferrule::fail(::ferrule::ErrorKind::kind, __VA_ARGS__))

// An FrError that is ready to hand to a plugin.
struct PluginError : FrError {
  PluginError() {
    struct_size = FR_ERROR_SIZE;
    message[0] = '\0';
  }

  // The plugin's message, even if it left out the NUL, or else a default one for the code.
  std::string message_for(FrCode code) const;
};

ErrorKind error_kind_of(FrCode code);

// The message for std::bad_alloc.
inline constexpr const char* kNoHostMemory = "the host is out of memory";

// Runs `action()` for a plugin, which must get a code instead of an exception.
template <class Action>
FrCode catch_errors(FrError* error, Action action) noexcept {
  try {
    action();
    return FR_OK;
  } catch (const Error& failure) {
    const bool no_memory = failure.kind() == ErrorKind::kOutOfMemory;
    return fr_fail(error, no_memory ? FR_OUT_OF_MEMORY : FR_FAILED, failure.what());
  } catch (const std::bad_alloc&) {
    return fr_fail(error, FR_OUT_OF_MEMORY, kNoHostMemory);
  } catch (const std::exception& failure) {
    return fr_fail(error, FR_FAILED, failure.what());
  }
}

}  // namespace ferrule

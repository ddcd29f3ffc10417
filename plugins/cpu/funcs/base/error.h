// Inside the plugin, errors are exceptions. catch_errors() turns them into codes at the C ABI.
#pragma once

#include <ferrule/extension.h>

#include <new>
#include <stdexcept>
#include <string>

namespace ferrule::cpu {

class Error : public std::runtime_error {
 public:
  Error(FrCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  [[nodiscard]] FrCode code() const { return code_; }

 private:
  FrCode code_;
};

template <class Body>
FrCode catch_errors(FrError* error, const Body& body) noexcept {
  try {
    body();
    return FR_OK;
  } catch (const Error& failure) {
    return fr_fail(error, failure.code(), failure.what());
  } catch (const std::bad_alloc&) {
    return fr_fail(error, FR_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& failure) {
    return fr_fail(error, FR_FAILED, failure.what());
  } catch (...) {
    return fr_fail(error, FR_FAILED, "an unknown exception was thrown");
  }
}

// The reverse of catch_errors(): runs `call(error)`, and throws if it returns an error code.
template <class Call>
void throw_on_error(const Call& call) {
  FrError error{FR_ERROR_SIZE, {}};
  const FrCode code = call(&error);
  if (code != FR_OK) throw Error(code, error.message);
}

}  // namespace ferrule::cpu

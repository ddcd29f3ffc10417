// Inside the plugin, errors are exceptions. catch_errors() turns them into codes at the C ABI.
#pragma once

#include <ferrule/extension.h>

#include <new>
#include <stdexcept>
#include <string>

namespace ferrule::cuda {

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
  }
}

// For destructors and other clean-up, which cannot report an error.
template <class Body>
void ignore_errors(const Body& body) noexcept {
  FrError ignored;
  catch_errors(&ignored, body);
}

}  // namespace ferrule::cuda

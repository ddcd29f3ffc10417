#include "runtime/plugin/driver.h"

#include <thread>
#include <utility>

namespace ferrule {

Driver::Driver(Plugin& plugin, int32_t index, std::string name)
    : plugin_(plugin), index_(index), name_(std::move(name)) {}

void Driver::open() {
  if (state_ != State::kUnopened) return;
  PluginError error;
  const FrCode code = table().open_device(index_, &handle_, &error);
  FR_CHECK(code == FR_OK, kDevice, error.message_for(code));
  state_ = State::kReady;
}

Error Driver::on_failure(const char* what, FrCode code, const std::string& message) {
  if (code != FR_DEVICE_LOST)
    return {error_kind_of(code), str_cat(what, " on ", name_, ": ", message)};
  std::call_once(lost_once_, [&] {
    lost_reason_ = message;
    State ready = State::kReady;
    state_.compare_exchange_strong(ready, State::kLost);
  });
  return {ErrorKind::kDevice, str_cat(what, ": ", name_, " is lost: ", message)};
}

void Driver::mark_closed() {
  state_ = State::kClosed;
  while (active_calls_ > 0) std::this_thread::yield();
}

void Driver::throw_not_ready() const {
  FR_CHECK(state_ != State::kUnopened, kDevice, name_, " is not open");
  FR_CHECK(state_ != State::kLost, kDevice, name_, " is lost: ", lost_reason_);
  FR_CHECK(state_ != State::kForked, kDevice, name_,
           " was opened before this process was forked, and cannot be used in the child; "
           "start workers with the 'spawn' method, or fork before using the device");
  fail(ErrorKind::kDevice, name_, " is closed, because the process is exiting");
}

}  // namespace ferrule

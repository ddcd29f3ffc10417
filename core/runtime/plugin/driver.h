// Makes every call into the plugin for one device. It turns error codes into exceptions, and blocks
// calls to a device that is unopened, lost, closed, or was opened before a fork.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "runtime/base/error.h"
#include "runtime/plugin/plugin.h"

namespace ferrule {

class Driver {
 public:
  enum class State : uint8_t { kUnopened, kReady, kLost, kForked, kClosed };

  Driver(Plugin& plugin, int32_t index, std::string name);

  // Calls FrPlugin.open_device, unless that has succeeded already.
  void open();

  Plugin& plugin() const { return plugin_; }
  const FrPlugin& table() const { return plugin_.table(); }
  FrDevice* handle() const { return handle_; }
  const std::string& name() const { return name_; }
  State state() const { return state_; }

  void check_ready() const {
    if (state_ != State::kReady) [[unlikely]]
      throw_not_ready();
  }

  // Runs `function(FrError*) -> FrCode`. `what` starts the message if that fails.
  template <class Function>
  void call(const char* what, Function function) {
    const ActiveCall active(active_calls_);
    check_ready();
    PluginError error;
    const FrCode code = function(&error);
    if (code != FR_OK) [[unlikely]]
      throw on_failure(what, code, error.message_for(code));
  }

  // For releasing resources, which is skipped if the device is no longer usable.
  template <class Function>
  void call_if_ready(Function function) noexcept {
    const ActiveCall active(active_calls_);
    if (state_ == State::kReady) function();
  }

  // The exception for a failure code. FR_DEVICE_LOST also marks the device as lost.
  Error on_failure(const char* what, FrCode code, const std::string& message);

  // A device that was never opened can still be opened in the child.
  void mark_forked() {
    if (state_ != State::kUnopened) state_ = State::kForked;
  }

  // Refuses further calls, and waits for those in progress.
  void mark_closed();

 private:
  class ActiveCall {
   public:
    explicit ActiveCall(std::atomic<int>& active_calls) : active_calls_(active_calls) {
      ++active_calls_;
    }
    ActiveCall(const ActiveCall&) = delete;
    ActiveCall& operator=(const ActiveCall&) = delete;
    ~ActiveCall() { --active_calls_; }

   private:
    std::atomic<int>& active_calls_;
  };

  [[noreturn]] void throw_not_ready() const;

  Plugin& plugin_;
  const int32_t index_;
  const std::string name_;
  FrDevice* handle_ = nullptr;
  std::atomic<State> state_ = State::kUnopened;
  std::atomic<int> active_calls_ = 0;
  std::once_flag lost_once_;
  std::string lost_reason_;
};

}  // namespace ferrule

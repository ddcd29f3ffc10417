// The gate through which every call to one open device passes. It turns codes into errors, and
// keeps calls away from a device that is lost, closed, or was opened before a fork.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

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
      explain_state();
  }

  // Runs `function(FrError*) -> FrCode`. `what` starts the message if that fails.
  template <class Function>
  void call(const char* what, Function function) {
    const Visit visit(visitors_);
    check_ready();
    PluginError error;
    const FrCode code = function(&error);
    if (code != FR_OK) [[unlikely]]
      throw note_failure(what, code, error.explain(code));
  }

  // For releasing things, which is skipped if the device is past caring.
  template <class Function>
  void call_if_ready(Function function) noexcept {
    const Visit visit(visitors_);
    if (state_ == State::kReady) function();
  }

  // The error to show for a code. FR_DEVICE_LOST also takes the device out of use.
  Error note_failure(const char* what, FrCode code, const std::string& message);

  // A device that was never opened can still be opened in the child.
  void mark_forked() {
    if (state_ != State::kUnopened) state_ = State::kForked;
  }

  // Refuses further calls, and waits for those in progress.
  void mark_closed();

 private:
  class Visit {
   public:
    explicit Visit(std::atomic<int>& visitors) : visitors_(visitors) { ++visitors_; }
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit() { --visitors_; }

   private:
    std::atomic<int>& visitors_;
  };

  [[noreturn]] void explain_state() const;

  Plugin& plugin_;
  const int32_t index_;
  const std::string name_;
  FrDevice* handle_ = nullptr;
  std::atomic<State> state_ = State::kUnopened;
  std::atomic<int> visitors_ = 0;
  std::once_flag lost_once_;
  std::string lost_because_;
};

}  // namespace ferrule

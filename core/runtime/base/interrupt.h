// Noticing Ctrl-C during long native work.
#pragma once

#include <chrono>
#include <optional>

#include "runtime/base/interpreter.h"

namespace ferrule {

// Limits how often long work takes the GIL to look for signals, since getting it from a busy Python
// thread takes 5 ms. The first call starts the timer, so short work never looks. Nor does work on
// any thread but the main one.
class SignalTimer {
 public:
  bool is_due() {
    const Clock::time_point now = Clock::now();
    if (deadline_ && now < *deadline_) return false;
    return std::exchange(deadline_, now + kInterval).has_value() && interpreter().is_main_thread();
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kInterval{50};

  std::optional<Clock::time_point> deadline_;
};

// Answers FrRuntime.is_interrupted for one run of an executable. It only notes a Ctrl-C. The signal
// handler has to wait until the plugin has returned, since it may run that very executable.
class CtrlCWatch {
 public:
  bool poll() {
    if (!was_pressed_ && timer_.is_due()) {
      const GilAcquire gil;
      was_pressed_ = interpreter().take_ctrl_c();
    }
    return was_pressed_;
  }

  bool was_pressed() const { return was_pressed_; }

  // Runs the handler if Ctrl-C was pressed, and throws what it raises.
  void handle() const {
    if (!was_pressed_) return;
    const GilAcquire gil;
    interpreter().handle_ctrl_c();
  }

 private:
  SignalTimer timer_;
  bool was_pressed_ = false;
};

}  // namespace ferrule

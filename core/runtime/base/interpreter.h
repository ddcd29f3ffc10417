// The GIL and signals of the interpreter that the runtime is embedded in.
#pragma once

#include <cstdint>
#include <utility>

namespace ferrule {

// The part of Embedder that every layer may use. All but acquire_gil and is_main_thread need the
// GIL.
class PythonInterpreter {
 public:
  virtual ~PythonInterpreter() = default;

  // Use GilRelease instead of these two.
  virtual void* release_gil() = 0;
  virtual void acquire_gil(void* thread_state) = 0;

  // Only the main thread handles signals.
  virtual bool is_main_thread() const = 0;

  // Runs the handlers of pending signals, and throws what they raise.
  virtual void check_signals() = 0;

  // Consumes a pending Ctrl-C, if there is one, and runs none of the user's code. After it has
  // returned true, the caller must call handle_ctrl_c, which throws what the handler raises.
  virtual bool take_ctrl_c() = 0;
  virtual void handle_ctrl_c() = 0;
};

// Called once, by set_embedder.
void set_interpreter(PythonInterpreter& interpreter);
PythonInterpreter& interpreter();

// Releases the GIL until the end of the scope, if `enabled`. Scopes may nest, but the embedder must
// not be called inside one. Leaving waits for the GIL, so hold no lock that its holder could want.
class GilRelease {
 public:
  explicit GilRelease(bool enabled = true) : is_outermost_(enabled && thread_state_ == nullptr) {
    if (is_outermost_) thread_state_ = interpreter().release_gil();
  }
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;
  ~GilRelease() {
    if (is_outermost_) interpreter().acquire_gil(std::exchange(thread_state_, nullptr));
  }

 private:
  friend class GilAcquire;

  static inline thread_local void* thread_state_ = nullptr;  // Null outside every scope.

  bool is_outermost_;
};

// Holds the GIL until the end of the scope, even inside a GilRelease.
class GilAcquire {
 public:
  GilAcquire() : was_released_(GilRelease::thread_state_ != nullptr) {
    if (was_released_) interpreter().acquire_gil(std::exchange(GilRelease::thread_state_, nullptr));
  }
  GilAcquire(const GilAcquire&) = delete;
  GilAcquire& operator=(const GilAcquire&) = delete;
  ~GilAcquire() {
    if (was_released_) GilRelease::thread_state_ = interpreter().release_gil();
  }

 private:
  bool was_released_;
};

// Work on fewer bytes keeps the GIL, since it ends before another thread could use the time.
inline constexpr int64_t kGilReleaseBytes = int64_t{64} << 10;

}  // namespace ferrule

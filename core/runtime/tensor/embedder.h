// What the runtime asks of the program that it runs in, which is how it does without Python.
#pragma once

#include <optional>
#include <utility>

#include "runtime/tensor/op_call.h"

namespace ferrule {

// A call that has been carried out on the host.
struct HostCall {
  OpCall call;
  Tensors outputs;
};

class Embedder {
 public:
  virtual ~Embedder() = default;

  // Bracket work during which other threads should run. See GilRelease.
  virtual void* begin_blocking() = 0;
  virtual void end_blocking(void* token) = 0;

  // Throws if the user has asked to stop.
  virtual void check_interrupt() = 0;

  // The device of the plugin that declares FR_HOST, opened if need be.
  virtual Device& host() = 0;

  // Comes before each fallback, and throws to forbid it.
  virtual void allow_fallback(const Op& op, DTypeSet dtypes, Device& device) = 0;

  // Computes the call from other ops, if it knows how. `outputs` has the shapes and dtypes due.
  virtual std::optional<Tensors> decompose(const OpCall& call, const Tensors& outputs) = 0;

  // Takes an op in place of the device, while this thread traces. The inputs are promoted and
  // broadcast, and the outputs are placeholders or else the call's `out`.
  virtual void trace(const OpCall& call, const Tensors& outputs) = 0;

  // In checking mode, throws if a launch gave other results than its repeat. All tensors are the
  // host's. For an engine's program, `nodes` has the repeat of each of its nodes.
  virtual void compare(Device& device, const Tensors& actual, const HostCall& repeat,
                       const std::vector<HostCall>& nodes) = 0;

  // Computes a call that the host has no kernel for into `out`. False if it does not know how.
  virtual bool run_host_step(const OpCall& call, const Tensor& out) = 0;
};

// Set once, before anything else is used.
void set_embedder(Embedder& embedder);
Embedder& embedder();

// Lets other threads run until the end of the scope. Scopes may nest, but the embedder is not
// called inside one. Leaving may wait for those threads, so hold no lock that they could want.
class GilRelease {
 public:
  explicit GilRelease(bool worthwhile = true)
      : token_(worthwhile && !std::exchange(active_, true) ? embedder().begin_blocking()
                                                           : nullptr) {}
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;
  ~GilRelease() {
    if (token_ == nullptr) return;
    embedder().end_blocking(token_);
    active_ = false;
  }

 private:
  static inline thread_local bool active_ = false;

  void* token_;
};

// Work on fewer bytes is over before another thread could make use of the time.
inline constexpr int64_t kGilReleaseBytes = int64_t{64} << 10;

}  // namespace ferrule

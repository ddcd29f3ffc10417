// What becomes of this thread's ops: they run eagerly, or are traced, or are recorded into a plan.
#pragma once

namespace ferrule {

class LaunchRecorder;

struct DispatchMode {
  // In the other modes nothing runs on a device, and allocations give placeholders.
  bool is_eager() const { return !is_tracing && recorder == nullptr; }

  // Each op goes to Embedder::trace after shape inference. This takes precedence over `recorder`.
  bool is_tracing = false;

  // Gets each kernel launch, fallback and transfer that dispatch decides on.
  LaunchRecorder* recorder = nullptr;
};

inline constinit thread_local DispatchMode dispatch_mode;

}  // namespace ferrule

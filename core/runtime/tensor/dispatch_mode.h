// What becomes of this thread's ops: they run eagerly, or are traced, or are recorded into a plan.
#pragma once

namespace ferrule {

class LaunchRecorder;

struct DispatchMode {
  // The bindings send each op to runtime/symbolic/tracer.h, and not to dispatch.
  bool is_tracing = false;

  // Gets each kernel launch, fallback and transfer that dispatch decides on. While there is one,
  // nothing runs on a device, and allocations give placeholders.
  LaunchRecorder* recorder = nullptr;
};

inline constinit thread_local DispatchMode dispatch_mode;

}  // namespace ferrule

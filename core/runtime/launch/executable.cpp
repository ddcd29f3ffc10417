#include "runtime/launch/executable.h"

#include <utility>

#include "runtime/base/interpreter.h"
#include "runtime/base/platform.h"

namespace ferrule {

EngineExecutable::EngineExecutable(Subgraph graph)
    : graph_(std::move(graph)),
      driver_(graph_.device().driver()),
      engine_(*driver_.plugin().engine()) {
  for (const Subgraph::Node& node : graph_.nodes) {
    for (const auto& input : node.inputs) {
      if (input) bytes_read_ = std::min(bytes_read_ + input->bytes(), kMaxBytes);
    }
  }
}

EngineExecutable::~EngineExecutable() {
  if (!handle_) return;
  FrProgram* handle = *handle_;
  driver_.call_if_ready([&] { engine_.table.destroy(driver_.handle(), handle); });
}

void EngineExecutable::adopt(FrProgram* handle,
                             std::vector<std::shared_ptr<Storage>> packed_weights) noexcept {
  handle_ = handle;
  packed_weights_ = std::move(packed_weights);
}

// The lock holds the fork depth of the process that took it, so a forked child, in which the
// holding thread does not exist, finds it free.
FrCode EngineExecutable::run(const FrCall* call, FrError* error) {
  const uint64_t process = fork_depth() + 1;
  if (lock_.exchange(process) == process) {
    const GilRelease no_gil;  // The holder may want the GIL, to look for Ctrl-C.
    while (lock_.exchange(process) == process) lock_.wait(process);
  }
  const FrCode code = engine_.table.run(handle_.value_or(nullptr), call, error);
  lock_ = 0;
  lock_.notify_one();
  return code;
}

}  // namespace ferrule

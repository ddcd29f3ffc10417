#include "runtime/launch/launch.h"

#include <optional>

#include "runtime/launch/abi_call.h"

namespace ferrule {
namespace {

FrCode invoke(const Kernel& kernel, StreamScheduler::Submission*, const FrCall* call,
              FrError* error) {
  return kernel.launch(call, error);
}

FrCode invoke(const SharedExecutable& executable, StreamScheduler::Submission* submission,
              const FrCall* call, FrError* error) {
  if (submission != nullptr) submission->keep_alive(executable, 0);
  return executable->run(call, error);
}

// Here and below, `Callee` is Kernel or SharedExecutable.
template <class Callee>
void call_plugin(const LaunchTarget& target, const Callee& callee, Device& device,
                 const OpCall& call, Tensors& outputs, CtrlCWatch* ctrl_c) {
  AbiCall arguments(device, call, outputs);
  KernelContext context(device, target, outputs, ctrl_c);
  arguments.abi.stream = target.stream;
  arguments.abi.id = target.call_id;
  arguments.abi.context = &context;
  device.driver().call(call.op.name, [&](FrError* error) {
    return invoke(callee, target.submission, &arguments.abi, error);
  });
}

template <class Callee>
void launch_once(const Callee& callee, Device& device, const OpCall& call, Tensors& outputs,
                 CtrlCWatch* ctrl_c) {
  int64_t largest = 0;
  const auto measure = [&](const Tensor& tensor) {
    check_has_data(*tensor.storage);
    largest = std::max(largest, tensor.bytes());
  };
  for_each_tensor(call, outputs, measure, measure);

  StreamScheduler* scheduler = device.scheduler();
  if (scheduler != nullptr) scheduler->throttle();
  // A kernel may wait for its stream to learn a shape.
  const GilRelease no_gil(
      largest >= kGilReleaseBytes ||
      (scheduler != nullptr && std::ranges::any_of(outputs, is_data_dependent)));
  std::optional<StreamScheduler::Submission> submission;
  LaunchTarget target;
  if (scheduler != nullptr) {
    submission.emplace(*scheduler, kComputeStream, call.op.name);
    for_each_tensor(
        call, outputs, [&](const Tensor& input) { submission->read(*input.storage); },
        [&](const Tensor& output) { submission->write(*output.storage); });
    target = {submission->stream(), submission->call_id(), &*submission};
  }
  call_plugin(target, callee, device, call, outputs, ctrl_c);
}

bool is_in_place(const OpCall& call, const Tensors& outputs) {
  return std::ranges::any_of(outputs, [&](const Tensor& output) {
    return output.storage && std::ranges::any_of(call.inputs, [&](const Tensor* input) {
             return input != nullptr && may_overlap(*input, output);
           });
  });
}

template <class Callee>
void launch_with_retry(const Callee& callee, Device& device, const OpCall& call, Tensors& outputs,
                       CtrlCWatch* ctrl_c = nullptr) {
  std::optional<Tensors> unallocated;
  if (std::ranges::any_of(outputs, is_data_dependent)) unallocated = outputs;
  try {
    launch_once(callee, device, call, outputs, ctrl_c);
  } catch (const Error& error) {
    // The memory that the kernel wanted may be in use by queued work, or in a cache.
    if (error.kind() != ErrorKind::kOutOfMemory) throw;
    device.empty_cache();
    // A kernel that runs at once may have failed midway, and would then update an element twice.
    if (device.scheduler() == nullptr && is_in_place(call, outputs)) throw;
    if (unallocated) outputs = *unallocated;
    launch_once(callee, device, call, outputs, ctrl_c);
  }
  for (const Tensor& output : outputs) {
    FR_CHECK(output.storage, kDevice, call.op.name, " on ", device.name(),
             ": the kernel did not allocate its output");
  }
}

}  // namespace

bool supports(const Kernel& kernel, Device& device, const OpCall& call, const Tensors& outputs) {
  if (kernel.supports == nullptr) return true;
  const AbiCall arguments(device, call, outputs);
  bool answer = false;
  device.driver().call(call.op.name, [&](FrError*) {
    answer = kernel.supports(&arguments.abi) != 0;
    return FR_OK;
  });
  return answer;
}

void launch(const Kernel& kernel, Device& device, const OpCall& call, Tensors& outputs) {
  launch_with_retry(kernel, device, call, outputs);
}

void launch(const SharedExecutable& executable, Device& device, const OpCall& call,
            Tensors& outputs) {
  launch_with_retry(executable, device, call, outputs);
}

void launch_interruptibly(const SharedExecutable& executable, Device& device, const OpCall& call,
                          Tensors& outputs) {
  CtrlCWatch ctrl_c;
  try {
    // Polling takes the GIL, which must not be waited for under the scheduler's lock.
    launch_with_retry(executable, device, call, outputs,
                      device.scheduler() == nullptr ? &ctrl_c : nullptr);
  } catch (const std::exception&) {
    if (!ctrl_c.was_pressed()) throw;
  }
  if (!ctrl_c.was_pressed()) return;
  ctrl_c.handle();
  // The handler raised nothing. This run is not watched, so that repeated signals cannot starve it.
  launch_with_retry(executable, device, call, outputs);
}

void launch_on(const LaunchTarget& target, const Kernel& kernel, Device& device, const OpCall& call,
               Tensors& outputs) {
  call_plugin(target, kernel, device, call, outputs, nullptr);
}

void launch_on(const LaunchTarget& target, const SharedExecutable& executable, Device& device,
               const OpCall& call, Tensors& outputs) {
  call_plugin(target, executable, device, call, outputs, nullptr);
}

}  // namespace ferrule

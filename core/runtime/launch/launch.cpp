#include "runtime/launch/launch.h"

#include <forward_list>
#include <optional>

#include "runtime/dispatch/checking.h"
#include "runtime/plan/arena.h"
#include "runtime/tensor/embedder.h"

namespace ferrule {
namespace {

// What FrCall.context points to: the memory that a kernel asks for while it runs.
class KernelContext {
 public:
  KernelContext(Device& device, const LaunchTarget& destination, Tensors& outputs)
      : device_(device),
        submission_(destination.submission),
        kept_(destination.scratch),
        outputs_(outputs) {}

  FrBuffer allocate_scratch(int64_t size) {
    FR_CHECK(size >= 0 && size <= kMaxBytes, kArgument, "cannot allocate ", size, " bytes");
    size = transient_size(device_, size);
    Storage& storage = *scratch_.emplace_front(kept_ != nullptr ? reuse(size) : allocate(size));
    if (submission_ != nullptr) submission_->use(storage.block);
    return storage.block.buffer;
  }

  const FrTensor* allocate_output(int32_t index, const int64_t* shape) {
    const auto position = static_cast<size_t>(index);
    FR_CHECK(position < outputs_.size() && is_data_dependent(outputs_[position]), kArgument,
             "output ", index, " is not the kernel's to allocate");
    Tensor& output = outputs_[position];
    Tensor made(Dims(shape, shape + output.rank()), output.dtype);
    made.storage = allocate(made.bytes());
    if (submission_ != nullptr) submission_->write(*made.storage);
    output = std::move(made);
    return &described_.emplace_front(describe(output));
  }

 private:
  // Unlike allocate_storage this never waits, since the queue's lock is held.
  std::shared_ptr<Storage> allocate(int64_t size) {
    auto storage = std::make_shared<Storage>(device_, size, Storage::Origin::kAllocated);
    storage->block = device_.allocator().acquire(size);
    return storage;
  }

  std::shared_ptr<Storage> reuse(int64_t size) {
    const auto fits = [&](const auto& kept) { return kept.use_count() == 1 && kept->size >= size; };
    const auto found = std::ranges::find_if(*kept_, fits);
    return found != kept_->end() ? *found : kept_->emplace_back(allocate(size));
  }

  Device& device_;
  StreamScheduler::Submission* submission_;
  std::vector<std::shared_ptr<Storage>>* kept_;
  Tensors& outputs_;
  std::forward_list<std::shared_ptr<Storage>> scratch_;
  std::forward_list<FrTensor> described_;
};

// Runs `action(KernelContext&)` for a plugin, which must get a code instead of an exception.
template <class Action>
FrCode serve(const FrCall* call, FrError* error, Action action) noexcept {
  if (call->context == nullptr)
    return fr_fail(error, FR_INVALID_ARGUMENT, "the call has no context");
  return as_code(error, [&] { action(*static_cast<KernelContext*>(call->context)); });
}

FrCode allocate_scratch(const FrCall* call, int64_t size, FrBuffer* buffer, FrError* error) {
  return serve(call, error, [&](auto& context) { *buffer = context.allocate_scratch(size); });
}

FrCode allocate_output(const FrCall* call, int32_t index, const int64_t* shape,
                       const FrTensor** tensor, FrError* error) {
  return serve(call, error,
               [&](auto& context) { *tensor = context.allocate_output(index, shape); });
}

FrCode enter(const Kernel& kernel, StreamScheduler::Submission*, const FrCall* call,
             FrError* error) {
  return kernel.launch(call, error);
}

FrCode enter(const std::shared_ptr<EngineExecutable>& program,
             StreamScheduler::Submission* submission, const FrCall* call, FrError* error) {
  if (submission != nullptr) submission->stage(program, 0);
  return program->run(call, error);
}

template <class Code>
void hand_over(const LaunchTarget& destination, const Code& code, Device& device,
               const OpCall& call, Tensors& outputs) {
  AbiCall frame(device, call, outputs);
  KernelContext context(device, destination, outputs);
  frame.abi.stream = destination.stream;
  frame.abi.id = destination.call_id;
  frame.abi.context = &context;
  device.driver().call(call.op.name, [&](FrError* error) {
    return enter(code, destination.submission, &frame.abi, error);
  });
}

template <class Code>
void launch_once(const Code& code, Device& device, const OpCall& call, Tensors& outputs) {
  int64_t largest = 0;
  const auto measure = [&](const Tensor& tensor) {
    check_has_data(*tensor.storage);
    largest = std::max(largest, tensor.bytes());
  };
  for_each_tensor(call, outputs, measure, measure);

  StreamScheduler* scheduler = device.scheduler();
  if (scheduler != nullptr) scheduler->throttle();
  // A kernel may wait for its stream to learn a shape.
  const GilRelease blocking(
      largest >= kGilReleaseBytes ||
      (scheduler != nullptr && std::ranges::any_of(outputs, is_data_dependent)));
  std::optional<StreamScheduler::Submission> submission;
  LaunchTarget destination{};
  if (scheduler != nullptr) {
    submission.emplace(*scheduler, kComputeStream, call.op.name);
    for_each_tensor(
        call, outputs, [&](const Tensor& input) { submission->read(*input.storage); },
        [&](const Tensor& output) { submission->write(*output.storage); });
    destination = {submission->stream(), submission->call_id(), &*submission};
  }
  hand_over(destination, code, device, call, outputs);
}

template <class Code>
void launch_with_retry(const Code& code, Device& device, const OpCall& call, Tensors& outputs) {
  std::optional<Tensors> unallocated;
  if (std::ranges::any_of(outputs, is_data_dependent)) unallocated = outputs;
  try {
    launch_once(code, device, call, outputs);
  } catch (const Error& error) {
    // The memory that the kernel wanted may only have been busy.
    if (error.kind() != ErrorKind::kOutOfMemory || device.scheduler() == nullptr) throw;
    if (unallocated) outputs = *unallocated;
    device.wait_until_idle();
    device.allocator().empty_cache();
    launch_once(code, device, call, outputs);
  }
  for (const Tensor& output : outputs) {
    FR_CHECK(output.storage, kDevice, call.op.name, " on ", device.name(),
             ": the kernel did not allocate its output");
  }
}

template <class Code>
void launch_and_check(const Code& code, const Subgraph* graph, Device& device, const OpCall& call,
                      Tensors& outputs) {
  if (is_checking && can_check(device, call.op, graph)) [[unlikely]] {
    LaunchCheck check(device, call, graph);
    launch_with_retry(code, device, call, outputs);
    check.compare(outputs);
  } else {
    launch_with_retry(code, device, call, outputs);
  }
}

}  // namespace

const FrRuntime& runtime_table() {
  static constexpr FrRuntime kTable{FR_RUNTIME_SIZE,
                                    FR_ABI_MAJOR,
                                    FR_ABI_MINOR,
                                    allocate_scratch,
                                    allocate_output,
                                    report_failure,
                                    [](const FrCall*) { return 0; }};
  return kTable;
}

FrTensor describe(const Tensor& tensor) {
  return {FR_TENSOR_SIZE,
          info(tensor.dtype).abi,
          tensor.storage ? tensor.storage->block.buffer : 0,
          tensor.offset,
          tensor.shape.data(),
          tensor.strides.data(),
          static_cast<int32_t>(tensor.rank())};
}

AbiCall::AbiCall(Device& device, const OpCall& call, const Tensors& outputs) {
  const size_t input_count = call.inputs.size();
  tensors_.reserve(input_count + outputs.size());
  const auto add = [&](const Tensor* tensor) {
    pointers_.push_back(tensor != nullptr ? &tensors_.emplace_back(describe(*tensor)) : nullptr);
  };
  for (const Tensor* input : call.inputs) add(input);
  for (const Tensor& output : outputs) add(is_data_dependent(output) ? nullptr : &output);
  abi = {FR_CALL_SIZE,
         static_cast<int32_t>(input_count),
         static_cast<int32_t>(outputs.size()),
         device.driver().handle(),
         nullptr,
         pointers_.data(),
         pointers_.data() + input_count,
         call.attrs.bytes.data(),
         0,
         nullptr};
}

bool supports(const Kernel& kernel, Device& device, const OpCall& call, const Tensors& outputs) {
  if (kernel.supports == nullptr) return true;
  const AbiCall frame(device, call, outputs);
  bool answer = false;
  device.driver().call(call.op.name, [&](FrError*) {
    answer = kernel.supports(&frame.abi) != 0;
    return FR_OK;
  });
  return answer;
}

void launch(const Kernel& kernel, Device& device, const OpCall& call, Tensors& outputs) {
  launch_and_check(kernel, nullptr, device, call, outputs);
}

void launch(const std::shared_ptr<EngineExecutable>& program, Device& device, const OpCall& call,
            Tensors& outputs) {
  launch_and_check(program, &program->graph(), device, call, outputs);
}

void launch_on(const LaunchTarget& destination, const Kernel& kernel, Device& device,
               const OpCall& call, Tensors& outputs) {
  hand_over(destination, kernel, device, call, outputs);
}

void launch_on(const LaunchTarget& destination, const std::shared_ptr<EngineExecutable>& program,
               Device& device, const OpCall& call, Tensors& outputs) {
  hand_over(destination, program, device, call, outputs);
}

}  // namespace ferrule

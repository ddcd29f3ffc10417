#include "runtime/launch.h"

#include <forward_list>
#include <optional>

#include "runtime/arena.h"
#include "runtime/checking.h"
#include "runtime/embedder.h"

namespace ferrule {
namespace {

// What FrCall.context points to: the memory that a kernel asks for while it runs.
class KernelContext {
 public:
  KernelContext(Device& device, const Destination& destination, Tensors& outputs)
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
  Queue::Submission* submission_;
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

FrCode enter(const Kernel& kernel, Queue::Submission*, const FrCall* call, FrError* error) {
  return kernel.launch(call, error);
}

FrCode enter(const std::shared_ptr<Program>& program, Queue::Submission* submission,
             const FrCall* call, FrError* error) {
  if (submission != nullptr) submission->stage(program, 0);
  return program->run(call, error);
}

template <class Code>
void hand_over(const Destination& destination, const Code& code, Device& device,
               const Request& request, Tensors& outputs) {
  CallFrame frame(device, request, outputs);
  KernelContext context(device, destination, outputs);
  frame.call.stream = destination.stream;
  frame.call.id = destination.call_id;
  frame.call.context = &context;
  device.driver().call(request.op.name, [&](FrError* error) {
    return enter(code, destination.submission, &frame.call, error);
  });
}

template <class Code>
void launch_once(const Code& code, Device& device, const Request& request, Tensors& outputs) {
  int64_t largest = 0;
  const auto measure = [&](const Tensor& tensor) {
    check_has_data(*tensor.storage);
    largest = std::max(largest, tensor.bytes());
  };
  for_each_tensor(request, outputs, measure, measure);

  Queue* queue = device.queue();
  if (queue != nullptr) queue->throttle();
  // A kernel may wait for its stream to learn a shape.
  const Blocking blocking(largest >= kBlockingBytes ||
                          (queue != nullptr && std::ranges::any_of(outputs, is_data_dependent)));
  std::optional<Queue::Submission> submission;
  Destination destination{};
  if (queue != nullptr) {
    submission.emplace(*queue, kCompute, request.op.name);
    for_each_tensor(
        request, outputs, [&](const Tensor& input) { submission->read(*input.storage); },
        [&](const Tensor& output) { submission->write(*output.storage); });
    destination = {submission->stream(), submission->call_id(), &*submission};
  }
  hand_over(destination, code, device, request, outputs);
}

template <class Code>
void launch_with_retry(const Code& code, Device& device, const Request& request, Tensors& outputs) {
  std::optional<Tensors> unallocated;
  if (std::ranges::any_of(outputs, is_data_dependent)) unallocated = outputs;
  try {
    launch_once(code, device, request, outputs);
  } catch (const Error& error) {
    // The memory that the kernel wanted may only have been busy.
    if (error.fault() != Fault::kOutOfMemory || device.queue() == nullptr) throw;
    if (unallocated) outputs = *unallocated;
    device.drain();
    device.allocator().empty_cache();
    launch_once(code, device, request, outputs);
  }
  for (const Tensor& output : outputs) {
    FR_CHECK(output.storage, kDevice, request.op.name, " on ", device.name(),
             ": the kernel did not allocate its output");
  }
}

template <class Code>
void launch_and_check(const Code& code, const Subgraph* graph, Device& device,
                      const Request& request, Tensors& outputs) {
  if (is_checking && can_check(device, request.op, graph)) [[unlikely]] {
    LaunchCheck check(device, request, graph);
    launch_with_retry(code, device, request, outputs);
    check.compare(outputs);
  } else {
    launch_with_retry(code, device, request, outputs);
  }
}

}  // namespace

const FrRuntime& runtime_table() {
  static constexpr FrRuntime kTable{FR_RUNTIME_SIZE,  FR_ABI_MAJOR,    FR_ABI_MINOR,
                                    allocate_scratch, allocate_output, report_failure};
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

CallFrame::CallFrame(Device& device, const Request& request, const Tensors& outputs) {
  const size_t input_count = request.inputs.size();
  tensors_.reserve(input_count + outputs.size());
  const auto add = [&](const Tensor* tensor) {
    pointers_.push_back(tensor != nullptr ? &tensors_.emplace_back(describe(*tensor)) : nullptr);
  };
  for (const Tensor* input : request.inputs) add(input);
  for (const Tensor& output : outputs) add(is_data_dependent(output) ? nullptr : &output);
  call = {FR_CALL_SIZE,
          static_cast<int32_t>(input_count),
          static_cast<int32_t>(outputs.size()),
          device.driver().handle(),
          nullptr,
          pointers_.data(),
          pointers_.data() + input_count,
          request.attrs.bytes.data(),
          0,
          nullptr};
}

bool supports(const Kernel& kernel, Device& device, const Request& request,
              const Tensors& outputs) {
  if (kernel.supports == nullptr) return true;
  const CallFrame frame(device, request, outputs);
  bool answer = false;
  device.driver().call(request.op.name, [&](FrError*) {
    answer = kernel.supports(&frame.call) != 0;
    return FR_OK;
  });
  return answer;
}

void launch(const Kernel& kernel, Device& device, const Request& request, Tensors& outputs) {
  launch_and_check(kernel, nullptr, device, request, outputs);
}

void launch(const std::shared_ptr<Program>& program, Device& device, const Request& request,
            Tensors& outputs) {
  launch_and_check(program, &program->graph(), device, request, outputs);
}

void launch_on(const Destination& destination, const Kernel& kernel, Device& device,
               const Request& request, Tensors& outputs) {
  hand_over(destination, kernel, device, request, outputs);
}

void launch_on(const Destination& destination, const std::shared_ptr<Program>& program,
               Device& device, const Request& request, Tensors& outputs) {
  hand_over(destination, program, device, request, outputs);
}

}  // namespace ferrule

#include "runtime/launch/kernel_context.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "runtime/launch/abi_call.h"

namespace ferrule {
namespace {

// Runs `action(KernelContext&)` for a plugin, which must get a code instead of an exception.
template <class Action>
FrCode with_context(const FrCall* call, FrError* error, Action action) noexcept {
  if (call->context == nullptr) {
    return fr_fail(error, FR_INVALID_ARGUMENT, "the call has no context");
  }
  return catch_errors(error, [&] { action(*static_cast<KernelContext*>(call->context)); });
}

FrCode allocate_scratch(const FrCall* call, int64_t size, FrBuffer* buffer, FrError* error) {
  return with_context(call, error,
                      [&](auto& context) { *buffer = context.allocate_workspace(size); });
}

FrCode allocate_output(const FrCall* call, int32_t index, const int64_t* shape,
                       const FrTensor** tensor, FrError* error) {
  return with_context(call, error,
                      [&](auto& context) { *tensor = context.allocate_output(index, shape); });
}

int32_t is_interrupted(const FrCall* call) {
  auto* context = static_cast<KernelContext*>(call->context);
  return context != nullptr && context->is_interrupted() ? 1 : 0;
}

}  // namespace

const FrRuntime& runtime_table() {
  static constexpr FrRuntime kTable{FR_RUNTIME_SIZE,  FR_ABI_MAJOR,    FR_ABI_MINOR,
                                    allocate_scratch, allocate_output, report_failure,
                                    is_interrupted};
  return kTable;
}

FrBuffer KernelContext::allocate_workspace(int64_t size) {
  FR_CHECK(size >= 0 && size <= kMaxBytes, kArgument, "cannot allocate ", size, " bytes");
  size = device_.round_workspace_size(size);
  if (device_.is_host() && std::has_single_bit(static_cast<uint64_t>(size))) {
    size = device_.allocator().fit_workspace(size);
  }
  Storage& storage = *workspaces_.emplace_front(
      target_.workspace_pool != nullptr ? take_from_pool(size) : allocate(size));
  if (target_.submission != nullptr) target_.submission->use(storage.block);
  return storage.block.buffer;
}

const FrTensor* KernelContext::allocate_output(int32_t index, const int64_t* shape) {
  const auto position = static_cast<size_t>(index);
  FR_CHECK(position < outputs_.size() && is_data_dependent(outputs_[position]), kArgument,
           "output ", index, " is not the kernel's to allocate");
  Tensor& output = outputs_[position];
  Tensor allocated(Dims(shape, shape + output.rank()), output.dtype);
  allocated.storage = allocate(allocated.bytes());
  if (target_.submission != nullptr) target_.submission->write(*allocated.storage);
  output = std::move(allocated);
  return &abi_outputs_.emplace_front(to_abi(output));
}

// With streams the scheduler's lock is held, so this cannot wait for memory. `launch` retries.
std::shared_ptr<Storage> KernelContext::allocate(int64_t size) {
  auto storage = std::make_shared<Storage>(device_, size, Storage::Origin::kAllocated);
  storage->block =
      device_.scheduler() != nullptr ? device_.allocator().allocate(size) : device_.allocate(size);
  return storage;
}

std::shared_ptr<Storage> KernelContext::take_from_pool(int64_t size) {
  auto& pool = *target_.workspace_pool;
  const auto found = std::ranges::find_if(
      pool, [&](const auto& storage) { return storage.use_count() == 1 && storage->size >= size; });
  return found != pool.end() ? *found : pool.emplace_back(allocate(size));
}

}  // namespace ferrule

#include "runtime/dispatch/interop.h"

#include <utility>

#include "runtime/device/device.h"
#include "runtime/dispatch/builtins.h"

namespace ferrule {
namespace {

const FrInterop& interop_of(const Device& device) {
  const FrInterop* interop = device.plugin().interop();
  FR_CHECK(interop, kUnsupported, "the plugin of ", device.name(), " has no interop extension");
  return *interop;
}

// A plugin's handle for external memory. It is unwrapped before the memory is released.
class WrappedBuffer {
 public:
  WrappedBuffer(Device& device, uintptr_t address, int64_t size, std::shared_ptr<const void> owner)
      : driver_(device.driver()), interop_(interop_of(device)), owner_(std::move(owner)) {
    driver_.call("wrap_pointer", [&](FrError* error) {
      return interop_.wrap_pointer(driver_.handle(), reinterpret_cast<void*>(address), size,
                                   &buffer_, error);
    });
  }
  WrappedBuffer(const WrappedBuffer&) = delete;
  WrappedBuffer& operator=(const WrappedBuffer&) = delete;
  ~WrappedBuffer() {
    if (interop_.unwrap == nullptr) return;
    driver_.call_if_ready([&] { interop_.unwrap(driver_.handle(), buffer_); });
  }

  FrBuffer buffer() const { return buffer_; }

 private:
  Driver& driver_;
  const FrInterop& interop_;
  std::shared_ptr<const void> owner_;
  FrBuffer buffer_ = 0;
};

// After this, Tensor::byte_range cannot overflow.
void check_strides(const Tensor& layout) {
  int64_t room = kMaxBytes / item_size(layout.dtype);
  for (size_t axis = 0; axis < layout.rank(); ++axis) {
    const int64_t steps = layout.shape[axis] - 1;
    const int64_t stride = layout.strides[axis];
    if (steps == 0) continue;
    FR_CHECK(-room / steps <= stride && stride <= room / steps, kArgument, "shape ", layout.shape,
             " with strides ", layout.strides, " spans more than 2**60 bytes");
    room -= steps * std::abs(stride);
  }
}

// The bytes at `address` as a vector, in a buffer that starts as aligned as an allocated one.
Tensor wrap_bytes(Device& device, uintptr_t address, int64_t size,
                  std::shared_ptr<const void> owner) {
  Tensor bytes({size}, DType::kUInt8);
  bytes.offset = static_cast<int64_t>(address % device.plugin().alignment());
  bytes.storage =
      std::make_shared<Storage>(device, bytes.offset + size, Storage::Origin::kExternal);
  Storage& storage = *bytes.storage;
  storage.native_address = address - bytes.offset;
  auto wrapped = std::make_shared<WrappedBuffer>(device, storage.native_address, storage.size,
                                                 std::move(owner));
  storage.block.buffer = wrapped->buffer();
  storage.owner = std::move(wrapped);

  // The producer made only the compute stream wait. This makes copies wait for that in turn.
  if (StreamScheduler* scheduler = device.scheduler()) {
    scheduler->throttle();
    StreamScheduler::Submission(*scheduler, kComputeStream, "from_dlpack").write(storage);
  }
  return bytes;
}

// The host reads a complex number part by part, but other devices may load it whole.
int64_t element_alignment(DType dtype, const Device& device) {
  return item_size(device.is_host() ? real_dtype(dtype) : dtype);
}

}  // namespace

void* native_pointer(const Tensor& tensor) {
  Storage& storage = *tensor.storage;
  check_has_data(storage);
  const FrInterop& interop = interop_of(storage.device);
  if (tensor.numel() == 0) return nullptr;
  Driver& driver = storage.device.driver();
  void* pointer = nullptr;
  driver.call("native_pointer", [&](FrError* error) {
    return interop.native_pointer(driver.handle(), storage.block.buffer, &pointer, error);
  });
  storage.native_address = reinterpret_cast<uintptr_t>(pointer);
  storage.exported = true;
  return reinterpret_cast<void*>(storage.native_address + tensor.offset);
}

void wait_until_written(const Tensor& tensor) {
  tensor.device().driver().check_ready();
  if (StreamScheduler* scheduler = tensor.device().scheduler())
    scheduler->wait_to_read(*tensor.storage);
}

void order_before_consumer(const Tensor& tensor, std::optional<int64_t> consumer_stream) {
  StreamScheduler* scheduler = tensor.device().scheduler();
  if (scheduler == nullptr) return;
  const FrInterop& interop = interop_of(tensor.device());
  Driver& driver = tensor.device().driver();
  scheduler->throttle();
  StreamScheduler::Submission submission(*scheduler, kComputeStream, "__dlpack__");
  if (const auto& failure = tensor.storage->error_state->failure) throw Error(*failure);
  if (!consumer_stream) return;
  submission.use(tensor.storage->block);
  driver.call("__dlpack__", [&](FrError* error) {
    return interop.make_native_wait(driver.handle(), submission.stream(), *consumer_stream, error);
  });
}

std::optional<int64_t> native_stream(Device& device) {
  StreamScheduler* scheduler = device.scheduler();
  if (scheduler == nullptr) return std::nullopt;
  const FrInterop& interop = interop_of(device);
  scheduler->throttle();
  const StreamScheduler::Submission submission(*scheduler, kComputeStream, "from_dlpack");
  int64_t stream = 0;
  device.driver().call("native_stream", [&](FrError*) {
    stream = interop.native_stream(device.driver().handle(), submission.stream());
    return FR_OK;
  });
  return stream;
}

Tensor host_view(const Tensor& tensor) {
  FR_CHECK(tensor.device().plugin().has_flag(FR_HOST_ADDRESSABLE), kArgument,
           "the host cannot address the memory of ", tensor.device().name());
  if (tensor.device().is_host()) return tensor;
  wait_until_written(tensor);
  return wrap_host_memory(tensor, tensor.host_address(), tensor.storage, tensor.storage->read_only);
}

Tensor borrow_memory(Tensor layout, Device& device, ExternalMemory memory) {
  if (layout.numel() == 0) {
    Tensor nothing = empty(layout.shape, layout.dtype, device);
    nothing.storage->read_only = memory.read_only;
    return nothing;
  }
  check_strides(layout);
  layout.offset = 0;
  const ByteRange range = layout.byte_range();
  const uintptr_t lowest = memory.address + range.begin;
  FR_CHECK(lowest != 0 && lowest <= memory.address && memory.address + range.end > memory.address,
           kArgument, "shape ", layout.shape, " with strides ", layout.strides,
           " cannot lie at address 0x", std::hex, memory.address);

  Tensor bytes = wrap_bytes(device, lowest, range.size(), std::move(memory.owner));
  const bool misaligned = lowest % element_alignment(layout.dtype, device) != 0;
  if (misaligned) bytes = contiguous_copy(bytes);
  layout.storage = bytes.storage;
  layout.offset = bytes.offset - range.begin;
  if (misaligned) return layout.is_contiguous() ? layout : contiguous_copy(layout);
  layout.storage->read_only = memory.read_only;
  return layout;
}

}  // namespace ferrule

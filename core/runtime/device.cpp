#include "runtime/device.h"

#include <utility>
#include <vector>

#include "runtime/embedder.h"
#include "runtime/platform.h"

namespace ferrule {
namespace {

class OpenDevices {
 public:
  static OpenDevices& instance() {
    static auto& devices = *new OpenDevices;
    return devices;
  }

  void add(Device& device) {
    const std::scoped_lock lock(mutex_);
    devices_.push_back(&device);
  }

  std::vector<Device*> list() {
    const std::scoped_lock lock(mutex_);
    return devices_;
  }

 private:
  OpenDevices() {
    on_fork_in_child([] {
      for (Device* device : instance().devices_) {
        if (!device->plugin().has_flag(FR_FORK_SAFE)) device->driver().mark_forked();
      }
    });
  }

  ForkSafeMutex mutex_;
  std::vector<Device*> devices_;
};

// 0 if the plugin does not say.
int64_t total_memory(Driver& driver) {
  int64_t total = 0;
  if (driver.table().total_memory == nullptr) return total;
  driver.call("total_memory", [&](FrError* error) {
    return driver.table().total_memory(driver.handle(), &total, error);
  });
  return total;
}

}  // namespace

Device& Device::open(Plugin& plugin, int32_t index, std::string name) {
  for (Device* device : OpenDevices::instance().list()) {
    if (device->name() == name) return *device;
  }
  auto driver = std::make_unique<Driver>(plugin, index, std::move(name));
  int64_t total = 0;
  std::unique_ptr<Queue> queue;
  try {
    total = total_memory(*driver);
    if (plugin.streams() != nullptr) queue = std::make_unique<Queue>(*driver);
  } catch (const Error&) {
    if (plugin.table().close_device != nullptr) plugin.table().close_device(driver->handle());
    throw;
  }
  Device& device = *new Device(std::move(driver), std::move(queue), total);
  OpenDevices::instance().add(device);
  return device;
}

void Device::close_all() {
  for (Device* device : OpenDevices::instance().list()) device->close();
}

Device::Device(std::unique_ptr<Driver> driver, std::unique_ptr<Queue> queue, int64_t total_memory)
    : driver_(std::move(driver)),
      queue_(std::move(queue)),
      allocator_(*driver_, queue_.get(), total_memory) {}

Block Device::allocate(int64_t size) {
  for (bool drained = queue_ == nullptr;; drained = true) {
    try {
      return allocator_.acquire(size);
    } catch (const Error& error) {
      if (error.fault() != Fault::kOutOfMemory) throw;
      FR_CHECK(!drained, kOutOfMemory, error.what(), " (", size, " bytes wanted, ",
               allocator_.usage().live, " in use by arrays)");
    }
    queue_->drain();
  }
}

void Device::drain() {
  if (queue_) queue_->drain();
}

void Device::synchronize() {
  driver_->check_ready();
  if (queue_) queue_->synchronize();
}

void Device::close() {
  const auto close_device = plugin().table().close_device;
  const Driver::State state = driver_->state();
  if (state == Driver::State::kForked || state == Driver::State::kClosed) return;
  if (!queue_ && close_device == nullptr) return;

  try {
    if (queue_) queue_->refuse_work();
    drain();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a lost device is closed all the same.
  }
  const Blocking blocking;
  allocator_.empty_cache();
  driver_->mark_closed();
  if (queue_) queue_->destroy_streams();
  if (close_device != nullptr) close_device(driver_->handle());
}

}  // namespace ferrule

#include "runtime/device/device.h"

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "runtime/base/interpreter.h"
#include "runtime/base/platform.h"

namespace ferrule {
namespace {

// Waiting records events, which may fail for the moment.
constexpr int kWaitsAtExit = 3;

using Evictor = void (*)(const Device&);

class DeviceRegistry {
 public:
  static DeviceRegistry& instance() {
    static auto& devices = *new DeviceRegistry;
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

  void add_evictor(Evictor evict) {
    const std::scoped_lock lock(mutex_);
    evictors_.push_back(evict);
  }

  std::vector<Evictor> evictors() {
    const std::scoped_lock lock(mutex_);
    return evictors_;
  }

 private:
  DeviceRegistry() {
    on_fork_in_child([] {
      for (Device* device : instance().devices_) {
        if (!device->plugin().has_flag(FR_FORK_SAFE)) device->driver().mark_forked();
      }
    });
  }

  ForkSafeMutex mutex_;
  std::vector<Device*> devices_;
  std::vector<Evictor> evictors_;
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

Device& Device::get(Plugin& plugin, int32_t index, std::string name) {
  const std::vector<Device*> known = DeviceRegistry::instance().list();
  const auto found = std::ranges::find(known, name, &Device::name);
  return found != known.end() ? **found : *new Device(plugin, index, std::move(name));
}

void Device::close_all() {
  for (Device* device : DeviceRegistry::instance().list()) device->close();
}

Device::Device(Plugin& plugin, int32_t index, std::string name)
    : driver_(plugin, index, std::move(name)) {
  DeviceRegistry::instance().add(*this);
}

// Whatever code the plugin gives, to the user this is a device that cannot be opened.
void Device::open() {
  if (is_open_) return;
  driver_.open();
  try {
    const int64_t total = total_memory(driver_);
    if (plugin().streams() != nullptr) scheduler_ = std::make_unique<StreamScheduler>(driver_);
    allocator_ = std::make_unique<Allocator>(driver_, scheduler_.get(), total);
  } catch (const Error& error) {
    fail(ErrorKind::kDevice, error.what());
  }
  is_open_ = true;
}

// The plugin's caches are the dearest to refill, so they go last.
Block Device::allocate(int64_t size) {
  check_open();
  enum Attempt : uint8_t { kFirst, kAfterWaiting, kAfterEmptyingCaches };
  for (Attempt attempt = scheduler_ ? kFirst : kAfterWaiting;;) {
    try {
      return allocator_->allocate(size);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kOutOfMemory) throw;
      FR_CHECK(attempt != kAfterEmptyingCaches, kOutOfMemory, error.what(), " (", size,
               " bytes wanted, ", allocator_->usage().live, " in use by arrays)");
    }
    if (attempt == kFirst) {
      wait_until_idle();
      attempt = kAfterWaiting;
    } else {
      empty_cache();
      attempt = kAfterEmptyingCaches;
    }
  }
}

int64_t Device::round_workspace_size(int64_t size) const {
  constexpr int64_t kLargestRounded = int64_t{256} << 20;
  if (!is_host() || size > kLargestRounded) return size;
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(size)));
}

void Device::empty_cache() {
  check_open();
  wait_until_idle();
  for (const Evictor evict : DeviceRegistry::instance().evictors()) evict(*this);
  allocator_->empty_cache();
  if (const auto empty = plugin().table().empty_cache) {
    driver_.call_if_ready([&] { empty(driver_.handle()); });
  }
}

void Device::on_empty_cache(Evictor evict) { DeviceRegistry::instance().add_evictor(evict); }

void Device::wait_until_idle() {
  if (scheduler_) scheduler_->wait_until_idle();
}

void Device::synchronize() {
  driver_.check_ready();
  if (scheduler_) scheduler_->synchronize();
}

// False if work may still be running on a device that is not lost.
bool Device::finish_work() {
  for (int attempt = 0; attempt < kWaitsAtExit; ++attempt) {
    try {
      scheduler_->refuse_work();
      scheduler_->wait_until_idle();
      return true;
    } catch (const Error&) {
      if (driver_.state() == Driver::State::kLost) return true;
    }
  }
  return false;
}

void Device::close() {
  const auto close_device = plugin().table().close_device;
  const Driver::State state = driver_.state();
  if (state != Driver::State::kReady && state != Driver::State::kLost) return;
  if (!scheduler_ && close_device == nullptr) return;

  const bool may_tear_down = !scheduler_ || finish_work();
  const GilRelease no_gil;
  if (allocator_) allocator_->empty_cache();
  driver_.mark_closed();
  if (!may_tear_down) return;
  if (scheduler_) scheduler_->destroy_streams();
  if (close_device != nullptr) close_device(driver_.handle());
}

}  // namespace ferrule

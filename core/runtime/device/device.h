// A device: its driver, its streams if it has any, and its allocator.
#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "runtime/device/allocator.h"
#include "runtime/device/stream_scheduler.h"
#include "runtime/plugin/driver.h"

namespace ferrule {

class Device {
 public:
  // The one device of this name, which lives as long as the process. This does not open it or call
  // the plugin. Calls must not overlap.
  static Device& get(Plugin& plugin, int32_t index, std::string name);

  // Calls must not overlap. After Ctrl-C or a failure, another call resumes where that one stopped.
  void open();

  // Stays true once the device is lost, forked or closed.
  bool is_open() const { return is_open_; }
  void check_open() const { FR_CHECK(is_open(), kDevice, name(), " is not open"); }

  // For exit: waits for and closes each device whose plugin needs that. Later frees are harmless.
  static void close_all();

  const std::string& name() const { return driver_.name(); }
  Plugin& plugin() const { return driver_.plugin(); }
  bool is_host() const { return plugin().has_flag(FR_HOST); }
  Driver& driver() { return driver_; }
  StreamScheduler* scheduler() { return scheduler_.get(); }
  Allocator& allocator() { return *allocator_; }  // Only once it is open.

  // Throws out-of-memory only after queued work has finished and empty_cache has not helped.
  Block allocate(int64_t size);

  // What to allocate for a workspace or an arena of `size` bytes. On the host, where untouched
  // pages cost nothing, it is a power of two, so that runs on different shapes share cached blocks.
  int64_t round_workspace_size(int64_t size) const;

  // Waits until idle, then empties the caches of the layers above, the allocator and the plugin.
  void empty_cache();

  // Has empty_cache call `evict` first, for every device. `evict` must not call the embedder.
  static void on_empty_cache(void (*evict)(const Device&));

  // Waits for all queued work, and leaves its failures to a later wait.
  void wait_until_idle();

  // Waits for all queued work, and throws a failure that no wait has thrown yet.
  void synchronize();

 private:
  Device(Plugin& plugin, int32_t index, std::string name);
  bool finish_work();
  void close();

  Driver driver_;
  std::unique_ptr<StreamScheduler> scheduler_;
  std::unique_ptr<Allocator> allocator_;
  std::atomic<bool> is_open_ = false;
};

}  // namespace ferrule

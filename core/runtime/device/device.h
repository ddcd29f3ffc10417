// An open device: its driver, its streams if it has any, and its memory.
#pragma once

#include <memory>
#include <string>

#include "runtime/device/allocator.h"
#include "runtime/device/stream_scheduler.h"
#include "runtime/plugin/driver.h"

namespace ferrule {

class Device {
 public:
  // A device lives as long as the process. Opens must not overlap, and one that is repeated, as
  // after Ctrl-C or a failure, goes on from where the last one stopped.
  static Device& open(Plugin& plugin, int32_t index, std::string name);

  // For exit: drains and closes each device whose plugin needs that. Later frees are harmless.
  static void close_all();

  const std::string& name() const { return driver_.name(); }
  Plugin& plugin() const { return driver_.plugin(); }
  bool is_host() const { return plugin().has_flag(FR_HOST); }
  Driver& driver() { return driver_; }
  StreamScheduler* scheduler() { return scheduler_.get(); }
  Allocator& allocator() { return *allocator_; }

  // Runs out of memory only once queued work has finished and the cache is empty.
  Block allocate(int64_t size);

  // Waits for all queued work, and leaves its failures to a later wait.
  void wait_until_idle();

  // Waits for all queued work, and raises a failure that no wait has raised yet.
  void synchronize();

 private:
  Device(Plugin& plugin, int32_t index, std::string name);
  void start();
  bool finish_work();
  void close();

  Driver driver_;
  std::unique_ptr<StreamScheduler> scheduler_;
  std::unique_ptr<Allocator> allocator_;  // Null until start() has succeeded.
};

}  // namespace ferrule

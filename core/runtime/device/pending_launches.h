// The launches and copies that are queued on a device and not yet known to have finished.
//
// A plugin reports only which launch failed. Retiring the entries in order propagates that failure:
// it poisons each storage that the launch wrote, or that was computed from one, and no other.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "runtime/base/small_vector.h"
#include "runtime/device/block.h"
#include "runtime/plugin/driver.h"

namespace ferrule {

// FrRuntime.report_failure.
void report_failure(uint64_t call_id, FrCode code, const char* message) noexcept;

// Not thread-safe: the StreamScheduler's lock guards it.
class PendingLaunches {
 public:
  // One launch inside the replay of a captured plan. Its storages are indices into Entry::reads.
  // The index just past those stands for the replay's temporaries.
  struct SubLaunch {
    const char* name;
    std::vector<size_t> reads;
    std::vector<size_t> writes;
  };
  using SubLaunches = std::vector<SubLaunch>;

  struct Entry {
    const char* name;
    uint64_t call_id;
    uint64_t thread;
    SmallVector<std::shared_ptr<ErrorState>, 3> reads;
    SmallVector<std::shared_ptr<ErrorState>, 1> writes;
    std::shared_ptr<const void> kept_alive;  // Such as the host memory of a copy.
    int64_t kept_bytes = 0;
    std::shared_ptr<const SubLaunches> sub_launches;  // Their call ids count up from call_id.
  };

  explicit PendingLaunches(Driver& driver) : driver_(driver) {}

  // The reference is valid until the entry is retired.
  Entry& append(const char* name);
  void keep_alive(Entry& entry, std::shared_ptr<const void> object, int64_t bytes);

  // Also gives the entry a new call_id, which is that of the first sub-launch.
  static void set_sub_launches(Entry& entry, std::shared_ptr<const SubLaunches> sub_launches);

  size_t size() const { return entries_.size(); }
  int64_t kept_bytes() const { return kept_bytes_; }

  // Removes the oldest `count` entries, which have finished, and propagates their failures.
  void retire(uint64_t count) noexcept;

  // The first failure of this thread's launches that no wait has thrown yet. Later ones are
  // dropped, though reading their poisoned storages still throws them.
  std::shared_ptr<const Error> take_unreported_error();

  // The same for the launches of every thread.
  std::shared_ptr<const Error> take_any_unreported_error();

 private:
  template <class Reads, class Writes, class StateOf>
  void propagate_failure(uint64_t thread, const char* name, uint64_t call_id, const Reads& reads,
                         const Writes& writes, StateOf state_of);

  Driver& driver_;
  std::deque<Entry> entries_;
  int64_t kept_bytes_ = 0;
  std::map<uint64_t, std::shared_ptr<const Error>> unreported_;  // By thread.

  // Stands in for a failure when the host has no memory to describe it.
  const std::shared_ptr<const Error> no_memory_error_ = std::make_shared<Error>(
      ErrorKind::kOutOfMemory, str_cat("a launch on ", driver_.name(), " failed: ", kNoHostMemory));
};

}  // namespace ferrule

// The work that a device has been given and is not known to have finished, and its failures.
//
// A plugin reports only which launch failed. Replaying the log in order spreads that failure to
// each array computed from what the launch wrote, and to no other.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "runtime/device/block.h"
#include "runtime/plugin/driver.h"

namespace ferrule {

// FrRuntime.report_failure.
void report_failure(uint64_t call_id, FrCode code, const char* message);

// Not thread-safe: the StreamScheduler guards it.
class PendingLaunches {
 public:
  // One launch among several that are one piece of work. Its arrays are places in Work::reads, or
  // the place just past those, which is the work's own temporary memory.
  struct Part {
    const char* name;
    std::vector<size_t> reads;
    std::vector<size_t> writes;
  };
  using Parts = std::vector<Part>;

  struct Work {
    const char* name;
    uint64_t call_id;
    uint64_t thread;
    SmallVector<std::shared_ptr<ErrorState>, 3> reads;
    SmallVector<std::shared_ptr<ErrorState>, 1> writes;
    std::shared_ptr<const void> staging;  // Host memory that a copy uses.
    int64_t staged_bytes = 0;
    std::shared_ptr<const Parts> parts;  // Their ids count from call_id.
  };

  explicit PendingLaunches(Driver& driver) : driver_(driver) {}

  // The entry stays where it is until it is retired.
  Work& append(const char* name);
  void stage(Work& work, std::shared_ptr<const void> memory, int64_t bytes);

  // Gives the work a new call_id, which is that of its first part.
  static void divide(Work& work, std::shared_ptr<const Parts> parts);

  size_t size() const { return pending_.size(); }
  int64_t staged_bytes() const { return staged_bytes_; }

  // The oldest `count` entries are done.
  void retire(uint64_t count);

  // The first failure of this thread's work that no wait has raised yet. Later ones are dropped,
  // though their arrays still raise them.
  std::shared_ptr<const Error> take_unraised();

  // The same for the work of every thread.
  std::shared_ptr<const Error> take_any_unraised();

 private:
  template <class Arrays, class WrittenArrays, class HealthOf>
  void spread_failure(const Work& work, const char* name, uint64_t call_id, const Arrays& reads,
                      const WrittenArrays& writes, HealthOf health_of);

  Driver& driver_;
  std::deque<Work> pending_;
  int64_t staged_bytes_ = 0;
  std::map<uint64_t, std::shared_ptr<const Error>> unraised_;  // By thread.
};

}  // namespace ferrule

// The compute stream and the copy stream of one device, which all threads share, and the events
// that order them.
//
// Each submission takes the next sequence number. A block holds the number of its last use on each
// stream, and work on the other stream first waits for an event recorded after that. This one rule
// orders both the data that passes between the streams and the reuse of cached memory.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>

#include "runtime/device/pending_launches.h"
#include "runtime/device/storage.h"

namespace ferrule {

class StreamScheduler {
 public:
  // Queues one launch or copy. It holds the scheduler's lock, so nothing may wait while it exists.
  class Submission {
   public:
    Submission(StreamScheduler& scheduler, StreamId stream_id, const char* name);

    FrStream* stream() const { return scheduler_.streams_[stream_id_].handle; }
    uint64_t call_id() const { return entry_.call_id; }

    // Call these before handing the work to the plugin. `use` only orders the streams, while `read`
    // and `write` also propagate failures.
    void use(Block& block);
    void read(Storage& storage);
    void write(Storage& storage);
    void keep_alive(std::shared_ptr<const void> object, int64_t bytes);
    void set_sub_launches(std::shared_ptr<const PendingLaunches::SubLaunches> sub_launches) {
      PendingLaunches::set_sub_launches(entry_, std::move(sub_launches));
    }

   private:
    StreamScheduler& scheduler_;
    StreamId stream_id_;
    std::unique_lock<std::mutex> lock_;
    PendingLaunches::Entry& entry_;
  };

  explicit StreamScheduler(Driver& driver);

  // Waits while too much work is in flight. Call it before each Submission, holding the GIL.
  void throttle();

  // Waits for all the work queued so far. Its failures are kept for the next two functions to
  // throw.
  void wait_until_idle();

  // Waits until idle, then throws a failure that no wait has thrown yet, whichever thread's it is.
  void synchronize();

  // Waits until idle, then throws if the storage is poisoned, or if a launch of this thread failed.
  void wait_to_read(const Storage& storage);

  bool is_idle(const Block& block) const {
    return std::max(block.last_use[kComputeStream], block.last_use[kCopyStream]) <= retired_;
  }

  // For exit: refuse new work, wait until idle, and destroy the streams once the driver is closed.
  void refuse_work();
  void destroy_streams();

 private:
  using Event = std::shared_ptr<FrEvent>;

  struct Stream {
    FrStream* handle = nullptr;
    uint64_t last_work = 0;  // These three are sequence numbers.
    uint64_t recorded = 0;   // The last work that `event` follows.
    uint64_t awaited = 0;    // The other stream's last work that this one has waited for.
    std::optional<Event> event;
  };

  // When these events are complete, so is all the work up to `sequence`.
  struct Checkpoint {
    uint64_t sequence;
    SmallVector<Event, 2> events;
  };

  // These need the lock.
  PendingLaunches::Entry& begin_submission(StreamId stream_id, const char* name);
  Event event_after_last_work(Stream& stream);
  void add_checkpoint();
  void retire(uint64_t sequence);
  void wait_and_retire(Checkpoint checkpoint, std::unique_lock<std::mutex>& lock);

  std::unique_lock<std::mutex> lock();
  bool is_complete(const Checkpoint& checkpoint, int64_t timeout_ns);

  Driver& driver_;
  const FrStreams& table_;

  std::mutex mutex_;
  std::array<Stream, 2> streams_;
  PendingLaunches pending_;
  std::deque<Checkpoint> checkpoints_;
  uint64_t submitted_ = 0;
  uint64_t checkpointed_ = 0;
  std::atomic<uint64_t> retired_ = 0;
  bool refusing_ = false;
};

}  // namespace ferrule

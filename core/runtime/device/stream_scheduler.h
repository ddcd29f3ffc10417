// The two streams of one device, shared by all threads, and the events that order them.
//
// Each piece of work takes the next position. A block remembers the position of its last use on
// each stream, and work on the other stream first waits for an event recorded after that. This one
// rule orders both the data that passes between the streams and the reuse of cached memory.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>

#include "runtime/device/pending_launches.h"

namespace ferrule {

class StreamScheduler {
 public:
  // Queues one piece of work. It holds the queue's lock, so nothing may wait while it exists.
  class Submission {
   public:
    Submission(StreamScheduler& scheduler, StreamId lane, const char* name);

    FrStream* stream() const { return scheduler_.streams_[lane_].handle; }
    uint64_t call_id() const { return work_.call_id; }

    // Each must come before the work is handed to the plugin.
    void use(Block& block);
    void read(Storage& storage);
    void write(Storage& storage);
    void stage(std::shared_ptr<const void> host_memory, int64_t bytes);
    void divide(std::shared_ptr<const PendingLaunches::Parts> parts) {
      PendingLaunches::divide(work_, std::move(parts));
    }

   private:
    StreamScheduler& scheduler_;
    StreamId lane_;
    std::unique_lock<std::mutex> lock_;
    PendingLaunches::Work& work_;
  };

  explicit StreamScheduler(Driver& driver);

  // Waits while too much is in flight. It comes before each Submission, outside any GilRelease
  // scope.
  void throttle();

  // Waits for all work queued so far. Failures of that work are kept for the next two.
  void wait_until_idle();

  // Drains, then raises a failure that no wait has raised yet, whichever thread's it is.
  void synchronize();

  // Drains, then raises if the storage is ruined, or if other work of this thread has failed.
  void wait_to_read(const Storage& storage);

  bool is_idle(const Block& block) const {
    return std::max(block.last_use[kComputeStream], block.last_use[kCopyStream]) <= retired_;
  }

  // For exit: refuse new work, then wait_until_idle, then destroy the streams once the driver is
  // closed.
  void refuse_work();
  void destroy_streams();

 private:
  using Event = std::shared_ptr<FrEvent>;

  struct Stream {
    FrStream* handle = nullptr;
    uint64_t last_work = 0;  // Positions, all three.
    uint64_t recorded = 0;   // How far `event` covers this stream.
    uint64_t awaited = 0;    // How far this stream has waited for the other.
    std::optional<Event> event;
  };

  // When these events are complete, so is all work up to the position.
  struct Checkpoint {
    uint64_t position;
    SmallVector<Event, 2> events;
  };

  // These need the lock.
  PendingLaunches::Work& begin_work(StreamId lane, const char* name);
  Event event_after_last_work(Stream& stream);
  void add_checkpoint();
  void retire(uint64_t position);
  void wait_and_retire(Checkpoint checkpoint, std::unique_lock<std::mutex>& lock);

  std::unique_lock<std::mutex> lock();
  bool is_complete(const Checkpoint& checkpoint, int64_t timeout_ns);

  Driver& driver_;
  const FrStreams& table_;

  std::mutex mutex_;
  std::array<Stream, 2> streams_;
  PendingLaunches log_;
  std::deque<Checkpoint> checkpoints_;
  uint64_t submitted_ = 0;
  uint64_t checkpointed_ = 0;
  std::atomic<uint64_t> retired_ = 0;
  bool refusing_ = false;
};

}  // namespace ferrule

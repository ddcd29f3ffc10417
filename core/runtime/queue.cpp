#include "runtime/queue.h"

#include <chrono>
#include <thread>
#include <utility>

#include "runtime/embedder.h"

namespace ferrule {
namespace {

using namespace std::chrono_literals;

// An event per launch would double the cost of small kernels, so progress is sampled.
constexpr uint64_t kCheckpointInterval = 128;

// How far the host may run ahead of the device.
constexpr size_t kMostPendingWork = 2048;
constexpr int64_t kMostStagedBytes = int64_t{128} << 20;

// How long a wait goes without looking for Ctrl-C.
constexpr std::chrono::nanoseconds kWaitSlice = 20ms;

}  // namespace

Queue::Submission::Submission(Queue& queue, Lane lane, const char* name)
    : queue_(queue), lane_(lane), lock_(queue.lock()), work_(queue.begin_work(lane, name)) {}

void Queue::Submission::use(Block& block) {
  const Lane other_lane = lane_ == kCompute ? kCopy : kCompute;
  Stream& own = queue_.streams_[lane_];
  if (block.last_use[other_lane] > std::max(own.awaited, queue_.retired_.load())) {
    Stream& other = queue_.streams_[other_lane];
    const Event event = queue_.event_after_last_work(other);
    queue_.driver_.call("wait_event", [&](FrError* error) {
      return queue_.table_.wait_event(queue_.driver_.handle(), own.handle, event.get(), error);
    });
    own.awaited = other.last_work;
  }
  block.last_use[lane_] = own.last_work;
}

void Queue::Submission::read(Storage& storage) {
  use(storage.block);
  work_.reads.push_back(storage.health);
}

void Queue::Submission::write(Storage& storage) {
  use(storage.block);
  work_.writes.push_back(storage.health);
}

void Queue::Submission::stage(std::shared_ptr<const void> host_memory, int64_t bytes) {
  queue_.log_.stage(work_, std::move(host_memory), bytes);
}

Queue::Queue(Driver& driver) : driver_(driver), table_(*driver.plugin().streams()), log_(driver) {
  const auto create = [&](Lane lane) {
    driver_.call("create_stream", [&](FrError* error) {
      return table_.create_stream(driver_.handle(), &streams_[lane].handle, error);
    });
  };
  create(kCompute);
  try {
    create(kCopy);
  } catch (const Error&) {
    table_.destroy_stream(driver_.handle(), streams_[kCompute].handle);
    throw;
  }
}

void Queue::throttle() {
  std::unique_lock held = lock();
  if (submitted_ - checkpointed_ >= kCheckpointInterval) {
    add_checkpoint();
    while (!checkpoints_.empty() && is_complete(checkpoints_.front(), 0)) {
      retire(checkpoints_.front().position);
    }
  }
  while (log_.size() > kMostPendingWork || log_.staged_bytes() > kMostStagedBytes) {
    if (checkpoints_.empty()) add_checkpoint();
    wait_and_retire(checkpoints_.front(), held);
  }
}

void Queue::drain() {
  std::unique_lock held = lock();
  if (retired_ == submitted_) return;
  if (checkpointed_ < submitted_) add_checkpoint();
  wait_and_retire(checkpoints_.back(), held);
}

void Queue::synchronize() {
  drain();
  const std::unique_lock held = lock();
  if (const auto failure = log_.take_any_unraised()) throw Error(*failure);
}

void Queue::wait_to_read(const Storage& storage) {
  drain();
  const std::unique_lock held = lock();
  const auto unraised = log_.take_unraised();
  if (storage.health->failure) throw Error(*storage.health->failure);
  if (unraised) throw Error(*unraised);
}

void Queue::refuse_work() {
  const std::unique_lock held = lock();
  refusing_ = true;
}

void Queue::destroy_streams() {
  for (const Stream& stream : streams_) table_.destroy_stream(driver_.handle(), stream.handle);
}

WorkLog::Work& Queue::begin_work(Lane lane, const char* name) {
  FR_CHECK(!refusing_, kDevice, driver_.name(), " is closing, because the process is exiting");
  WorkLog::Work& work = log_.append(name);
  streams_[lane].last_work = ++submitted_;
  return work;
}

Queue::Event Queue::event_after_last_work(Stream& stream) {
  if (!stream.event || stream.recorded < stream.last_work) {
    FrEvent* event = nullptr;
    driver_.call("record_event", [&](FrError* error) {
      return table_.record_event(driver_.handle(), stream.handle, &event, error);
    });
    stream.event = Event(event, [this](FrEvent* done) {
      driver_.call_if_ready([&] { table_.release_event(driver_.handle(), done); });
    });
    stream.recorded = stream.last_work;
  }
  return *stream.event;
}

void Queue::add_checkpoint() {
  Checkpoint checkpoint{submitted_, {}};
  for (Stream& stream : streams_) {
    if (stream.last_work > retired_) checkpoint.events.push_back(event_after_last_work(stream));
  }
  checkpoints_.push_back(std::move(checkpoint));
  checkpointed_ = submitted_;
}

void Queue::retire(uint64_t position) {
  if (position <= retired_) return;
  log_.retire(position - retired_);
  retired_ = position;
  while (!checkpoints_.empty() && checkpoints_.front().position <= position) {
    checkpoints_.pop_front();
  }
  for (Stream& stream : streams_) {
    if (stream.recorded <= position) stream.event.reset();
  }
}

// The checkpoint is a copy, since another thread may retire the original during the wait.
// NOLINTNEXTLINE(performance-unnecessary-value-param)
void Queue::wait_and_retire(Checkpoint checkpoint, std::unique_lock<std::mutex>& lock) {
  using Clock = std::chrono::steady_clock;
  lock.unlock();
  const Clock::time_point start = Clock::now();
  for (bool complete = is_complete(checkpoint, 0); !complete;) {
    embedder().check_interrupt();
    const Blocking blocking;
    const Clock::time_point slice_end = Clock::now() + kWaitSlice;
    while (!(complete = is_complete(checkpoint, kWaitSlice.count())) && Clock::now() < slice_end) {
      // The plugin does not block. Spin briefly, then nap for a small share of the time so far.
      const Clock::duration nap = std::min<Clock::duration>((Clock::now() - start) / 16, 1ms);
      nap < 20us ? std::this_thread::yield() : std::this_thread::sleep_for(nap);
    }
  }
  lock.lock();
  retire(checkpoint.position);
}

// The check comes first because in a forked child the mutex may be held for ever.
std::unique_lock<std::mutex> Queue::lock() {
  driver_.check_ready();
  return std::unique_lock(mutex_);
}

bool Queue::is_complete(const Checkpoint& checkpoint, int64_t timeout_ns) {
  return std::ranges::all_of(checkpoint.events, [&](const Event& event) {
    FrCode code = FR_OK;
    driver_.call("wait", [&](FrError* error) {
      code = table_.poll_event(driver_.handle(), event.get(), timeout_ns, error);
      return code == FR_OK || code == FR_PENDING ? FR_OK : FR_DEVICE_LOST;
    });
    return code == FR_OK;
  });
}

}  // namespace ferrule

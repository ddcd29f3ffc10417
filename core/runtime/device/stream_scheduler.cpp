#include "runtime/device/stream_scheduler.h"

#include <chrono>
#include <thread>
#include <utility>

#include "runtime/base/interpreter.h"

namespace ferrule {
namespace {

using namespace std::chrono_literals;

// An event per launch would double the cost of small kernels, so progress is sampled.
constexpr uint64_t kCheckpointInterval = 128;

// How far the host may run ahead of the device.
constexpr size_t kMaxPendingLaunches = 2048;
constexpr int64_t kMaxKeptBytes = int64_t{128} << 20;

// How long a wait goes without looking for Ctrl-C.
constexpr std::chrono::nanoseconds kWaitSlice = 20ms;

}  // namespace

StreamScheduler::Submission::Submission(StreamScheduler& scheduler, StreamId stream_id,
                                        const char* name)
    : scheduler_(scheduler),
      stream_id_(stream_id),
      lock_(scheduler.lock()),
      entry_(scheduler.begin_submission(stream_id, name)) {}

void StreamScheduler::Submission::use(Block& block) {
  const StreamId other_id = stream_id_ == kComputeStream ? kCopyStream : kComputeStream;
  Stream& own = scheduler_.streams_[stream_id_];
  if (block.last_use[other_id] > std::max(own.awaited, scheduler_.retired_.load())) {
    Stream& other = scheduler_.streams_[other_id];
    const Event event = scheduler_.event_after_last_work(other);
    scheduler_.driver_.call("wait_event", [&](FrError* error) {
      return scheduler_.table_.wait_event(scheduler_.driver_.handle(), own.handle, event.get(),
                                          error);
    });
    own.awaited = other.last_work;
  }
  block.last_use[stream_id_] = own.last_work;
}

void StreamScheduler::Submission::read(Storage& storage) {
  use(storage.block);
  entry_.reads.push_back(storage.error_state);
}

void StreamScheduler::Submission::write(Storage& storage) {
  use(storage.block);
  entry_.writes.push_back(storage.error_state);
}

void StreamScheduler::Submission::keep_alive(std::shared_ptr<const void> object, int64_t bytes) {
  scheduler_.pending_.keep_alive(entry_, std::move(object), bytes);
}

StreamScheduler::StreamScheduler(Driver& driver)
    : driver_(driver), table_(*driver.plugin().streams()), pending_(driver) {
  const auto create = [&](StreamId stream_id) {
    driver_.call("create_stream", [&](FrError* error) {
      return table_.create_stream(driver_.handle(), &streams_[stream_id].handle, error);
    });
  };
  create(kComputeStream);
  try {
    create(kCopyStream);
  } catch (const Error&) {
    table_.destroy_stream(driver_.handle(), streams_[kComputeStream].handle);
    throw;
  }
}

void StreamScheduler::throttle() {
  std::unique_lock held = lock();
  if (submitted_ - checkpointed_ >= kCheckpointInterval) {
    add_checkpoint();
    while (!checkpoints_.empty() && is_complete(checkpoints_.front(), 0)) {
      retire(checkpoints_.front().sequence);
    }
  }
  while (pending_.size() > kMaxPendingLaunches || pending_.kept_bytes() > kMaxKeptBytes) {
    if (checkpoints_.empty()) add_checkpoint();
    wait_and_retire(checkpoints_.front(), held);
  }
}

void StreamScheduler::wait_until_idle() {
  std::unique_lock held = lock();
  if (retired_ == submitted_) return;
  if (checkpointed_ < submitted_) add_checkpoint();
  wait_and_retire(checkpoints_.back(), held);
}

void StreamScheduler::synchronize() {
  wait_until_idle();
  const std::unique_lock held = lock();
  if (const auto failure = pending_.take_any_unreported_error()) throw Error(*failure);
}

void StreamScheduler::wait_to_read(const Storage& storage) {
  wait_until_idle();
  const std::unique_lock held = lock();
  const auto unreported = pending_.take_unreported_error();
  if (storage.error_state->failure) throw Error(*storage.error_state->failure);
  if (unreported) throw Error(*unreported);
}

void StreamScheduler::refuse_work() {
  const std::unique_lock held = lock();
  refusing_ = true;
}

void StreamScheduler::destroy_streams() {
  for (const Stream& stream : streams_) table_.destroy_stream(driver_.handle(), stream.handle);
}

PendingLaunches::Entry& StreamScheduler::begin_submission(StreamId stream_id, const char* name) {
  FR_CHECK(!refusing_, kDevice, driver_.name(), " is closing, because the process is exiting");
  PendingLaunches::Entry& entry = pending_.append(name);
  streams_[stream_id].last_work = ++submitted_;
  return entry;
}

StreamScheduler::Event StreamScheduler::event_after_last_work(Stream& stream) {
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

void StreamScheduler::add_checkpoint() {
  Checkpoint checkpoint{submitted_, {}};
  for (Stream& stream : streams_) {
    if (stream.last_work > retired_) checkpoint.events.push_back(event_after_last_work(stream));
  }
  checkpoints_.push_back(std::move(checkpoint));
  checkpointed_ = submitted_;
}

void StreamScheduler::retire(uint64_t sequence) {
  if (sequence <= retired_) return;
  pending_.retire(sequence - retired_);
  retired_ = sequence;
  while (!checkpoints_.empty() && checkpoints_.front().sequence <= sequence) {
    checkpoints_.pop_front();
  }
  for (Stream& stream : streams_) {
    if (stream.recorded <= sequence) stream.event.reset();
  }
}

// The checkpoint is a copy, since another thread may retire the original during the wait.
// NOLINTNEXTLINE(performance-unnecessary-value-param)
void StreamScheduler::wait_and_retire(Checkpoint checkpoint, std::unique_lock<std::mutex>& lock) {
  using Clock = std::chrono::steady_clock;
  lock.unlock();
  const Clock::time_point start = Clock::now();
  for (bool complete = is_complete(checkpoint, 0); !complete;) {
    interpreter().check_signals();
    const GilRelease no_gil;
    const Clock::time_point slice_end = Clock::now() + kWaitSlice;
    while (!(complete = is_complete(checkpoint, kWaitSlice.count())) && Clock::now() < slice_end) {
      // The plugin's poll does not block. Spin briefly, then sleep for 1/16 of the time so far.
      const Clock::duration nap = std::min<Clock::duration>((Clock::now() - start) / 16, 1ms);
      nap < 20us ? std::this_thread::yield() : std::this_thread::sleep_for(nap);
    }
  }
  lock.lock();
  retire(checkpoint.sequence);
}

// The check comes first because in a forked child the mutex may be held for ever.
std::unique_lock<std::mutex> StreamScheduler::lock() {
  driver_.check_ready();
  return std::unique_lock(mutex_);
}

bool StreamScheduler::is_complete(const Checkpoint& checkpoint, int64_t timeout_ns) {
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

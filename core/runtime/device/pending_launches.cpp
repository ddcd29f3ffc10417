#include "runtime/device/pending_launches.h"

#include <algorithm>
#include <atomic>
#include <new>
#include <optional>
#include <utility>

#include "runtime/base/platform.h"

namespace ferrule {
namespace {

// Holds the failures that plugins report from their own threads, until those launches are retired.
class FailureReports {
 public:
  struct Report {
    FrCode code;
    std::string message;
  };

  void add(uint64_t call_id, FrCode code, const PluginError& error) noexcept {
    const std::scoped_lock lock(mutex_);
    try {
      by_call_.try_emplace(call_id, Report{code, error.message_for(code)});
    } catch (const std::bad_alloc&) {
      first_dropped_ = std::min(first_dropped_, call_id);
      last_dropped_ = std::max(last_dropped_, call_id);
    }
    any_ = true;
  }

  std::optional<Report> take(uint64_t call_id) {
    if (!any_) return std::nullopt;
    const std::scoped_lock lock(mutex_);
    auto node = by_call_.extract(call_id);
    any_ = !by_call_.empty() || last_dropped_ != 0;
    if (node) return std::move(node.mapped());
    if (call_id < first_dropped_ || call_id > last_dropped_) return std::nullopt;
    return Report{FR_OUT_OF_MEMORY, "out of memory"};  // Short enough not to allocate.
  }

 private:
  ForkSafeMutex mutex_;
  std::map<uint64_t, Report> by_call_;
  // The range of the reports that there was no memory to store. Every launch in it counts as
  // failed.
  uint64_t first_dropped_ = UINT64_MAX;
  uint64_t last_dropped_ = 0;
  std::atomic<bool> any_ = false;
};

// Created as the library loads, so that no report has to allocate it.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
FailureReports& failure_reports = *new FailureReports;

std::atomic<uint64_t> last_call_id = 0;

// Beyond so many threads, the oldest one's failure is thrown only by reads of poisoned storage.
constexpr size_t kMaxUnreported = 1024;

// Unlike std::thread::id, this is never reused after a thread has ended.
uint64_t this_thread() {
  static std::atomic<uint64_t> last = 0;
  static thread_local const uint64_t number = ++last;
  return number;
}

}  // namespace

void report_failure(uint64_t call_id, FrCode code, const char* message) noexcept {
  PluginError error;
  if (message != nullptr) fr_fail(&error, code, message);
  failure_reports.add(call_id, code, error);
}

PendingLaunches::Entry& PendingLaunches::append(const char* name) {
  Entry& entry = entries_.emplace_back();
  entry.name = name;
  entry.call_id = ++last_call_id;
  entry.thread = this_thread();
  return entry;
}

void PendingLaunches::keep_alive(Entry& entry, std::shared_ptr<const void> object, int64_t bytes) {
  entry.kept_alive = std::move(object);
  entry.kept_bytes = bytes;
  kept_bytes_ += bytes;
}

void PendingLaunches::set_sub_launches(Entry& entry,
                                       std::shared_ptr<const SubLaunches> sub_launches) {
  entry.call_id = last_call_id.fetch_add(sub_launches->size()) + 1;
  entry.sub_launches = std::move(sub_launches);
}

template <class Reads, class Writes, class StateOf>
void PendingLaunches::propagate_failure(uint64_t thread, const char* name, uint64_t call_id,
                                        const Reads& reads, const Writes& writes,
                                        StateOf state_of) {
  std::shared_ptr<const Error> failure;
  for (const auto& storage : reads) {
    if (!failure) failure = state_of(storage).failure;
  }
  // A launch on poisoned inputs may well fail too, but the first cause is the one to report.
  const auto report = failure_reports.take(call_id);
  if (report && (!failure || report->code == FR_DEVICE_LOST)) {
    try {
      failure = std::make_shared<Error>(driver_.on_failure(name, report->code, report->message));
      unreported_.try_emplace(thread, failure);
    } catch (const std::bad_alloc&) {
      if (!failure) failure = no_memory_error_;
    }
    if (unreported_.size() > kMaxUnreported) unreported_.erase(unreported_.begin());
  }
  for (const auto& storage : writes) {
    if (ErrorState& state = state_of(storage); !state.failure) state.failure = failure;
  }
}

void PendingLaunches::retire(uint64_t count) noexcept {
  for (; count > 0; --count, entries_.pop_front()) {
    const Entry& entry = entries_.front();
    kept_bytes_ -= entry.kept_bytes;
    if (!entry.sub_launches) {
      propagate_failure(entry.thread, entry.name, entry.call_id, entry.reads, entry.writes,
                        [](const auto& state) -> ErrorState& { return *state; });
      continue;
    }
    ErrorState temporaries;
    const auto state_at = [&](size_t index) -> ErrorState& {
      return index < entry.reads.size() ? *entry.reads[index] : temporaries;
    };
    for (uint64_t call_id = entry.call_id; const SubLaunch& launch : *entry.sub_launches) {
      propagate_failure(entry.thread, launch.name, call_id++, launch.reads, launch.writes,
                        state_at);
    }
  }
}

std::shared_ptr<const Error> PendingLaunches::take_unreported_error() {
  const auto node = unreported_.extract(this_thread());
  return node ? node.mapped() : nullptr;
}

std::shared_ptr<const Error> PendingLaunches::take_any_unreported_error() {
  if (auto own = take_unreported_error()) return own;
  return unreported_.empty() ? nullptr : unreported_.extract(unreported_.begin()).mapped();
}

}  // namespace ferrule

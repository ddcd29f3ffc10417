#include "runtime/device/pending_launches.h"

#include <atomic>
#include <optional>
#include <utility>

#include "runtime/base/platform.h"

namespace ferrule {
namespace {

// Failures that plugins have reported, from their own threads, until the work is retired.
class Reports {
 public:
  struct Report {
    FrCode code;
    std::string message;
  };

  static Reports& instance() {
    static auto& reports = *new Reports;
    return reports;
  }

  void add(uint64_t call_id, const Report& report) {
    const std::scoped_lock lock(mutex_);
    by_call_.try_emplace(call_id, report);
    any_ = true;
  }

  std::optional<Report> take(uint64_t call_id) {
    if (!any_) return std::nullopt;
    const std::scoped_lock lock(mutex_);
    auto node = by_call_.extract(call_id);
    any_ = !by_call_.empty();
    if (!node) return std::nullopt;
    return std::move(node.mapped());
  }

 private:
  ForkSafeMutex mutex_;
  std::map<uint64_t, Report> by_call_;
  std::atomic<bool> any_ = false;
};

std::atomic<uint64_t> last_call_id = 0;

// Beyond so many threads, the oldest one's failure is left to its arrays to raise.
constexpr size_t kMostUnraised = 1024;

// Unlike std::thread::id, this never passes from a thread that has ended to a new one.
uint64_t this_thread() {
  static std::atomic<uint64_t> last = 0;
  static thread_local const uint64_t number = ++last;
  return number;
}

}  // namespace

void report_failure(uint64_t call_id, FrCode code, const char* message) {
  PluginError error;
  if (message != nullptr) fr_fail(&error, code, message);
  Reports::instance().add(call_id, {code, error.explain(code)});
}

PendingLaunches::Work& PendingLaunches::append(const char* name) {
  Work& work = pending_.emplace_back();
  work.name = name;
  work.call_id = ++last_call_id;
  work.thread = this_thread();
  return work;
}

void PendingLaunches::stage(Work& work, std::shared_ptr<const void> memory, int64_t bytes) {
  work.staging = std::move(memory);
  work.staged_bytes = bytes;
  staged_bytes_ += bytes;
}

void PendingLaunches::divide(Work& work, std::shared_ptr<const Parts> parts) {
  work.call_id = last_call_id.fetch_add(parts->size()) + 1;
  work.parts = std::move(parts);
}

template <class Arrays, class WrittenArrays, class HealthOf>
void PendingLaunches::spread_failure(const Work& work, const char* name, uint64_t call_id,
                                     const Arrays& reads, const WrittenArrays& writes,
                                     HealthOf health_of) {
  std::shared_ptr<const Error> failure;
  for (const auto& array : reads) {
    if (!failure) failure = health_of(array).failure;
  }
  // Work on ruined inputs may well fail too, but the first cause is the one worth telling.
  const auto report = Reports::instance().take(call_id);
  if (report && (!failure || report->code == FR_DEVICE_LOST)) {
    failure = std::make_shared<Error>(driver_.note_failure(name, report->code, report->message));
    unraised_.try_emplace(work.thread, failure);
    if (unraised_.size() > kMostUnraised) unraised_.erase(unraised_.begin());
  }
  for (const auto& array : writes) {
    if (ErrorState& error_state = health_of(array); !error_state.failure)
      error_state.failure = failure;
  }
}

void PendingLaunches::retire(uint64_t count) {
  for (; count > 0; --count, pending_.pop_front()) {
    const Work& work = pending_.front();
    staged_bytes_ -= work.staged_bytes;
    if (!work.parts) {
      spread_failure(work, work.name, work.call_id, work.reads, work.writes,
                     [](const auto& error_state) -> ErrorState& { return *error_state; });
      continue;
    }
    ErrorState temporaries;
    const auto health_at = [&](size_t place) -> ErrorState& {
      return place < work.reads.size() ? *work.reads[place] : temporaries;
    };
    for (uint64_t call_id = work.call_id; const Part& part : *work.parts) {
      spread_failure(work, part.name, call_id++, part.reads, part.writes, health_at);
    }
  }
}

std::shared_ptr<const Error> PendingLaunches::take_unraised() {
  const auto node = unraised_.extract(this_thread());
  return node ? node.mapped() : nullptr;
}

std::shared_ptr<const Error> PendingLaunches::take_any_unraised() {
  if (auto own = take_unraised()) return own;
  return unraised_.empty() ? nullptr : unraised_.extract(unraised_.begin()).mapped();
}

}  // namespace ferrule

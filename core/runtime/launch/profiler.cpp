#include "runtime/launch/profiler.h"

#include "runtime/tensor/dispatch_mode.h"

namespace ferrule {
namespace {

struct Profiles {
  static Profiles& instance() {
    static auto& profiles = *new Profiles;
    return profiles;
  }

  ForkSafeMutex mutex;  // Guards their records too.
  std::vector<Profile*> running;
};

int64_t now_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

Profile::Profile() {
  const std::scoped_lock lock(Profiles::instance().mutex);
  Profiles::instance().running.push_back(this);
  ++running_;
}

void Profile::stop() {
  const std::scoped_lock lock(Profiles::instance().mutex);
  running_ -= static_cast<int>(std::erase(Profiles::instance().running, this));
}

std::vector<ProfileRecord> Profile::records() const {
  const std::scoped_lock lock(Profiles::instance().mutex);
  return records_;
}

void ProfileSpan::begin(const ProfileRecord& record) {
  if (open_ != nullptr || dispatch_mode.recorder != nullptr) return;
  record.device->wait_until_idle();
  record_ = record;
  record_.start_ns = now_ns();
  timing_ = true;
  open_ = this;
}

void ProfileSpan::end() {
  record_.device->wait_until_idle();
  record_.duration_ns = now_ns() - record_.start_ns;
  timing_ = false;
  open_ = nullptr;
  const std::scoped_lock lock(Profiles::instance().mutex);
  for (Profile* profile : Profiles::instance().running) profile->records_.push_back(record_);
}

ProfiledCopy::ProfiledCopy(const char* name, Device& device, int64_t bytes)
    : device_(device), record_{name, 0, 0, bytes} {
  if (ProfileSpan::open_ == nullptr) return;
  device.wait_until_idle();
  record_.start_ns = now_ns();
}

void ProfiledCopy::finish() const {
  if (ProfileSpan::open_ == nullptr) return;
  device_.wait_until_idle();
  ProfileSpan::open_->record_.copies.emplace_back(record_).duration_ns =
      now_ns() - record_.start_ns;
}

}  // namespace ferrule

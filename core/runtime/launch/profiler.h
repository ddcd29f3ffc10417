// Records where each op ran and how long it took.
#pragma once

#include <atomic>
#include <chrono>
#include <vector>

#include "runtime/device/device.h"

namespace ferrule {

enum class Route : uint8_t { kKernel, kDecomposition, kFallback, kTransfer, kEngine };

// One copy between the host and a device, as part of an op.
struct CopyRecord {
  const char* name;
  int64_t start_ns;
  int64_t duration_ns;
  int64_t bytes;
};

struct ProfileRecord {
  const char* op;
  Device* device;
  DType dtype;
  Route route;
  int64_t start_ns;
  int64_t duration_ns;
  std::vector<CopyRecord> copies;
};

// Collects the ops of all threads from its start until stop(). Profiles may overlap.
class Profile {
 public:
  Profile();
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;
  ~Profile() { stop(); }

  static bool is_running() { return running_ > 0; }

  void stop();
  std::vector<ProfileRecord> records() const;

 private:
  friend class ProfileSpan;

  static inline std::atomic<int> running_ = 0;

  std::vector<ProfileRecord> records_;
};

// Times one op, if a profile is running. It waits for the device before and after, so the time is
// the op's own. Nested spans, such as those of a decomposition's steps, are not recorded.
class ProfileSpan {
 public:
  ProfileSpan(const char* op, Device& device, DType dtype, Route route) {
    if (Profile::running_ > 0) [[unlikely]]
      begin({op, &device, dtype, route, 0, 0, {}});
  }
  ProfileSpan(const ProfileSpan&) = delete;
  ProfileSpan& operator=(const ProfileSpan&) = delete;
  ~ProfileSpan() {
    if (timing_) open_ = nullptr;
  }

  // A span that ends without this leaves no record, and only hides the spans nested in it.
  void finish() {
    if (timing_) [[unlikely]]
      end();
  }

 private:
  friend class ProfiledCopy;

  void begin(const ProfileRecord& record);
  void end();

  static inline thread_local ProfileSpan* open_ = nullptr;

  bool timing_ = false;
  ProfileRecord record_{};
};

// Times a copy for the op that this thread is timing, if any. It waits for the device likewise.
class ProfiledCopy {
 public:
  ProfiledCopy(const char* name, Device& device, int64_t bytes);
  void finish() const;

 private:
  Device& device_;
  CopyRecord record_;
};

}  // namespace ferrule

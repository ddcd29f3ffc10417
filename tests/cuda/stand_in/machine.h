// A stand-in for NVIDIA's driver and libraries, on which the unmodified plugin runs without a GPU.
//
// It is stricter than hardware wherever the documentation allows. Queued work runs as late as it
// may, and only as far as a wait demands, so a missing wait gives a wrong result. Fresh memory
// holds garbage. Every access of a kernel or library is checked against the live allocations.
//
// The environment sets it up:
//   STAND_IN_DRIVER        the driver's CUDA version (13000)
//   STAND_IN_GPUS          how many there are (2)
//   STAND_IN_ARCHITECTURE  theirs (90)
//   STAND_IN_FAIL          "cuGraphLaunch 2" makes that function give that code, while it is set
//   STAND_IN_LAPACK        the library of scipy-openblas32, which does cuSOLVER's arithmetic
#pragma once

#include <cuda.h>

#include <complex>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

namespace stand_in {
using Work = std::function<void()>;
}

struct CUctx_st {
  int ordinal = 0;
  int users = 0;
  CUresult sticky = CUDA_SUCCESS;
  size_t allocated = 0;
};

struct CUgraph_st {
  CUcontext context;
  std::vector<stand_in::Work> nodes;
  CUstreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  bool is_invalidated = false;
};

struct CUstream_st : std::enable_shared_from_this<CUstream_st> {
  // The legacy default stream and the blocking ones each wait for the other kind's earlier work.
  enum Kind { kLegacy, kBlocking, kNonBlocking };

  CUstream_st(CUcontext owner, Kind of) : context(owner), kind(of) {}

  uint64_t queued() const { return done + pending.size(); }
  void add(stand_in::Work work);
  void run_until(uint64_t count);

  CUcontext context;
  Kind kind;
  std::deque<stand_in::Work> pending;
  uint64_t done = 0;
  std::unique_ptr<CUgraph_st> capture;
};

namespace stand_in {

constexpr size_t kDeviceMemory = size_t{8} << 30;

int setting(const char* name, int otherwise);

// For what the documentation forbids or leaves undefined, and gives no code for.
[[noreturn]] void violation(const char* rule);

// Starts each function of the API: takes the one lock, counts the call, and may inject a failure.
struct Entry {
  explicit Entry(const char* function);

  std::unique_lock<std::recursive_mutex> lock;
  int injected = 0;
};

#define REQUIRE(condition, code) \
  if (!(condition)) return code
#define ENTER(Status)                    \
  const stand_in::Entry entry(__func__); \
  REQUIRE(entry.injected == 0, static_cast<Status>(entry.injected))

// The calling thread's, or null.
CUcontext current_context();

// Null unless the handle is a live stream, or one of the current context's default streams.
CUstream find_stream(CUstream handle);

// For a "potentially unsafe" call: invalidates each capture that forbids it to this thread.
bool invalidates_a_capture();

// Whether the bytes lie in one live allocation of the context.
bool is_on_device(CUcontext context, const void* first, size_t size);
bool is_pinned(const void* first, size_t size);

float from_half(uint16_t bits);
uint16_t to_half(float value);

// What the handles of cuBLAS, cuDNN and cuSOLVER have in common.
struct Handle {
  // The context that it was made in must be current, and a stream of that context must be set.
  bool is_usable() const;

  // Checks the memory again when the work runs, since it must last until then.
  void queue(std::vector<std::pair<const void*, size_t>> memory, Work work) const;

  CUcontext context = current_context();
  CUstream stream = nullptr;
};

}  // namespace stand_in

// Guards for calls into oneDNN and OpenBLAS, which keep those libraries and the thread pool usable
// in a forked child, and keep the libraries from running out of address space.
#pragma once

#include <cstdint>

#include "funcs/base/headroom.h"

namespace ferrule::cpu {

// What one call may allocate: a buffer of OpenBLAS's, or oneDNN's generated code and workspace.
inline constexpr int64_t kLibraryBufferSize = 33 * kMiB;

// Call once. Before each fork, this waits for the LibraryCalls in progress and ends the forking
// thread's OpenMP team, since the child would deadlock waiting for it.
void prepare_for_forks();

// Hold one around each call into oneDNN or OpenBLAS, so that no child is forked while one of their
// locks is held. They must not nest. The constructor waits while `max_callers` others are held or
// there is no headroom for another caller, and throws if there is none even for one.
class LibraryCall {
 public:
  explicit LibraryCall(int max_callers = 1 << 30);
  ~LibraryCall();
  LibraryCall(const LibraryCall&) = delete;
  LibraryCall& operator=(const LibraryCall&) = delete;
};

// Waits for the LibraryCalls in progress, and then blocks those of other threads. It also ends this
// thread's OpenMP team, which would spin on the cores that the library's own pool needs.
class ExclusiveLibraryCall {
 public:
  ExclusiveLibraryCall();
  ~ExclusiveLibraryCall();
  ExclusiveLibraryCall(const ExclusiveLibraryCall&) = delete;
  ExclusiveLibraryCall& operator=(const ExclusiveLibraryCall&) = delete;
};

}  // namespace ferrule::cpu

// Guards for calls into oneDNN and OpenBLAS, which keep those libraries and the thread pool usable
// in a forked child, and keep the libraries from running out of address space.
#pragma once

#include <cstdint>

#include "funcs/base/headroom.h"

namespace ferrule::cpu {

// What one call may allocate: a buffer of OpenBLAS's, or oneDNN's generated code and workspace.
inline constexpr int64_t kLibraryBufferSize = 33 * kMiB;

// Call once. Before each fork, this waits for the LibraryCalls in progress and ends the forking
// thread's OpenMP team, for which the child would otherwise wait for ever.
void prepare_for_forks();

// Hold one around each call into oneDNN or OpenBLAS, so that no child inherits a lock of theirs
// that is taken. They must not nest. It waits while `max_callers` others are held, or while
// there is no headroom for one more caller, and throws if there is none even for one.
class LibraryCall {
 public:
  explicit LibraryCall(int max_callers = 1 << 30);
  ~LibraryCall();
  LibraryCall(const LibraryCall&) = delete;
  LibraryCall& operator=(const LibraryCall&) = delete;
};

// Waits for the LibraryCalls in progress and keeps other threads' out, while those of this thread
// pass. It also ends this thread's OpenMP team, which would spin on the cores that the library
// wants.
class ExclusiveLibraryCall {
 public:
  ExclusiveLibraryCall();
  ~ExclusiveLibraryCall();
  ExclusiveLibraryCall(const ExclusiveLibraryCall&) = delete;
  ExclusiveLibraryCall& operator=(const ExclusiveLibraryCall&) = delete;
};

}  // namespace ferrule::cpu

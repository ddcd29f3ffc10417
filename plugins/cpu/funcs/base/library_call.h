// Keeps our threads, oneDNN and OpenBLAS usable in a forked child.
#pragma once

namespace ferrule::cpu {

// Call once. Before each fork, this waits for the LibraryCalls in progress and ends the forking
// thread's OpenMP team, for which the child would otherwise wait for ever.
void prepare_for_forks();

// Hold one around each call into oneDNN or OpenBLAS, so that no child inherits a lock of theirs
// that is taken. They must not nest. It waits while `max_callers` others are held.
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

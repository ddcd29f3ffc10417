// The last step of nonzero, with one thread for each element of the mask.
#pragma once

#include "offset_calculator.h"

namespace gpu {

struct WritePositions {
  using Arguments = Compaction;

  static void run(const Compaction& a) {
    const i64 i = global_thread_id();
    if (i >= a.length) return;
    const i64* counts = reinterpret_cast<const i64*>(a.counts);
    const i64 before = i == 0 ? 0 : counts[i - 1];
    if (counts[i] != before) reinterpret_cast<i64*>(a.out)[before] = i;
  }
};

}  // namespace gpu

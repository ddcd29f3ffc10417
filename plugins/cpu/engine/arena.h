// Fitting temporaries into one piece of memory.
#pragma once

#include <cstdint>
#include <span>

namespace ferrule::cpu::engine {

struct Temporary {
  int slot;
  int64_t size;
  int first_use;
  int last_use;
  int64_t offset = 0;
};

// Sets the offsets, so that temporaries share memory only if their uses do not overlap, and returns
// the size of the whole. They must be in order of first use.
int64_t assign_arena_offsets(std::span<Temporary> temporaries);

}  // namespace ferrule::cpu::engine

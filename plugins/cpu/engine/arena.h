// Memory planning: placing an executable's temporaries in one arena, by their live ranges.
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

// Sets the offsets so that temporaries share memory only if their live ranges do not overlap, and
// returns the arena's size. They must be sorted by first use.
int64_t assign_arena_offsets(std::span<Temporary> temporaries);

}  // namespace ferrule::cpu::engine

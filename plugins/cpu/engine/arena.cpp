#include "engine/arena.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "funcs/base/memory.h"
#include "funcs/base/parallel.h"

namespace ferrule::cpu::engine {

int64_t assign_arena_offsets(std::span<Temporary> temporaries) {
  // Best fit: each temporary takes the smallest free region that is large enough, or else grows the
  // largest. Regions get their offsets only at the end.
  std::vector<int64_t> sizes;
  std::vector<size_t> region_of;
  std::multimap<int, size_t> busy_until;
  std::multimap<int64_t, size_t> free_by_size;
  for (const Temporary& temporary : temporaries) {
    while (!busy_until.empty() && busy_until.begin()->first < temporary.first_use) {
      const size_t region = busy_until.extract(busy_until.begin()).mapped();
      free_by_size.emplace(sizes[region], region);
    }
    if (free_by_size.empty()) {
      free_by_size.emplace(0, sizes.size());
      sizes.push_back(0);
    }
    auto best = free_by_size.lower_bound(temporary.size);
    if (best == free_by_size.end()) --best;
    const size_t region = free_by_size.extract(best).mapped();
    sizes[region] = std::max(sizes[region], temporary.size);
    busy_until.emplace(temporary.last_use, region);
    region_of.push_back(region);
  }

  std::vector<int64_t> starts = {0};
  for (const int64_t size : sizes) {
    starts.push_back(starts.back() + (ceil_div(size, kCacheLine) * kCacheLine));
  }
  for (size_t i = 0; i < temporaries.size(); ++i) temporaries[i].offset = starts[region_of[i]];
  return starts.back();
}

}  // namespace ferrule::cpu::engine

// Headroom is the address space left under `ulimit -v` and `ulimit -d`. libgomp, OpenBLAS and
// oneDNN end the process when they run out of it, so it is checked before they need any.
#pragma once

#include <cstdint>

namespace ferrule::cpu {

inline constexpr int64_t kMiB = int64_t{1} << 20;

// Cheap when there is plenty, since that answer is trusted for a millisecond.
bool has_headroom(int64_t bytes);

// Throws FR_OUT_OF_MEMORY if there is less. `user` names who needs it.
void require_headroom(int64_t bytes, const char* user);

}  // namespace ferrule::cpu

#include "funcs/base/headroom.h"

#include <chrono>
#include <string>

#include "funcs/base/error.h"
#include "funcs/base/platform.h"

namespace ferrule::cpu {

bool has_headroom(int64_t bytes) {
  using Clock = std::chrono::steady_clock;
  constexpr int64_t kPlenty = 2048 * kMiB;
  thread_local Clock::time_point trusted_until;
  thread_local int64_t trusted_bytes = 0;

  const Clock::time_point now = Clock::now();
  if (now < trusted_until && bytes <= trusted_bytes) return true;
  if (!fits_address_space(bytes + kPlenty)) return fits_address_space(bytes);
  trusted_until = now + std::chrono::milliseconds(1);
  trusted_bytes = bytes + (kPlenty / 2);
  return true;
}

void require_headroom(int64_t bytes, const char* user) {
  if (has_headroom(bytes)) return;
  throw Error(FR_OUT_OF_MEMORY, std::string(user) + " may need " + std::to_string(bytes / kMiB) +
                                    " MiB, more than is left under the process's memory limit "
                                    "(ulimit -v or -d)");
}

}  // namespace ferrule::cpu

// The CPU's engine. It packs weights once, keeps images NHWC between layers, and fuses elementwise
// ops into one pass over memory.
#pragma once

#include <ferrule/engine.h>

namespace ferrule::cpu::engine {

extern const FrEngine kTable;

// Matrix products read their weights in place in a function whose constants have more bytes.
inline constexpr int64_t kDefaultPackLimit = int64_t{512} << 20;
void set_pack_limit(int64_t bytes);

}  // namespace ferrule::cpu::engine

// While a thread traces, its allocations give placeholders, and each op is checked by its rule and
// then handed to Embedder::trace instead of being run.
#pragma once

#include <atomic>
#include <cstdint>

namespace ferrule {

// Storage::serial of the next storage, by which a trace tells the arrays that it created.
inline std::atomic<uint64_t> next_storage_serial = 0;

inline thread_local bool is_tracing = false;

}  // namespace ferrule

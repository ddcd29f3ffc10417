// While a thread traces, its allocations give placeholders, and each op is checked by its rule and
// then handed to Embedder::trace instead of being run.
#pragma once

namespace ferrule {

inline thread_local bool is_tracing = false;

}  // namespace ferrule

#include "runtime/tensor/embedder.h"

namespace ferrule {
namespace {

Embedder* current = nullptr;

}  // namespace

void set_embedder(Embedder& embedder) { current = &embedder; }

Embedder& embedder() { return *current; }

}  // namespace ferrule

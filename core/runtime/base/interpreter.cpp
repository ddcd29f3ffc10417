#include "runtime/base/interpreter.h"

namespace ferrule {
namespace {

Interpreter* current = nullptr;

}  // namespace

void set_interpreter(Interpreter& interpreter) { current = &interpreter; }

Interpreter& interpreter() { return *current; }

}  // namespace ferrule

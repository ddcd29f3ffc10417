#include "runtime/base/interpreter.h"

namespace ferrule {
namespace {

PythonInterpreter* current = nullptr;

}  // namespace

void set_interpreter(PythonInterpreter& interpreter) { current = &interpreter; }

PythonInterpreter& interpreter() { return *current; }

}  // namespace ferrule

#include "runtime/error.h"

#include <algorithm>

namespace ferrule {

std::string PluginError::explain(FrCode code) const {
  if (message[0] != '\0') return {message, std::ranges::find(message, '\0')};
  switch (code) {
    case FR_UNSUPPORTED: return "unsupported";
    case FR_INVALID_ARGUMENT: return "invalid argument";
    case FR_OUT_OF_MEMORY: return "out of memory";
    case FR_DEVICE_LOST: return "device lost";
    case FR_INDEX_OUT_OF_RANGE: return "index out of range";
    default: return text("the plugin failed with code ", code, " and no message");
  }
}

Fault fault_of(FrCode code) {
  switch (code) {
    case FR_UNSUPPORTED: return Fault::kUnsupported;
    case FR_INVALID_ARGUMENT: return Fault::kArgument;
    case FR_OUT_OF_MEMORY: return Fault::kOutOfMemory;
    case FR_INDEX_OUT_OF_RANGE: return Fault::kIndex;
    default: return Fault::kDevice;
  }
}

}  // namespace ferrule

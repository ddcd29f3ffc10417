#include "runtime/base/error.h"

#include <algorithm>

namespace ferrule {

std::string PluginError::message_for(FrCode code) const {
  if (message[0] != '\0') return {message, std::ranges::find(message, '\0')};
  switch (code) {
    case FR_UNSUPPORTED: return "unsupported";
    case FR_INVALID_ARGUMENT: return "invalid argument";
    case FR_OUT_OF_MEMORY: return "out of memory";
    case FR_DEVICE_LOST: return "device lost";
    case FR_INDEX_OUT_OF_RANGE: return "index out of range";
    default: return str_cat("the plugin failed with code ", code, " and no message");
  }
}

ErrorKind error_kind_of(FrCode code) {
  switch (code) {
    case FR_UNSUPPORTED: return ErrorKind::kUnsupported;
    case FR_INVALID_ARGUMENT: return ErrorKind::kArgument;
    case FR_OUT_OF_MEMORY: return ErrorKind::kOutOfMemory;
    case FR_INDEX_OUT_OF_RANGE: return ErrorKind::kIndex;
    default: return ErrorKind::kDevice;
  }
}

}  // namespace ferrule

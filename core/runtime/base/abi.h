// Reading a plugin's structs, which may be shorter or longer than ours.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace ferrule {

// The fields that both sides know, and zeros for the rest. `known_size` is the struct's size macro.
template <class Struct>
Struct read_struct(const Struct* foreign, uint32_t known_size) {
  Struct copy{};
  std::memcpy(&copy, foreign, std::min(foreign->struct_size, known_size));
  return copy;
}

}  // namespace ferrule

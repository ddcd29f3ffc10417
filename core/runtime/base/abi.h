// Reading a plugin's structs, which may be shorter or longer than ours.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace ferrule {

// Copies the fields that both sides know, and zeroes the rest. `known_size` is the struct's *_SIZE
// macro.
template <class Struct>
Struct read_struct(const Struct* from_plugin, uint32_t known_size) {
  Struct copy{};
  std::memcpy(&copy, from_plugin, std::min(from_plugin->struct_size, known_size));
  return copy;
}

}  // namespace ferrule

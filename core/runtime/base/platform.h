// All that differs between operating systems.
#pragma once

#include <cstdint>
#include <filesystem>
#include <mutex>
#include <string>

namespace ferrule {

// A path for a message, in UTF-8. On Windows, path.string() has the local code page, or throws.
std::string path_text(const std::filesystem::path& path);

// Loads a shared library permanently, as with RTLD_NOW | RTLD_LOCAL, and finds `symbol`.
void* load_symbol(const std::filesystem::path& library, const char* symbol);

// Runs `handler` in each forked child, where processes can fork.
void on_fork_in_child(void (*handler)());

// The number of forks between this process and the ancestor that first called this.
uint64_t fork_depth();

// A mutex that no other thread holds at a fork, so that the child can use what it guards. No other
// lock may be taken while it is held.
class ForkSafeMutex : public std::mutex {
 public:
  ForkSafeMutex();
  ~ForkSafeMutex();
};

}  // namespace ferrule

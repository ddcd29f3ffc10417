// All that differs between operating systems.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>

namespace ferrule::cpu {

// Loads a shared library permanently, without making its symbols global. On failure, throws "could
// not open <description>: <reason>".
void* open_library(const std::filesystem::path& path, const std::string& description);

// Where this plugin's library is. Windows has no use for it, and no definition.
std::filesystem::path plugin_folder();

// Null if the library lacks the symbol. Except on Windows, its dependencies are searched too.
void* find_symbol(void* library, const std::string& symbol);

// Null if there is no memory. A large block gets huge pages, where the system has them.
void* allocate_aligned(size_t size, size_t alignment);
void free_aligned(void* block);

// Gives the pages of freed blocks back to the system, where malloc would keep them.
void trim_heap();

int64_t physical_memory();

// Whether the process's limits would let it map this many more bytes.
bool fits_address_space(int64_t bytes);

// The address space that a new thread's stack takes.
int64_t default_stack_size();

// The cores that this process may run on.
int usable_cores();

// The processor's instructions that add up four products of bytes.
struct DotProducts {
  bool avx_vnni = false;
  bool avx512_vnni = false;
  bool neon = false;
};

DotProducts dot_products();

// Registers pthread_atfork handlers, where processes can fork.
void on_fork(void (*before)(), void (*in_parent)(), void (*in_child)());

}  // namespace ferrule::cpu

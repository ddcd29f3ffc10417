// Opening a library at run time, without adding its symbols to the process's global ones.
#pragma once

#include <filesystem>
#include <string>

namespace ferrule::cpu {

// The library stays open for good. On failure, throws "could not open <description>: <reason>".
void* open_library(const std::filesystem::path& path, const std::string& description);

// Null if neither the library nor one that it depends on has the symbol.
void* find_symbol(void* library, const std::string& symbol);

}  // namespace ferrule::cpu

// The on-disk cache of compiled kernels, which processes share.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace ferrule::cuda {

// A hash of the bytes, as 16 hexadecimal digits.
std::string digest(std::string_view bytes);

// One file: a digest of the rest, the key, and the contents. It is written atomically, so processes
// need no lock. The cache only saves time, so its failures are not errors.
class CacheEntry {
 public:
  // With an empty folder, nothing is kept.
  CacheEntry(const std::filesystem::path& folder, const std::string& key);

  // Nothing if the entry is absent, damaged, or that of another key.
  std::optional<std::string> read() const;

  // Also evicts the least recently used entries, if the folder's exceed 256 MiB.
  void write(const std::string& contents) const;

 private:
  std::string key_;
  std::filesystem::path path_;
};

}  // namespace ferrule::cuda

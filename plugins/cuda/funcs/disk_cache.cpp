#include "funcs/disk_cache.h"

#include <unistd.h>

#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>

namespace ferrule::cuda {
namespace {

constexpr size_t kDigestLength = 16;

}  // namespace

// FNV-1a, which unlike std::hash is the same in every build.
std::string digest(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  char text[kDigestLength + 1];
  std::snprintf(text, sizeof text, "%016" PRIx64, hash);
  return text;
}

CacheEntry::CacheEntry(const std::filesystem::path& folder, const std::string& key)
    : key_(key + '\0'), path_(folder.empty() ? folder : folder / (digest(key) + ".kernel")) {}

std::optional<std::string> CacheEntry::read() const {
  std::ostringstream whole;
  whole << std::ifstream(path_, std::ios::binary).rdbuf();
  const std::string_view file = whole.view();
  const std::string_view rest = file.substr(std::min(file.size(), kDigestLength));
  if (!rest.starts_with(key_) || !file.starts_with(digest(rest))) return std::nullopt;
  return std::string(rest.substr(key_.size()));
}

void CacheEntry::write(const std::string& contents) const {
  if (path_.empty()) return;
  std::error_code failure;
  std::filesystem::create_directories(path_.parent_path(), failure);
  std::string temporary = path_.string() + ".XXXXXX";
  const int descriptor = mkstemp(temporary.data());
  if (descriptor < 0) return;
  close(descriptor);
  const std::string rest = key_ + contents;
  std::ofstream file(temporary, std::ios::binary);
  file << digest(rest) << rest;
  file.close();
  if (file) std::filesystem::rename(temporary, path_, failure);
  if (!file || failure) std::filesystem::remove(temporary, failure);
}

}  // namespace ferrule::cuda

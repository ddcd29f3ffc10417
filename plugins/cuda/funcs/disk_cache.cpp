#include "funcs/disk_cache.h"

#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <vector>

namespace ferrule::cuda {
namespace {

constexpr size_t kDigestLength = 16;
constexpr uintmax_t kMaxFolderBytes = uintmax_t{256} << 20;

// Whether a file is an entry, or the temporary file of one. The folder may hold others too.
bool is_entry(const std::filesystem::path& path) {
  const std::string name = path.filename();
  if (name.find_first_not_of("0123456789abcdef") != kDigestLength) return false;
  const std::string_view suffix = std::string_view(name).substr(kDigestLength);
  return suffix == ".kernel" ||
         (suffix.starts_with(".kernel.") && suffix.size() == std::size(".kernel.XXXXXX") - 1);
}

// Other processes may add and remove entries meanwhile, so every error is ignored.
void evict_entries(const std::filesystem::path& folder) {
  struct File {
    std::filesystem::file_time_type last_use;
    uintmax_t size;
    std::filesystem::path path;
  };
  std::vector<File> files;
  uintmax_t total = 0;
  std::error_code failure;
  for (std::filesystem::directory_iterator file(folder, failure), end; file != end;
       file.increment(failure)) {
    if (!is_entry(file->path())) continue;
    const uintmax_t size = file->file_size(failure);
    if (failure) continue;
    files.push_back({file->last_write_time(failure), size, file->path()});
    total += size;
  }
  if (total <= kMaxFolderBytes) return;
  std::ranges::sort(files, {}, &File::last_use);
  for (const File& file : files) {
    if (total <= kMaxFolderBytes) break;
    std::filesystem::remove(file.path, failure);
    if (!failure) total -= file.size;
  }
}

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
  std::error_code ignored;  // The modification time stands for the last use.
  std::filesystem::last_write_time(path_, std::filesystem::file_time_type::clock::now(), ignored);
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
  evict_entries(path_.parent_path());
}

}  // namespace ferrule::cuda

#include "funcs/resource_cache.h"

#include <utility>

#include "funcs/options.h"

namespace ferrule::cuda {

std::shared_ptr<const void> ResourceCache::find(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) return nullptr;
  entries_.splice(entries_.end(), entries_, found->second);
  return found->second->resource;
}

std::shared_ptr<const void> ResourceCache::insert(const std::string& key,
                                                  std::shared_ptr<const void> resource,
                                                  size_t size) {
  std::list<Entry> fresh{{key, std::move(resource), size + key.size()}};
  std::unique_lock lock(mutex_);
  const auto [found, is_new] = by_key_.try_emplace(fresh.front().key, fresh.begin());
  if (is_new) {
    size_ += fresh.front().size;
    entries_.splice(entries_.end(), fresh);
  }
  std::shared_ptr<const void> result = found->second->resource;
  lock.unlock();
  shrink_to(options().cache_limit);
  return result;
}

void ResourceCache::shrink_to(size_t limit) {
  // Destroyed after the lock is released, since the driver may wait for the GPU to free them.
  std::list<Entry> evicted;
  const std::scoped_lock lock(mutex_);
  for (auto next = entries_.begin(); next != entries_.end() && size_ > limit;) {
    const auto entry = next++;
    if (entry->resource.use_count() > 1) continue;
    size_ -= entry->size;
    by_key_.erase(entry->key);
    evicted.splice(evicted.end(), entries_, entry);
  }
}

void ResourceCache::clear() {
  const std::scoped_lock lock(mutex_);
  by_key_.clear();
  entries_.clear();
  size_ = 0;
}

}  // namespace ferrule::cuda

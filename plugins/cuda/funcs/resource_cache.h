// A device's LRU cache of all that the plugin keeps only for speed: loaded kernels, cuDNN's
// descriptors, the cuBLAS workspace and pinned staging memory.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>

namespace ferrule::cuda {

// A resource is never evicted while anything else holds a pointer to it: an executable, a recording
// or a stream's queued work (see FrStream::keep_alive). So only the cache destroys a resource.
//
// Any thread may use it, with the device's context current.
class ResourceCache {
 public:
  // The resource with this key, from `make()` if there is none. T has a member function size(),
  // in bytes. An insertion evicts idle resources, down to the option cache_mb.
  template <class T, class Make>
  std::shared_ptr<const T> get(const std::string& key, const Make& make) {
    if (auto found = find(key)) return std::static_pointer_cast<const T>(std::move(found));
    const std::shared_ptr<const T> made = make();  // Unlocked, since compiling is slow.
    return std::static_pointer_cast<const T>(insert(key, made, made->size()));
  }

  // Destroys idle resources, least recently used first, until the total is at most `limit` bytes or
  // none is idle.
  void shrink_to(size_t limit);

  // Drops every resource, for a device that is closing.
  void clear();

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const void> resource;
    size_t size;
  };

  std::shared_ptr<const void> find(const std::string& key);

  // Returns another thread's resource instead, if that was inserted first.
  std::shared_ptr<const void> insert(const std::string& key, std::shared_ptr<const void> resource,
                                     size_t size);

  std::mutex mutex_;
  std::list<Entry> entries_;  // Least recently used first.
  std::unordered_map<std::string_view, std::list<Entry>::iterator> by_key_;
  size_t size_ = 0;
};

}  // namespace ferrule::cuda

#include "runtime/base/platform.h"

#include <system_error>
#include <vector>

#include "runtime/base/error.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#include <pthread.h>
#endif

namespace ferrule {

std::string path_text(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

#ifdef _WIN32

void* load_symbol(const std::filesystem::path& library, const char* symbol) {
  const DWORD search = LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_DEFAULT_DIRS;
  const HMODULE handle = LoadLibraryExW(library.c_str(), nullptr, search);
  const auto cause = static_cast<int>(GetLastError());
  FR_CHECK(handle, kDevice, path_text(library), ": ", std::system_category().message(cause));
  void* address = reinterpret_cast<void*>(GetProcAddress(handle, symbol));
  FR_CHECK(address, kDevice, path_text(library), " does not export ", symbol);
  return address;
}

void on_fork_in_child(void (*)()) {}

ForkSafeMutex::ForkSafeMutex() = default;
ForkSafeMutex::~ForkSafeMutex() = default;

#else

void* load_symbol(const std::filesystem::path& library, const char* symbol) {
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  FR_CHECK(handle, kDevice, dlerror());
  void* address = dlsym(handle, symbol);
  FR_CHECK(address, kDevice, path_text(library), " does not export ", symbol);
  return address;
}

void on_fork_in_child(void (*handler)()) { pthread_atfork(nullptr, nullptr, handler); }

namespace {

class ForkLocks {
 public:
  static ForkLocks& instance() {
    static auto& locks = *new ForkLocks;
    return locks;
  }

  void add(std::mutex& mutex) {
    const std::scoped_lock lock(list_mutex_);
    mutexes_.push_back(&mutex);
  }

  void remove(std::mutex& mutex) {
    const std::scoped_lock lock(list_mutex_);
    std::erase(mutexes_, &mutex);
  }

 private:
  ForkLocks() { pthread_atfork(lock_all, unlock_all, unlock_all); }

  static void lock_all() {
    instance().list_mutex_.lock();
    for (std::mutex* mutex : instance().mutexes_) mutex->lock();
  }

  static void unlock_all() {
    for (std::mutex* mutex : instance().mutexes_) mutex->unlock();
    instance().list_mutex_.unlock();
  }

  std::mutex list_mutex_;
  std::vector<std::mutex*> mutexes_;
};

}  // namespace

ForkSafeMutex::ForkSafeMutex() { ForkLocks::instance().add(*this); }
ForkSafeMutex::~ForkSafeMutex() { ForkLocks::instance().remove(*this); }

#endif

uint64_t fork_depth() {
  static uint64_t depth = 0;
  [[maybe_unused]] static const bool counting = (on_fork_in_child([] { ++depth; }), true);
  return depth;
}

}  // namespace ferrule

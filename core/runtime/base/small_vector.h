// A vector with inline storage for N elements, so that an op on small tensors allocates nothing on
// the heap but its result.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <utility>

namespace ferrule {

template <class T, size_t N>
class SmallVector {
 public:
  using value_type = T;

  SmallVector() {}  // NOLINT(modernize-use-equals-default): that would zero the inline storage.
  SmallVector(std::initializer_list<T> items) : SmallVector(items.begin(), items.end()) {}
  SmallVector(size_t size, const T& value) {
    reserve(size);
    while (size_ < size) push_back(value);
  }
  template <std::input_iterator Iterator>
  SmallVector(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(*first);
  }
  SmallVector(const SmallVector& other) : SmallVector(other.begin(), other.end()) {}
  SmallVector(SmallVector&& other) noexcept { take(other); }
  SmallVector& operator=(SmallVector other) noexcept {
    reset();
    take(other);
    return *this;
  }
  ~SmallVector() { reset(); }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  size_t heap_bytes() const { return capacity_ > N ? capacity_ * sizeof(inline_) / N : 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  const T* begin() const { return data_; }
  T* end() { return data_ + size_; }
  const T* end() const { return data_ + size_; }
  T& operator[](size_t index) { return data_[index]; }
  const T& operator[](size_t index) const { return data_[index]; }
  T& back() { return data_[size_ - 1]; }
  const T& back() const { return data_[size_ - 1]; }

  // Growing moves the elements, so no argument may refer to one of them.
  template <class... Arguments>
  T& emplace_back(Arguments&&... arguments) {
    if (size_ == capacity_) [[unlikely]]
      reserve(size_t{capacity_} * 2);
    T* item = std::construct_at(end(), std::forward<Arguments>(arguments)...);
    ++size_;
    return *item;
  }
  void push_back(const T& item) { emplace_back(item); }

  void reserve(size_t capacity) {
    if (capacity <= capacity_) return;
    T* grown = std::allocator<T>().allocate(capacity);
    const uint32_t size = size_;
    std::uninitialized_move(begin(), end(), grown);
    reset();
    data_ = grown;
    size_ = size;
    capacity_ = static_cast<uint32_t>(capacity);
  }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    return std::ranges::equal(a, b);
  }

 private:
  T* inline_data() { return reinterpret_cast<T*>(inline_); }

  void reset() {
    std::destroy(begin(), end());
    if (capacity_ > N) std::allocator<T>().deallocate(data_, capacity_);
    data_ = inline_data();
    size_ = 0;
    capacity_ = N;
  }

  // This vector must be empty and inline, and `other` is left so.
  void take(SmallVector& other) {
    if (other.capacity_ > N) {
      data_ = std::exchange(other.data_, other.inline_data());
      size_ = std::exchange(other.size_, 0);
      capacity_ = std::exchange(other.capacity_, N);
      return;
    }
    std::uninitialized_move(other.begin(), other.end(), data_);
    size_ = other.size_;
    other.reset();
  }

  alignas(T) std::byte inline_[N * sizeof(T)];  // NOLINT(bugprone-sizeof-expression)
  T* data_ = inline_data();
  uint32_t size_ = 0;
  uint32_t capacity_ = N;
};

}  // namespace ferrule

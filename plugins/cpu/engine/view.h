// How a program refers to memory whose address it learns only when it runs.
#pragma once

#include <ferrule/extension.h>

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace ferrule::cpu::engine {

// How a value without gaps is laid out. Channels-last moves axis 1 to the end. It is what oneDNN's
// convolutions prefer, and ours too, and it never leaves a program.
enum class MemoryFormat : uint8_t { kContiguous, kChannelsLast };

// The axes of a tensor of this rank, innermost first.
std::vector<int> axes_in(MemoryFormat format, int rank);

// A strided view of a slot, which is an input, an output, held memory or a part of the scratch.
struct View {
  int slot = -1;  // Negative for an input that is absent.
  FrDType dtype = 0;
  int64_t offset = 0;  // In bytes.
  std::vector<int64_t> shape{};
  std::vector<int64_t> strides{};

  static View of(const FrTensor& tensor, int slot);
  static View contiguous(const FrTensor& like, MemoryFormat format, int slot);

  [[nodiscard]] bool is_contiguous(MemoryFormat format) const;
  auto operator<=>(const View&) const = default;
};

// The address of each slot, in one run.
class Frame {
 public:
  explicit Frame(std::span<std::byte* const> slots) : slots_(slots) {}

  // Null if the view is absent.
  template <class T = std::byte>
  [[nodiscard]] T* data(const View& view) const {
    return view.slot < 0 ? nullptr : reinterpret_cast<T*>(slots_[view.slot] + view.offset);
  }

  // It points into the view.
  [[nodiscard]] FrTensor tensor(const View& view) const;

 private:
  std::span<std::byte* const> slots_;
};

// A program is a list of these. One may keep state, since the runs of a program never overlap.
using Step = std::function<void(const Frame&)>;

}  // namespace ferrule::cpu::engine

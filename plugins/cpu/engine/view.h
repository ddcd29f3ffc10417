// How an executable refers to memory whose address is known only at run time.
#pragma once

#include <ferrule/extension.h>

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace ferrule::cpu::engine {

// As torch.memory_format: NCHW or NHWC, for any rank. Channels-last makes axis 1 the innermost.
// Most convolutions prefer it, and it never leaves an executable.
enum class MemoryFormat : uint8_t { kContiguous, kChannelsLast };

// The axis at a nesting level, where level 0 is the innermost.
inline int axis_at(MemoryFormat format, int rank, int level) {
  if (format == MemoryFormat::kContiguous || level == rank - 1) return rank - 1 - level;
  return level == 0 ? 1 : rank - level;
}

bool is_contiguous(const FrTensor& tensor, MemoryFormat format);

// A strided view of a slot, which is the base address of an input, an output, a packed constant or
// a temporary.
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
class SlotTable {
 public:
  explicit SlotTable(std::span<std::byte* const> slots) : slots_(slots) {}

  // Null if the view is absent.
  template <class T = std::byte>
  [[nodiscard]] T* data(const View& view) const {
    return view.slot < 0 ? nullptr : reinterpret_cast<T*>(slots_[view.slot] + view.offset);
  }

  // The result's shape and strides point into `view`.
  [[nodiscard]] FrTensor tensor(const View& view) const;

 private:
  std::span<std::byte* const> slots_;
};

// An executable is a list of steps. A step may keep state, since an executable's runs never
// overlap.
using Step = std::function<void(const SlotTable&)>;

}  // namespace ferrule::cpu::engine

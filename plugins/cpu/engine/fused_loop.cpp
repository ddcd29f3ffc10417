#include "engine/fused_loop.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "funcs/base/memory.h"
#include "funcs/base/parallel.h"
#include "funcs/base/simd_vector.h"
#include "funcs/loops/strided_copy.h"
#include "funcs/loops/tiling.h"

namespace ferrule::cpu::engine {
namespace {

// Small enough that the tiles of several values fit in the L1 cache together.
constexpr int64_t kTileBytes = 4096;
constexpr int64_t kTransposedTileBytes = 8192;

// Up to this many broadcast loads get a buffer of their own, so that a tile which repeats is not
// loaded again.
constexpr int kMaxPinned = 8;

// A range to prefetch, in bytes from the start of a value's latest tile.
struct Prefetch {
  size_t value;
  int64_t begin;
  int64_t end;
};

// A value, with what is needed to address its tiles.
struct Instruction : FusedValue {
  std::vector<int64_t> strides{};  // In bytes, for each loop. Empty without memory.
  int64_t row_stride = 0;
  int buffer = -1;  // -1 if each tile is contiguous in `memory`, and so is used in place.
  bool is_pinned = false;
  std::vector<Prefetch> prefetches{};

  [[nodiscard]] bool is_broadcast() const { return std::ranges::count(strides, 0) > 0; }
};

// Where a value's current tile is, and for a load, which tile of the source it holds.
struct CurrentTile {
  std::byte* block = nullptr;
  const std::byte* source = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
};

// Sets each instruction's strides, coalescing the axes that all of them allow. In the nest, operand
// 0 is the flat element index, and operand 1 is a transposed value, if there is one.
LoopNest coalesce_loops(std::vector<Instruction>& code, MemoryFormat format) {
  std::vector<Instruction*> accesses;
  accesses.reserve(code.size());
  for (Instruction& value : code) {
    if (value.memory.slot >= 0) accesses.push_back(&value);
  }
  const std::vector<int64_t>& shape = accesses[0]->memory.shape;
  LoopNest nest;
  const int rank = static_cast<int>(shape.size());
  for (int level = 0; level < rank; ++level) {
    const int axis = axis_at(format, rank, level);
    if (shape[axis] == 1) continue;
    const auto stride = [&](const Instruction* value) {
      return value->memory.strides[axis] * fr_dtype_size(value->dtype);
    };
    const auto continues = [&](const Instruction* value) {
      return stride(value) == value->strides.back() * nest.loops[nest.depth - 1].length;
    };
    if (nest.depth > 0 && std::ranges::all_of(accesses, continues)) {
      nest.loops[nest.depth - 1].length *= shape[axis];
      continue;
    }
    nest.loops[nest.depth] = {.length = shape[axis], .stride = {nest.count()}};
    ++nest.depth;
    for (Instruction* value : accesses) value->strides.push_back(stride(value));
  }

  for (Instruction* value : accesses) {
    if (nest.depth == 0) value->strides.push_back(fr_dtype_size(value->dtype));
    const auto is_denser = [&](int64_t stride) {
      return stride != 0 && std::abs(stride) < std::abs(value->strides[0]);
    };
    if (std::ranges::none_of(value->strides, is_denser)) continue;
    for (int level = 0; level < nest.depth; ++level)
      nest.loops[level].stride[1] = value->strides[level];
  }
  return nest;
}

void compute(const Instruction& op, std::byte* block, const CurrentTile* current, int64_t count) {
  for (const auto& [value, begin, end] : op.prefetches) {
    const std::byte* latest = current[value].block;
    if (latest == nullptr) continue;
    for (int64_t offset = begin; offset < end; offset += kCacheLine) prefetch(latest + offset);
  }
  std::array<const void*, kMaxOperands> inputs{};
  for (size_t i = 0; i < op.inputs.size(); ++i) inputs[i] = current[op.inputs[i]].block;
  op.loop(block, inputs.data(), count);
}

// Copies a tile from memory to its buffer for a load, or back for an op.
void load_or_store(const Instruction& value, std::byte* buffer, std::byte* memory,
                   const Tile& tile) {
  const int64_t size = fr_dtype_size(value.dtype);
  ByteMatrix to = {buffer, tile.columns * size, size};
  ByteMatrix from = {memory, value.row_stride, value.strides[0]};
  if (value.loop != nullptr) std::swap(to, from);
  copy_2d(to, from, tile.rows, tile.columns, size);
}

class FusedLoop {
 public:
  FusedLoop(std::vector<Instruction> code, const LoopNest& nest)
      : code_(std::move(code)), lengths_(nest.depth), tiling_(nest, capacity(code_, nest)) {
    for (int level = 0; level < nest.depth; ++level) lengths_[level] = nest.loops[level].length;
    for (Instruction& value : code_) {
      cost_ += value.is_scalar ? 0 : value.cost;
      for (int level = 1; level < std::ssize(value.strides); ++level) {
        if (nest.loops[level].stride[0] == tiling_.row_stride()[0])
          value.row_stride = value.strides[level];
      }
    }
    assign_buffers();
    assign_prefetches();
  }

  void operator()(const SlotTable& table) const {
    parallel_for(tiling_.count(), tiling_.tile_size() * cost_, [&](int64_t begin, int64_t end) {
      const Workspace<std::byte> buffers(buffer_count_ * buffer_size_);
      std::vector<CurrentTile> current(code_.size());
      tiling_.for_each(begin, end,
                       [&](const Tile& tile) { run(table, tile, buffers.data(), current.data()); });
    });
  }

 private:
  static int64_t widest(const std::vector<Instruction>& code) {
    int64_t size = 1;
    for (const Instruction& value : code) size = std::max(size, fr_dtype_size(value.dtype));
    return size;
  }

  static int64_t capacity(const std::vector<Instruction>& code, const LoopNest& nest) {
    const bool is_transposed = nest.loops[0].stride[1] != 0;
    return (is_transposed ? kTransposedTileBytes : kTileBytes) / widest(code);
  }

  [[nodiscard]] bool is_contiguous(const Instruction& value) const {
    const int64_t size = fr_dtype_size(value.dtype);
    if (value.strides.empty() || value.strides[0] != size) return false;
    const int64_t columns = tiling_.tile_columns();
    return tiling_.tile_size() == columns ||
           (columns == lengths_[0] && value.row_stride == columns * size);
  }

  // Assigns buffers by liveness: one is free after the last op that loads it. That op may even work
  // in place, which keeps a long chain of ops within the L1 cache.
  void assign_buffers() {
    std::vector<int> readers(code_.size());
    for (const Instruction& value : code_) {
      for (const int input : value.inputs) ++readers[input];
    }
    std::vector<int> free;
    const auto release_if_unread = [&](size_t i) {
      if (readers[i] == 0 && code_[i].buffer >= 0 && !code_[i].is_pinned)
        free.push_back(code_[i].buffer);
    };
    const auto release_inputs = [&](const Instruction& op, bool of_its_dtype) {
      for (const int input : op.inputs) {
        if ((code_[input].dtype == op.dtype) != of_its_dtype) continue;
        --readers[input];
        release_if_unread(input);
      }
    };
    int pinned = 0;
    for (size_t i = 0; i < code_.size(); ++i) {
      Instruction& value = code_[i];
      release_inputs(value, /*of_its_dtype=*/true);
      if (!value.is_scalar && !is_contiguous(value)) {
        value.is_pinned = value.is_broadcast() && pinned++ < kMaxPinned;
        if (value.is_pinned || free.empty()) free.push_back(buffer_count_++);
        value.buffer = free.back();
        free.pop_back();
      }
      release_inputs(value, /*of_its_dtype=*/false);
      release_if_unread(i);
    }
    // The extra cache line keeps the buffers from mapping to the same cache sets.
    buffer_size_ = (ceil_div(tiling_.tile_size() * widest(code_), kCacheLine) + 1) * kCacheLine;
  }

  // Memory would idle while the ops compute in the cache, so each op prefetches a share of the next
  // tile.
  void assign_prefetches() {
    constexpr int64_t kMaxCachedBytes = int64_t{4} << 20;
    constexpr size_t kMaxPrefetched = 8;
    if (tiling_.count() * buffer_size_ < kMaxCachedBytes) return;
    std::vector<Instruction*> ops;
    std::vector<size_t> accesses;
    for (size_t i = 0; i < code_.size(); ++i) {
      if (code_[i].loop != nullptr) ops.push_back(&code_[i]);
      if (code_[i].buffer < 0 && !code_[i].is_broadcast() && accesses.size() < kMaxPrefetched)
        accesses.push_back(i);
    }
    if (ops.size() == 1) return;
    for (const size_t access : accesses) {
      const int64_t lines = tiling_.tile_size() * fr_dtype_size(code_[access].dtype) / kCacheLine;
      const auto share = [&](int64_t op) {
        return (lines + (op * lines / std::ssize(ops))) * int64_t{kCacheLine};
      };
      for (int64_t op = 0; op < std::ssize(ops); ++op) {
        if (share(op) < share(op + 1))
          ops[op]->prefetches.push_back({access, share(op), share(op + 1)});
      }
    }
  }

  // The index of a tile's first element in each loop.
  [[nodiscard]] std::array<int64_t, FR_MAX_RANK> corner_of(const Tile& tile) const {
    std::array<int64_t, FR_MAX_RANK> corner;
    corner[0] = tile.offsets[0];
    for (size_t level = 1; level < lengths_.size(); ++level) {
      corner[level] = corner[level - 1] / lengths_[level - 1];
      corner[level - 1] %= lengths_[level - 1];
    }
    return corner;
  }

  void run(const SlotTable& table, const Tile& tile, std::byte* buffers,
           CurrentTile* current) const {
    const auto corner = corner_of(tile);
    CurrentTile* own = current;
    for (const Instruction& value : code_) {
      std::byte* memory = table.data(value.memory);
      for (size_t level = 0; level < value.strides.size(); ++level) {
        memory += corner[level] * value.strides[level];
      }
      const bool is_loaded = value.is_pinned && own->source == memory && own->rows == tile.rows &&
                             own->columns == tile.columns;
      std::byte* block = value.buffer < 0 ? memory : buffers + (value.buffer * buffer_size_);
      *own++ = {block, memory, tile.rows, tile.columns};
      if (value.loop != nullptr) compute(value, block, current, tile.rows * tile.columns);
      if (memory != nullptr && memory != block && !is_loaded)
        load_or_store(value, block, memory, tile);
    }
  }

  std::vector<Instruction> code_;
  std::vector<int64_t> lengths_;  // The length of each loop, innermost first.
  Tiling tiling_;
  int64_t cost_ = 0;
  int buffer_count_ = 0;
  int64_t buffer_size_ = 0;
};

}  // namespace

Step make_fused_loop(std::vector<FusedValue> values, MemoryFormat format) {
  std::vector<Instruction> code;
  code.reserve(values.size());
  for (FusedValue& value : values) code.push_back({std::move(value)});
  const LoopNest nest = coalesce_loops(code, format);
  return FusedLoop(std::move(code), nest);
}

}  // namespace ferrule::cpu::engine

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

// A tile of each of several terms fits in the first-level cache.
constexpr int64_t kTileBytes = 4096;
constexpr int64_t kTransposedTileBytes = 8192;

// This many broadcast reads keep a buffer to themselves, so that they need not be read again.
constexpr int kMaxKept = 8;

// Lines to fetch into the cache, counted in bytes from the latest tile of a term.
struct Fetch {
  size_t term;
  int64_t begin;
  int64_t end;
};

// A term, and how its tiles are found.
struct Instruction : FusedValue {
  std::vector<int64_t> strides{};  // In bytes, for each loop. Empty without memory.
  int64_t row_stride = 0;
  int buffer = -1;  // None if each tile is contiguous in the term's memory.
  bool is_kept = false;
  std::vector<Fetch> fetches{};

  [[nodiscard]] bool is_broadcast() const { return std::ranges::count(strides, 0) > 0; }
};

// Where a term's tile is now, and for a read, which tile that is.
struct Current {
  std::byte* block = nullptr;
  const std::byte* source = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
};

// Sets each instruction's strides, merging the axes that every one allows. In the nest, operand 0
// counts elements, and operand 1 is a term that lies the other way round, if there is one.
LoopNest plan_loops(std::vector<Instruction>& code, MemoryFormat format) {
  std::vector<Instruction*> accesses;
  for (Instruction& term : code) {
    if (term.memory.slot >= 0) accesses.push_back(&term);
  }
  const std::vector<int64_t>& shape = accesses[0]->memory.shape;
  LoopNest nest;
  for (const int axis : axes_in(format, static_cast<int>(shape.size()))) {
    if (shape[axis] == 1) continue;
    const auto stride = [&](const Instruction* term) {
      return term->memory.strides[axis] * fr_dtype_size(term->dtype);
    };
    const auto continues = [&](const Instruction* term) {
      return stride(term) == term->strides.back() * nest.loops[nest.depth - 1].length;
    };
    if (nest.depth > 0 && std::ranges::all_of(accesses, continues)) {
      nest.loops[nest.depth - 1].length *= shape[axis];
      continue;
    }
    nest.loops[nest.depth] = {.length = shape[axis], .stride = {nest.count()}};
    ++nest.depth;
    for (Instruction* term : accesses) term->strides.push_back(stride(term));
  }

  for (Instruction* term : accesses) {
    if (nest.depth == 0) term->strides.push_back(fr_dtype_size(term->dtype));
    const auto is_denser = [&](int64_t stride) {
      return stride != 0 && std::abs(stride) < std::abs(term->strides[0]);
    };
    if (std::ranges::none_of(term->strides, is_denser)) continue;
    for (int level = 0; level < nest.depth; ++level)
      nest.loops[level].stride[1] = term->strides[level];
  }
  return nest;
}

void compute(const Instruction& op, std::byte* block, const Current* current, int64_t count) {
  for (const auto& [term, begin, end] : op.fetches) {
    const std::byte* latest = current[term].block;
    if (latest == nullptr) continue;
    for (int64_t offset = begin; offset < end; offset += kCacheLine) prefetch(latest + offset);
  }
  std::array<const void*, kMaxOperands> inputs{};
  for (size_t i = 0; i < op.inputs.size(); ++i) inputs[i] = current[op.inputs[i]].block;
  op.loop(block, inputs.data(), count);
}

// Fills the buffer of a read, or stores that of an op.
void transfer(const Instruction& term, std::byte* buffer, std::byte* memory, const Tile& tile) {
  const int64_t size = fr_dtype_size(term.dtype);
  ByteMatrix to = {buffer, tile.columns * size, size};
  ByteMatrix from = {memory, term.row_stride, term.strides[0]};
  if (term.loop != nullptr) std::swap(to, from);
  copy_2d(to, from, tile.rows, tile.columns, size);
}

class FusedLoop {
 public:
  FusedLoop(std::vector<Instruction> code, const LoopNest& nest)
      : code_(std::move(code)), lengths_(nest.depth), tiling_(nest, capacity(code_, nest)) {
    for (int level = 0; level < nest.depth; ++level) lengths_[level] = nest.loops[level].length;
    for (Instruction& term : code_) {
      cost_ += term.is_single ? 0 : term.cost;
      for (int level = 1; level < std::ssize(term.strides); ++level) {
        if (nest.loops[level].stride[0] == tiling_.row_stride()[0])
          term.row_stride = term.strides[level];
      }
    }
    assign_buffers();
    plan_fetches();
  }

  void operator()(const Frame& frame) const {
    parallel_for(tiling_.count(), tiling_.tile_size() * cost_, [&](int64_t begin, int64_t end) {
      const Workspace<std::byte> buffers(buffer_count_ * buffer_size_);
      std::vector<Current> current(code_.size());
      tiling_.for_each(begin, end,
                       [&](const Tile& tile) { run(frame, tile, buffers.data(), current.data()); });
    });
  }

 private:
  static int64_t widest(const std::vector<Instruction>& code) {
    int64_t size = 1;
    for (const Instruction& term : code) size = std::max(size, fr_dtype_size(term.dtype));
    return size;
  }

  static int64_t capacity(const std::vector<Instruction>& code, const LoopNest& nest) {
    const bool is_transposed = nest.loops[0].stride[1] != 0;
    return (is_transposed ? kTransposedTileBytes : kTileBytes) / widest(code);
  }

  [[nodiscard]] bool is_contiguous(const Instruction& term) const {
    const int64_t size = fr_dtype_size(term.dtype);
    if (term.strides.empty() || term.strides[0] != size) return false;
    const int64_t columns = tiling_.tile_columns();
    return tiling_.tile_size() == columns ||
           (columns == lengths_[0] && term.row_stride == columns * size);
  }

  // A buffer is free again after the last op that reads it. That op may even work in place, which
  // keeps a long chain within the first-level cache.
  void assign_buffers() {
    std::vector<int> readers(code_.size());
    for (const Instruction& term : code_) {
      for (const int input : term.inputs) ++readers[input];
    }
    std::vector<int> free;
    const auto release_if_unread = [&](size_t i) {
      if (readers[i] == 0 && code_[i].buffer >= 0 && !code_[i].is_kept)
        free.push_back(code_[i].buffer);
    };
    const auto release_inputs = [&](const Instruction& op, bool of_its_dtype) {
      for (const int input : op.inputs) {
        if ((code_[input].dtype == op.dtype) != of_its_dtype) continue;
        --readers[input];
        release_if_unread(input);
      }
    };
    int kept = 0;
    for (size_t i = 0; i < code_.size(); ++i) {
      Instruction& term = code_[i];
      release_inputs(term, /*of_its_dtype=*/true);
      if (!term.is_single && !is_contiguous(term)) {
        term.is_kept = term.is_broadcast() && kept++ < kMaxKept;
        if (term.is_kept || free.empty()) free.push_back(buffer_count_++);
        term.buffer = free.back();
        free.pop_back();
      }
      release_inputs(term, /*of_its_dtype=*/false);
      release_if_unread(i);
    }
    // The odd line keeps buffers from falling into the same sets of the cache.
    buffer_size_ = (ceil_div(tiling_.tile_size() * widest(code_), kCacheLine) + 1) * kCacheLine;
  }

  // Left alone, memory would idle while the ops work in the cache. So each op fetches a share of
  // what is coming.
  void plan_fetches() {
    constexpr int64_t kMaxCachedBytes = int64_t{4} << 20;
    constexpr size_t kMaxStreams = 8;
    std::vector<Instruction*> ops;
    std::vector<size_t> streams;
    for (size_t i = 0; i < code_.size(); ++i) {
      if (code_[i].loop != nullptr) ops.push_back(&code_[i]);
      if (code_[i].buffer < 0 && !code_[i].is_broadcast() && streams.size() < kMaxStreams)
        streams.push_back(i);
    }
    if (ops.size() == 1 || tiling_.count() * buffer_size_ < kMaxCachedBytes) return;
    for (const size_t stream : streams) {
      const int64_t lines = tiling_.tile_size() * fr_dtype_size(code_[stream].dtype) / kCacheLine;
      const auto share = [&](int64_t op) {
        return (lines + (op * lines / std::ssize(ops))) * int64_t{kCacheLine};
      };
      for (int64_t op = 0; op < std::ssize(ops); ++op) {
        if (share(op) < share(op + 1))
          ops[op]->fetches.push_back({stream, share(op), share(op + 1)});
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

  void run(const Frame& frame, const Tile& tile, std::byte* buffers, Current* current) const {
    const auto corner = corner_of(tile);
    Current* own = current;
    for (const Instruction& term : code_) {
      std::byte* memory = frame.data(term.memory);
      for (size_t level = 0; level < term.strides.size(); ++level) {
        memory += corner[level] * term.strides[level];
      }
      const bool is_loaded = term.is_kept && own->source == memory && own->rows == tile.rows &&
                             own->columns == tile.columns;
      std::byte* block = term.buffer < 0 ? memory : buffers + (term.buffer * buffer_size_);
      *own++ = {block, memory, tile.rows, tile.columns};
      if (term.loop != nullptr) compute(term, block, current, tile.rows * tile.columns);
      if (memory != nullptr && memory != block && !is_loaded) transfer(term, block, memory, tile);
    }
  }

  std::vector<Instruction> code_;
  std::vector<int64_t> lengths_;  // Of the loops, innermost first.
  Tiling tiling_;
  int64_t cost_ = 0;
  int buffer_count_ = 0;
  int64_t buffer_size_ = 0;
};

}  // namespace

Step make_fused_loop(std::vector<FusedValue> terms, MemoryFormat format) {
  std::vector<Instruction> code;
  code.reserve(terms.size());
  for (FusedValue& term : terms) code.push_back({std::move(term)});
  const LoopNest nest = plan_loops(code, format);
  return FusedLoop(std::move(code), nest);
}

}  // namespace ferrule::cpu::engine

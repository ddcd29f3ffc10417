#include "funcs/elementwise.h"

#include <algorithm>
#include <array>
#include <optional>
#include <span>

#include "funcs/loop_nest.h"
#include "funcs/memory.h"
#include "funcs/parallel.h"
#include "funcs/strided_copy.h"
#include "funcs/tiling.h"

namespace ferrule::cpu {
namespace {

// The output, then the inputs.
using Operands = std::span<const FrTensor* const>;

// Room for a square of floats whose sides are several cache lines long, as transposing needs.
constexpr int64_t kBlockBytes = 16384;

// Threads share contiguous work in pieces of this many elements, so never a cache line.
constexpr int64_t kPiece = 256;

// Shorter rows go several at a time, through tiles.
constexpr int64_t kLongRow = 128;

// The loop that takes rows as they lie, if there is one. `steps` lead from one element to the next.
BlockLoop loop_for_rows(Operands operands, const Offsets& steps, const BlockLoops& loops) {
  unsigned repeated = 0;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (steps[i] == element_size(*operands[i])) continue;
    if (steps[i] != 0) return nullptr;
    repeated |= 1U << i;
  }
  if (repeated == 0) return loops.dense;
  if (repeated == 0b010) return loops.first_repeated;
  return repeated == 0b100 ? loops.second_repeated : nullptr;
}

// The operands as one row, if each is row-major without gaps or is one element repeated.
std::optional<Loop> as_one_row(Operands operands) {
  Loop row;
  for (size_t i = 0; i < operands.size(); ++i) row.stride[i] = element_size(*operands[i]);
  for (int axis = operands[0]->rank - 1; axis >= 0; --axis) {
    if (operands[0]->shape[axis] == 1) continue;
    for (size_t i = 0; i < operands.size(); ++i) {
      const int64_t stride = operands[i]->strides[axis];
      if (row.length == 1 && stride == 0) row.stride[i] = 0;
      if (stride != (row.stride[i] == 0 ? 0 : row.length)) return std::nullopt;
    }
    row.length *= operands[0]->shape[axis];
  }
  return row;
}

void run_block(Operands operands, const Offsets& offsets, int64_t count, BlockLoop loop) {
  std::array<void*, kMaxOperands> starts{};
  for (size_t i = 0; i < operands.size(); ++i) starts[i] = data(*operands[i]) + offsets[i];
  loop(starts[0], &starts[1], count);
}

void run_row(Operands operands, const Loop& row, BlockLoop loop, Cost cost) {
  if (row.length <= kPiece) return run_block(operands, {}, row.length, loop);
  parallel_for(ceil_div(row.length, kPiece), kPiece * cost, [&](int64_t begin, int64_t end) {
    Offsets offsets = row.stride;
    for (int64_t& offset : offsets) offset *= begin * kPiece;
    run_block(operands, offsets, std::min(end * kPiece, row.length) - (begin * kPiece), loop);
  });
}

void run_rows(Operands operands, const LoopNest& nest, BlockLoop loop, Cost cost) {
  parallel_for(nest.count(), cost, [&](int64_t begin, int64_t end) {
    for_each_run(nest, begin, end, [&](const Offsets& offsets, int64_t length) {
      run_block(operands, offsets, length, loop);
    });
  });
}

// Presents tiles of one operand as contiguous blocks, through a buffer where they are not.
class Stage {
 public:
  void attach(const FrTensor& tensor, const Tiling& tiling, int operand) {
    whole_ = {data(tensor), tiling.row_stride()[operand], tiling.column_stride()[operand]};
    size_ = element_size(tensor);
    operand_ = operand;
  }

  // Where the tile's block is.
  std::byte* block(const Tile& tile) { return is_dense(tile) ? plane(tile).start : buffer_.data(); }

  void load(const Tile& tile) {
    // A broadcast operand shows the same tile again and again.
    const std::array wanted = {tile.offsets[operand_], tile.rows, tile.columns};
    if (is_dense(tile) || wanted == loaded_) return;
    copy_plane(buffered(tile), plane(tile), tile.rows, tile.columns, size_);
    loaded_ = wanted;
  }

  void store(const Tile& tile) {
    if (!is_dense(tile)) copy_plane(plane(tile), buffered(tile), tile.rows, tile.columns, size_);
  }

 private:
  [[nodiscard]] bool is_dense(const Tile& tile) const {
    return whole_.column_stride == size_ &&
           (tile.rows == 1 || whole_.row_stride == tile.columns * size_);
  }
  [[nodiscard]] Plane plane(const Tile& tile) const {
    return {whole_.start + tile.offsets[operand_], whole_.row_stride, whole_.column_stride};
  }
  Plane buffered(const Tile& tile) { return {buffer_.data(), tile.columns * size_, size_}; }

  alignas(kCacheLine) std::array<std::byte, kBlockBytes> buffer_;
  Plane whole_{};
  std::array<int64_t, 3> loaded_{};
  int64_t size_ = 0;
  int operand_ = 0;
};

void run_tiled(Operands operands, const LoopNest& nest, BlockLoop loop, Cost cost) {
  const int count = static_cast<int>(operands.size());
  int64_t widest = 1;
  for (const FrTensor* operand : operands) widest = std::max(widest, element_size(*operand));
  const Tiling tiling(nest, kBlockBytes / widest);

  parallel_for(tiling.count(), tiling.tile_size() * cost, [&](int64_t begin, int64_t end) {
    std::array<Stage, kMaxOperands> stages;
    for (int i = 0; i < count; ++i) stages[i].attach(*operands[i], tiling, i);
    tiling.for_each(begin, end, [&](const Tile& tile) {
      std::array<const void*, kMaxOperands - 1> inputs{};
      for (int i = 1; i < count; ++i) {
        stages[i].load(tile);
        inputs[i - 1] = stages[i].block(tile);
      }
      loop(stages[0].block(tile), inputs.data(), tile.rows * tile.columns);
      stages[0].store(tile);
    });
  });
}

void run_elementwise(const FrCall& call, const BlockLoops& loops, Cost cost) {
  std::array<const FrTensor*, kMaxOperands> tensors = {call.outputs[0]};
  for (int i = 1; i < kMaxOperands; ++i) {
    tensors[i] = i <= call.input_count ? call.inputs[i - 1] : nullptr;
  }
  const Operands operands(tensors.data(), call.input_count + 1);
  if (const std::optional<Loop> row = as_one_row(operands)) {
    if (const BlockLoop loop = loop_for_rows(operands, row->stride, loops)) {
      return run_row(operands, *row, loop, cost);
    }
  }
  const LoopNest nest = LoopNest::over(operands);
  const BlockLoop loop = loop_for_rows(operands, nest.loops[0].stride, loops);
  if (loop != nullptr && nest.loops[0].length >= kLongRow) {
    run_rows(operands, nest, loop, cost);
  } else {
    run_tiled(operands, nest, loops.dense, cost);
  }
}

// Never destroyed, because other threads may still be compiling at exit.
std::map<std::string_view, ElementwiseOp>& registered() {
  static auto* const ops = new std::map<std::string_view, ElementwiseOp>;
  return *ops;
}

}  // namespace

FrCode launch_elementwise(const FrCall* call, FrError* error,
                          decltype(ElementwiseOp::loops_for) loops_for, Cost cost) {
  return guard(error, [&] {
    run_elementwise(*call, loops_for(call->inputs[0]->dtype, call->outputs[0]->dtype), cost);
  });
}

void register_elementwise(FrRegistry* registry, std::initializer_list<ElementwiseOp> ops) {
  for (const ElementwiseOp& op : ops) {
    fr_registry_add(registry, op.name, FR_NO_ATTRS, op.dtypes(), op.flags, op.kernel, nullptr);
    registered().emplace(op.name, op);
  }
}

const std::map<std::string_view, ElementwiseOp>& elementwise_ops() { return registered(); }

}  // namespace ferrule::cpu

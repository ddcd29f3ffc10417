#include "funcs/loops/elementwise.h"

#include <algorithm>
#include <array>
#include <optional>
#include <span>

#include "funcs/base/memory.h"
#include "funcs/base/parallel.h"
#include "funcs/loops/loop_nest.h"
#include "funcs/loops/strided_copy.h"
#include "funcs/loops/tiling.h"

namespace ferrule::cpu {
namespace {

// The output, then the inputs.
using Operands = std::span<const FrTensor* const>;

// Room for a square of floats whose sides are several cache lines long, as transposing needs.
constexpr int64_t kBlockBytes = 16384;

// Contiguous work is split among threads in chunks of this many elements, so that no two threads
// share a cache line.
constexpr int64_t kChunk = 256;

// Rows shorter than this are processed several at a time, as tiles.
constexpr int64_t kLongRow = 128;

// The inner loop that handles these element strides with no copy, or null if there is none.
InnerLoop loop_for_rows(Operands operands, const Offsets& steps, const InnerLoops& loops) {
  unsigned scalars = 0;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (steps[i] == element_size(*operands[i])) continue;
    if (steps[i] != 0) return nullptr;
    scalars |= 1U << i;
  }
  if (scalars == 0) return loops.contiguous;
  if (scalars == 0b010) return loops.scalar_first;
  return scalars == 0b100 ? loops.scalar_second : nullptr;
}

// The operands as one 1-D loop, if each is contiguous or a broadcast scalar.
std::optional<Loop> flatten(Operands operands) {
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

void run_block(Operands operands, const Offsets& offsets, int64_t count, InnerLoop loop) {
  std::array<void*, kMaxOperands> starts{};
  for (size_t i = 0; i < operands.size(); ++i) starts[i] = data(*operands[i]) + offsets[i];
  loop(starts[0], &starts[1], count);
}

void run_row(Operands operands, const Loop& row, InnerLoop loop, Cost cost) {
  if (row.length <= kChunk) return run_block(operands, {}, row.length, loop);
  parallel_for(ceil_div(row.length, kChunk), kChunk * cost, [&](int64_t begin, int64_t end) {
    Offsets offsets = row.stride;
    for (int64_t& offset : offsets) offset *= begin * kChunk;
    run_block(operands, offsets, std::min(end * kChunk, row.length) - (begin * kChunk), loop);
  });
}

void run_rows(Operands operands, const LoopNest& nest, InnerLoop loop, Cost cost) {
  parallel_for(nest.count(), cost, [&](int64_t begin, int64_t end) {
    for_each_run(nest, begin, end, [&](const Offsets& offsets, int64_t length) {
      run_block(operands, offsets, length, loop);
    });
  });
}

// Presents each tile of one operand as a contiguous block, copying it through a buffer if needed.
class TileBuffer {
 public:
  void attach(const FrTensor& tensor, const Tiling& tiling, int operand) {
    whole_ = {data(tensor), tiling.row_stride()[operand], tiling.column_stride()[operand]};
    size_ = element_size(tensor);
    operand_ = operand;
  }

  // The address of the tile's contiguous block.
  std::byte* block(const Tile& tile) {
    return is_contiguous(tile) ? in_tensor(tile).start : buffer_.data();
  }

  void load(const Tile& tile) {
    // A broadcast operand repeats the same tile, which need not be loaded again.
    const std::array wanted = {tile.offsets[operand_], tile.rows, tile.columns};
    if (is_contiguous(tile) || wanted == loaded_) return;
    copy_2d(buffered(tile), in_tensor(tile), tile.rows, tile.columns, size_);
    loaded_ = wanted;
  }

  void store(const Tile& tile) {
    if (!is_contiguous(tile))
      copy_2d(in_tensor(tile), buffered(tile), tile.rows, tile.columns, size_);
  }

 private:
  [[nodiscard]] bool is_contiguous(const Tile& tile) const {
    return whole_.column_stride == size_ &&
           (tile.rows == 1 || whole_.row_stride == tile.columns * size_);
  }
  [[nodiscard]] ByteMatrix in_tensor(const Tile& tile) const {
    return {whole_.start + tile.offsets[operand_], whole_.row_stride, whole_.column_stride};
  }
  ByteMatrix buffered(const Tile& tile) { return {buffer_.data(), tile.columns * size_, size_}; }

  alignas(kCacheLine) std::array<std::byte, kBlockBytes> buffer_;
  ByteMatrix whole_{};
  std::array<int64_t, 3> loaded_{};
  int64_t size_ = 0;
  int operand_ = 0;
};

void run_tiled(Operands operands, const LoopNest& nest, InnerLoop loop, Cost cost) {
  const int count = static_cast<int>(operands.size());
  int64_t widest = 1;
  for (const FrTensor* operand : operands) widest = std::max(widest, element_size(*operand));
  const Tiling tiling(nest, kBlockBytes / widest);

  parallel_for(tiling.count(), tiling.tile_size() * cost, [&](int64_t begin, int64_t end) {
    std::array<TileBuffer, kMaxOperands> buffers;
    for (int i = 0; i < count; ++i) buffers[i].attach(*operands[i], tiling, i);
    tiling.for_each(begin, end, [&](const Tile& tile) {
      std::array<const void*, kMaxOperands - 1> inputs{};
      for (int i = 1; i < count; ++i) {
        buffers[i].load(tile);
        inputs[i - 1] = buffers[i].block(tile);
      }
      loop(buffers[0].block(tile), inputs.data(), tile.rows * tile.columns);
      buffers[0].store(tile);
    });
  });
}

void run_elementwise(const FrCall& call, const InnerLoops& loops, Cost cost) {
  std::array<const FrTensor*, kMaxOperands> tensors = {call.outputs[0]};
  for (int i = 1; i < kMaxOperands; ++i) {
    tensors[i] = i <= call.input_count ? call.inputs[i - 1] : nullptr;
  }
  const Operands operands(tensors.data(), call.input_count + 1);
  if (const std::optional<Loop> row = flatten(operands)) {
    if (const InnerLoop loop = loop_for_rows(operands, row->stride, loops)) {
      return run_row(operands, *row, loop, cost);
    }
  }
  const LoopNest nest = LoopNest::over(operands);
  const InnerLoop loop = loop_for_rows(operands, nest.loops[0].stride, loops);
  if (loop != nullptr && nest.loops[0].length >= kLongRow) {
    run_rows(operands, nest, loop, cost);
  } else {
    run_tiled(operands, nest, loops.contiguous, cost);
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
  return catch_errors(error, [&] {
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

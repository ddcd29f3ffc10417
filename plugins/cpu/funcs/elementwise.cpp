#include "funcs/elementwise.h"

#include <algorithm>
#include <array>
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

// A block of each operand fits in the first-level cache.
constexpr int64_t kBlockBytes = 8192;

// Threads share contiguous work in pieces of this many elements, so never a cache line.
constexpr int64_t kPiece = 256;

// The number of elements if every operand is row-major without gaps, or else 0.
int64_t contiguous_count(Operands operands) {
  int64_t count = 1;
  for (int axis = operands[0]->rank - 1; axis >= 0; --axis) {
    const int64_t length = operands[0]->shape[axis];
    if (length == 1) continue;
    for (const FrTensor* operand : operands) {
      if (operand->strides[axis] != count) return 0;
    }
    count *= length;
  }
  return count;
}

void run_contiguous(Operands operands, int64_t count, BlockLoop loop, Cost cost) {
  const auto run = [&](int64_t begin, int64_t end) {
    std::array<void*, kMaxOperands> starts{};
    for (size_t i = 0; i < operands.size(); ++i) {
      starts[i] = data(*operands[i]) + (begin * element_size(*operands[i]));
    }
    loop(starts[0], &starts[1], end - begin);
  };
  if (count <= kPiece) {
    run(0, count);
    return;
  }
  parallel_for(ceil_div(count, kPiece), kPiece * cost, [&](int64_t begin, int64_t end) {
    run(begin * kPiece, std::min(end * kPiece, count));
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

void run_tiled(Operands operands, BlockLoop loop, Cost cost) {
  const int count = static_cast<int>(operands.size());
  int64_t widest = 1;
  for (const FrTensor* operand : operands) widest = std::max(widest, element_size(*operand));
  const Tiling tiling(LoopNest::over(operands), kBlockBytes / widest);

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

void run_elementwise(const FrCall& call, BlockLoop loop, Cost cost) {
  std::array<const FrTensor*, kMaxOperands> tensors = {call.outputs[0]};
  for (int i = 1; i < kMaxOperands; ++i) {
    tensors[i] = i <= call.input_count ? call.inputs[i - 1] : nullptr;
  }
  const Operands operands(tensors.data(), call.input_count + 1);
  if (const int64_t count = contiguous_count(operands); count > 0) {
    run_contiguous(operands, count, loop, cost);
  } else {
    run_tiled(operands, loop, cost);
  }
}

// Never destroyed, because other threads may still be compiling at exit.
std::map<std::string_view, ElementwiseOp>& registered() {
  static auto* const ops = new std::map<std::string_view, ElementwiseOp>;
  return *ops;
}

}  // namespace

FrCode launch_elementwise(const FrCall* call, FrError* error,
                          decltype(ElementwiseOp::loop_for) loop_for, Cost cost) {
  return guard(error, [&] {
    run_elementwise(*call, loop_for(call->inputs[0]->dtype, call->outputs[0]->dtype), cost);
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

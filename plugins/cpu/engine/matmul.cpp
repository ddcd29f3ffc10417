// Lowers a matmul with constant weights, which are packed once unless there are too many.
// float16 and bfloat16 weights are never packed, and are widened as they are read.
#include <ferrule/kernels/fused_kernel.h>

#include <atomic>
#include <cstddef>
#include <string_view>
#include <type_traits>

#include "engine/engine.h"
#include "engine/lowering.h"
#include "funcs/base/dtypes.h"
#include "funcs/base/tensor.h"
#include "funcs/blas/packed_gemm.h"
#include "funcs/blas/streamed_gemm.h"
#include "funcs/nn/epilogue.h"

namespace ferrule::cpu::engine {
namespace {

constinit std::atomic<int64_t> pack_limit{kDefaultPackLimit};

// Packed weights are a little faster, and are a second copy.
bool should_pack(const FrGraph& graph) { return graph.constant_bytes <= pack_limit; }

int64_t activation_of(const FrNode& node) {
  const bool is_fused = std::string_view(node.op) == "fused_matmul";
  return is_fused ? attrs_of<FrFusedMatmulAttrs>(node).activation : FR_ACTIVATION_NONE;
}

// The one weight matrix that is broadcast over the batch. Dropping the batch axes lets every batch
// size share one packed copy.
FrTensor broadcast_matrix(FrTensor b) {
  b.shape += b.rank - 2;
  b.strides += b.rank - 2;
  b.rank = 2;
  return b;
}

template <class T, class W>
struct Matmul {
  int64_t rows;
  int64_t depth;
  int64_t columns;
  int64_t a_stride;
  int64_t activation;
  bool is_packed;
  View a;
  View b;
  View bias;
  View residual;
  View out;

  void operator()(const SlotTable& table) const {
    const Matrix<const T> left = {table.data<T>(a), rows, depth, a_stride};
    const Matrix<T> result = {table.data<T>(out), rows, columns, columns};
    Epilogue<T> epilogue = {.bias = {table.data<T>(bias), rows, columns, 0},
                            .activation = activation};
    if (residual.slot >= 0) epilogue.residual = matrix_of<const T>(table.tensor(residual));

    if (!is_packed) {
      const auto finish = [&](int64_t row, int64_t height, int64_t column, int64_t width) {
        epilogue.apply(result.row_range(row, height).column_range(column, width), row, column);
      };
      return streamed_gemm(left, matrix_of<const W>(table.tensor(b)), result, std::cref(finish));
    }

    const PackedMatrix<T> right = {table.data<T>(b), depth, columns};
    const int64_t height = even_chunk_size(rows, kMaxBlockRows);
    const auto compute = [&](int64_t block, int64_t panel, int64_t panels) {
      const int64_t row = block * height;
      const int64_t column = panel * PackedMatrix<T>::kWidth;
      const PackedMatrix<T> weights = right.panel_range(panel, panels);
      const Matrix<T> part = result.row_range(row, height).column_range(column, weights.columns);
      packed_gemm(left.row_range(row, height), weights, part);
      epilogue.apply(part, row, column);
    };
    parallel_for_gemm_blocks<T>(ceil_div(rows, height), height, depth, right.panels(), compute);
  }
};

template <class T, class W>
void lower(Builder& builder, const FrNode& node) {
  const FrTensor& a = *node.inputs[0];
  const FrTensor b = broadcast_matrix(*node.inputs[1]);
  const int64_t depth = b.shape[0];
  const int64_t columns = b.shape[1];
  const auto pack = [=](std::byte* packed, const FrTensor& source) {
    const PackedMatrix<T> whole = {reinterpret_cast<T*>(packed), depth, columns};
    parallel_for(whole.panels(), depth * PackedMatrix<T>::kWidth, [&](int64_t begin, int64_t end) {
      const PackedMatrix<T> part = whole.panel_range(begin, end - begin);
      part.pack(
          matrix_of<const W>(source).column_range(begin * PackedMatrix<T>::kWidth, part.columns));
    });
  };
  const int64_t size = PackedMatrix<T>{nullptr, depth, columns}.size() * sizeof(T);
  const bool has_dense_rows = a.rank == 2 && a.strides[1] == 1;
  const bool is_packed = !Half<W> && should_pack(builder.graph());
  builder.add(Matmul<T, W>{
      .rows = fr_tensor_count(&a) / depth,
      .depth = depth,
      .columns = columns,
      .a_stride = has_dense_rows ? a.strides[0] : depth,
      .activation = activation_of(node),
      .is_packed = is_packed,
      .a = has_dense_rows ? builder.read(&a) : builder.read(&a, MemoryFormat::kContiguous),
      .b = is_packed ? builder.read_packed(b, "panels", size, pack) : builder.read(&b),
      .bias = builder.read(input_or_null(node, 2), MemoryFormat::kContiguous),
      .residual = builder.read(input_or_null(node, 3)),
      .out = builder.write(*node.outputs[0], MemoryFormat::kContiguous),
  });
}

}  // namespace

void set_pack_limit(int64_t bytes) { pack_limit = bytes; }

bool claims_matmul(const FrGraph& graph, const FrNode& node) {
  const FrTensor& b = *node.inputs[1];
  for (int axis = 0; axis < b.rank - 2; ++axis) {
    if (b.shape[axis] > 1 && b.strides[axis] != 0) return false;
  }
  // Narrower weights would be mostly padding.
  const bool fills_half_a_panel =
      2 * b.shape[b.rank - 1] * element_size(*node.outputs[0]) >= int64_t{kCacheLine};
  return is_constant(graph, b) && fills_half_a_panel && is_known_activation(activation_of(node));
}

void lower_matmul(Builder& builder, const FrNode& node) {
  Union<Reals, Halves>::dispatch(node.inputs[1]->dtype, [&]<class W>() {
    lower<std::conditional_t<Half<W>, float, W>, W>(builder, node);
  });
}

}  // namespace ferrule::cpu::engine

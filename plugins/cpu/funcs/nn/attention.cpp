#include "funcs/nn/attention.h"

#include <ferrule/kernels/fused_kernel.h>

#include <algorithm>
#include <limits>

#include "funcs/base/memory.h"
#include "funcs/base/parallel.h"
#include "funcs/base/tensor.h"
#include "funcs/blas/batched_matrix.h"
#include "funcs/blas/packed_gemm.h"
#include "funcs/loops/strided_copy.h"
#include "funcs/nn/softmax.h"

namespace ferrule::cpu {
namespace {

// One matrix of a batch, by flat index. Its start is null if the optional input is absent.
template <class T>
Matrix<T> matrix_at(const FrTensor* batch, int64_t index) {
  return batch == nullptr ? Matrix<T>{} : BatchedMatrix<T>(*batch)[index];
}

// Calls `body(i, element)` along one row.
template <class T, class Body>
void for_each_in_row(const Matrix<const T>& matrix, int64_t row, Body body) {
  if (matrix.start == nullptr) return;
  const T* from = &matrix(row, 0);
  const int64_t length = matrix.columns;
  if (matrix.column_stride == 1) {
    CPU_IVDEP
    for (int64_t i = 0; i < length; ++i) body(i, from[i]);
  } else {
    for (int64_t i = 0; i < length; ++i) body(i, from[i * matrix.column_stride]);
  }
}

template <class T>
struct Head {
  Matrix<const T> q;
  Matrix<const T> k;
  Matrix<const T> v;
  Matrix<const T> bias;
  Matrix<const uint8_t> keep;
  Matrix<T> out;
  T scale;

  Head(const FrCall& call, int64_t index)
      : q(matrix_at<const T>(call.inputs[0], index)),
        k(matrix_at<const T>(call.inputs[1], index)),
        v(matrix_at<const T>(call.inputs[2], index)),
        bias(matrix_at<const T>(input_or_null(call, 3), index)),
        keep(matrix_at<const uint8_t>(input_or_null(call, 4), index)),
        out(matrix_at<T>(call.outputs[0], index)),
        scale(static_cast<T>(attrs_of<FrAttentionAttrs>(call).scale)) {}

  // Turns one query's scores into attention weights: scale, mask, bias, softmax.
  void scores_to_weights(T* scores, int64_t query) const {
    with_simd<T>([=, this, factor = scale, keys = k.rows] {
      for (int64_t i = 0; i < keys; ++i) scores[i] *= factor;
      for_each_in_row(keep, query, [=](int64_t i, uint8_t kept) {
        const T score = scores[i];
        scores[i] = kept != 0 ? score : -std::numeric_limits<T>::infinity();
      });
      for_each_in_row(bias, query, [=](int64_t i, T addend) { scores[i] += addend; });
    });
    softmax_row(scores, scores, k.rows);
  }

  // Computes the rows [begin, end) of out, `block_rows` at a time.
  void compute_rows(int64_t begin, int64_t end, int64_t block_rows) const {
    PackedMatrix<T> keys = {nullptr, k.columns, k.rows};
    PackedMatrix<T> values = {nullptr, v.rows, v.columns};
    const Workspace<T> workspace(keys.size() + values.size() + (block_rows * (k.rows + q.columns)));
    keys.start = workspace.data();
    values.start = keys.start + keys.size();
    T* scores = values.start + values.size();
    T* queries = scores + (block_rows * k.rows);
    keys.pack(k.transposed());
    values.pack(v);

    for (int64_t first = begin; first < end; first += block_rows) {
      const int64_t rows = std::min(block_rows, end - first);
      copy_matrix<T>({queries, rows, q.columns, q.columns}, q.row_range(first, rows));
      packed_gemm<T>({queries, rows, q.columns, q.columns}, keys, {scores, rows, k.rows, k.rows});
      for (int64_t i = 0; i < rows; ++i) scores_to_weights(scores + (i * k.rows), first + i);
      packed_gemm<T>({scores, rows, k.rows, k.rows}, values, out.row_range(first, rows));
    }
  }
};

}  // namespace

template <class T>
void run_attention(const FrCall& call) {
  constexpr int64_t kScoreBytes = 131072;
  constexpr int64_t kWorkPerScore = 6;
  const Head<T> shapes(call, 0);
  const int64_t queries = shapes.q.rows;
  const int64_t keys = shapes.k.rows;
  const int64_t heads = fr_tensor_count(call.outputs[0]) / (queries * shapes.v.columns);
  const int64_t block_rows =
      std::min(queries, std::clamp<int64_t>(kScoreBytes / sizeof(T) / keys, 12, 48));
  const int64_t work = keys * (kWorkPerScore + ((shapes.q.columns + shapes.v.columns) / 8));
  parallel_for_2d(heads, queries, work, [&](int64_t head, int64_t begin, int64_t end) {
    Head<T>(call, head).compute_rows(begin, end, block_rows);
  });
}

template void run_attention<float>(const FrCall&);
template void run_attention<double>(const FrCall&);

}  // namespace ferrule::cpu

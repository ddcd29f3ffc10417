#include "funcs/attention.h"

#include <ferrule/kernels/fused_kernel.h>

#include <algorithm>
#include <limits>

#include "funcs/matrix_stack.h"
#include "funcs/memory.h"
#include "funcs/packed_gemm.h"
#include "funcs/parallel.h"
#include "funcs/softmax.h"
#include "funcs/strided_copy.h"
#include "funcs/tensor.h"

namespace ferrule::cpu {
namespace {

// One matrix of a stack, counting in row-major order. It has no start if the stack is absent.
template <class T>
Matrix<T> matrix_number(const FrTensor* stack, int64_t number) {
  return stack == nullptr ? Matrix<T>{} : MatrixStack<T>(*stack)[number];
}

// Calls `body(i, element)` along one row.
template <class T, class Body>
void along_row(const Matrix<const T>& matrix, int64_t row, Body body) {
  if (matrix.start == nullptr) return;
  const T* from = &matrix(row, 0);
  const int64_t length = matrix.columns;
  if (matrix.column_stride == 1) {
    CPU_INDEPENDENT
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

  Head(const FrCall& call, int64_t number)
      : q(matrix_number<const T>(call.inputs[0], number)),
        k(matrix_number<const T>(call.inputs[1], number)),
        v(matrix_number<const T>(call.inputs[2], number)),
        bias(matrix_number<const T>(input_or_null(call, 3), number)),
        keep(matrix_number<const uint8_t>(input_or_null(call, 4), number)),
        out(matrix_number<T>(call.outputs[0], number)),
        scale(static_cast<T>(attrs_of<FrAttentionAttrs>(call).scale)) {}

  // Turns one query's products with the keys into the weights of the values.
  void weigh(T* scores, int64_t query) const {
    with_simd<T>([=, this, factor = scale, keys = k.rows] {
      for (int64_t i = 0; i < keys; ++i) scores[i] *= factor;
      along_row(keep, query, [=](int64_t i, uint8_t kept) {
        const T score = scores[i];
        scores[i] = kept != 0 ? score : -std::numeric_limits<T>::infinity();
      });
      along_row(bias, query, [=](int64_t i, T addend) { scores[i] += addend; });
    });
    softmax_row(scores, scores, k.rows);
  }

  // Computes the rows [begin, end) of out, `height` at a time.
  void attend(int64_t begin, int64_t end, int64_t height) const {
    Packed<T> keys = {nullptr, k.columns, k.rows};
    Packed<T> values = {nullptr, v.rows, v.columns};
    const Workspace<T> memory(keys.size() + values.size() + (height * (k.rows + q.columns)));
    keys.start = memory.data();
    values.start = keys.start + keys.size();
    T* scores = values.start + values.size();
    T* queries = scores + (height * k.rows);
    keys.fill(k.transposed());
    values.fill(v);

    for (int64_t first = begin; first < end; first += height) {
      const int64_t rows = std::min(height, end - first);
      copy_matrix<T>({queries, rows, q.columns, q.columns}, q.row_range(first, rows));
      multiply_packed<T>({queries, rows, q.columns, q.columns}, keys,
                         {scores, rows, k.rows, k.rows});
      for (int64_t i = 0; i < rows; ++i) weigh(scores + (i * k.rows), first + i);
      multiply_packed<T>({scores, rows, k.rows, k.rows}, values, out.row_range(first, rows));
    }
  }
};

}  // namespace

template <class T>
void attend(const FrCall& call) {
  constexpr int64_t kScoreBytes = 131072;
  constexpr int64_t kWorkPerScore = 6;
  const Head<T> shapes(call, 0);
  const int64_t queries = shapes.q.rows;
  const int64_t keys = shapes.k.rows;
  const int64_t heads = fr_tensor_count(call.outputs[0]) / (queries * shapes.v.columns);
  const int64_t height =
      std::min(queries, std::clamp<int64_t>(kScoreBytes / sizeof(T) / keys, 12, 48));
  const int64_t work = keys * (kWorkPerScore + ((shapes.q.columns + shapes.v.columns) / 8));
  parallel_for_grid(heads, queries, work, [&](int64_t head, int64_t begin, int64_t end) {
    Head<T>(call, head).attend(begin, end, height);
  });
}

template void attend<float>(const FrCall&);
template void attend<double>(const FrCall&);

}  // namespace ferrule::cpu

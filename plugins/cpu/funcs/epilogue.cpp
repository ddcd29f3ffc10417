#include "funcs/epilogue.h"

#include "funcs/activation.h"
#include "funcs/parallel.h"
#include "funcs/simd.h"

namespace ferrule::cpu {
namespace {

// The columns that go through all the steps together, in the first-level cache.
constexpr int64_t kStretch = 2048;

template <class T>
void add(T* out, int64_t count, const Matrix<const T>& addend, int64_t row, int64_t column) {
  if (addend.start == nullptr) return;
  const T* from = &addend(row, column);
  const int64_t step = addend.column_stride;
  if (step == 1) {
    CPU_INDEPENDENT
    for (int64_t i = 0; i < count; ++i) out[i] += from[i];
  } else {
    for (int64_t i = 0; i < count; ++i) out[i] += from[i * step];
  }
}

template <class T>
void activate(T* out, int64_t count, int64_t activation) {
  const auto map = [=](auto maths) {
    for (int64_t i = 0; i < count; ++i) out[i] = maths(out[i]);
  };
  switch (activation) {
    case FR_ACTIVATION_RELU: return map([](T x) { return math::relu(x); });
    case FR_ACTIVATION_GELU: return map([](T x) { return math::gelu(x); });
    case FR_ACTIVATION_SIGMOID: return map([](T x) { return math::sigmoid(x); });
    case FR_ACTIVATION_TANH: return map([](T x) { return math::tanh(x); });
    default: return;
  }
}

}  // namespace

template <class T>
void Epilogue<T>::apply(const Matrix<T>& part, int64_t row, int64_t column) const {
  with_simd<T>([=, this] {
    for (int64_t i = 0; i < part.rows; ++i) {
      for (int64_t j = 0; j < part.columns; j += kStretch) {
        const int64_t count = std::min(kStretch, part.columns - j);
        add(&part(i, j), count, bias, row + i, column + j);
        add(&part(i, j), count, residual, row + i, column + j);
        activate(&part(i, j), count, activation);
      }
    }
  });
}

template <class T>
void Epilogue<T>::apply(const Matrix<T>& whole) const {
  if (bias.start == nullptr && residual.start == nullptr && activation == FR_ACTIVATION_NONE)
    return;
  const int64_t work = activation > FR_ACTIVATION_RELU ? 4 : 1;
  parallel_for_grid(whole.rows, whole.columns, work, [&](int64_t row, int64_t begin, int64_t end) {
    apply(whole.row_range(row, 1).column_range(begin, end - begin), row, begin);
  });
}

template struct Epilogue<float>;
template struct Epilogue<double>;

}  // namespace ferrule::cpu

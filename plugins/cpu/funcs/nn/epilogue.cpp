#include "funcs/nn/epilogue.h"

#include "funcs/base/parallel.h"
#include "funcs/base/simd.h"
#include "funcs/math/activation.h"

namespace ferrule::cpu {
namespace {

// The columns that go through all the steps together, so that they stay in the L1 cache.
constexpr int64_t kBlockColumns = 2048;

// Null if the addend is absent.
template <class T>
const T* element_or_null(const Matrix<const T>& addend, int64_t row, int64_t column) {
  return addend.start != nullptr ? &addend(row, column) : nullptr;
}

template <class T>
void add_strided(T* out, int64_t count, const T* addend, int64_t step) {
  if (addend == nullptr) return;
  for (int64_t i = 0; i < count; ++i) out[i] += addend[i * step];
}

// Sets each element to finish(element + bias + residual), in one loop.
template <class T, class Finish>
void add_contiguous(T* out, int64_t count, const T* bias, const T* residual, Finish finish) {
  const auto add = [=](const auto*... addends) {
    CPU_IVDEP
    for (int64_t i = 0; i < count; ++i) out[i] = finish((out[i] + ... + addends[i]));
  };
  if (bias != nullptr && residual != nullptr) return add(bias, residual);
  if (bias != nullptr || residual != nullptr) return add(bias != nullptr ? bias : residual);
  add();
}

template <class T>
void activate(T* out, int64_t count, int64_t activation) {
  const auto map = [=](auto function) {
    for (int64_t i = 0; i < count; ++i) out[i] = function(out[i]);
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
  const bool is_contiguous = bias.column_stride == 1 && residual.column_stride == 1;
  with_simd<T>([=, this] {
    for (int64_t i = 0; i < part.rows; ++i) {
      for (int64_t j = 0; j < part.columns; j += kBlockColumns) {
        const int64_t count = std::min(kBlockColumns, part.columns - j);
        T* out = &part(i, j);
        const T* biases = element_or_null(bias, row + i, column + j);
        const T* residuals = element_or_null(residual, row + i, column + j);
        if (!is_contiguous) {
          add_strided(out, count, biases, bias.column_stride);
          add_strided(out, count, residuals, residual.column_stride);
          activate(out, count, activation);
        } else if (activation == FR_ACTIVATION_RELU) {
          add_contiguous(out, count, biases, residuals, [](T x) { return math::relu(x); });
        } else {
          add_contiguous(out, count, biases, residuals, [](T x) { return x; });
          activate(out, count, activation);
        }
      }
    }
  });
}

template <class T>
void Epilogue<T>::apply(const Matrix<T>& whole) const {
  if (bias.start == nullptr && residual.start == nullptr && activation == FR_ACTIVATION_NONE)
    return;
  const int64_t work = activation > FR_ACTIVATION_RELU ? 4 : 1;
  parallel_for_2d(whole.rows, whole.columns, work, [&](int64_t row, int64_t begin, int64_t end) {
    apply(whole.row_range(row, 1).column_range(begin, end - begin), row, begin);
  });
}

template struct Epilogue<float>;
template struct Epilogue<double>;

}  // namespace ferrule::cpu

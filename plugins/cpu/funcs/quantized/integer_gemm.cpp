// With za and zb for the zero points, sum (a - za) (b - zb) is
//   sum a b - zb sum (a - za) - za sum b.
// The microkernel gives the first sum, and the others are a term for each row and each column.
#include "funcs/quantized/integer_gemm.h"

#include <algorithm>
#include <cstring>

#include "funcs/base/dtypes.h"
#include "funcs/base/memory.h"
#include "funcs/base/simd.h"
#include "funcs/base/tensor.h"
#include "funcs/loops/strided_copy.h"
#include "funcs/quantized/panel_grid.h"
#include "funcs/quantized/rounding.h"

namespace ferrule::cpu::quantized {
namespace {

constexpr int64_t kPackingCost = 4;     // In rows.
constexpr int64_t kPanelBytes = 16384;  // A shallow panel is made wider, up to this size.
constexpr int64_t kMaxColumns = 1024;
constexpr int64_t kRun = 32;  // Sums are finished in multiples of this, in whole vectors of bytes.
constexpr int64_t kSumsAtOnce = 3072;
constexpr int64_t kRowMultiple = 12;  // Whole tiles, in every Isa.
constexpr int64_t kProductsPerAddition = 16;

template <class T>
std::vector<T> vector_of(const FrTensor* tensor, int64_t count, T absent) {
  std::vector<T> result(count, absent);
  if (tensor == nullptr) return result;
  const int64_t stride = tensor->rank == 0 ? 0 : tensor->strides[0];
  TypeSet<int8_t, uint8_t, T>::dispatch(tensor->dtype, [&]<class From>() {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8 is a number here.
    for (int64_t i = 0; i < count; ++i) result[i] = data<From>(*tensor)[i * stride];
  });
  return result;
}

// What the rows, or the columns, do to a sum. It becomes
//   (sum + row.addend + column.addend + row.factor * column.factor) * row.scale * column.scale,
// where one of the two scales is 1.
struct Terms {
  explicit Terms(int64_t count) : addends(count), factors(count), scales(count, 1) {}

  std::vector<uint32_t> addends;
  std::vector<uint32_t> factors;
  std::vector<float> scales;
};

class Worker {
 public:
  Worker(const IntegerGemm& gemm, const QlinearParameters& parameters, const Microkernels& kernels,
         const PanelGrid& grid)
      : gemm_(gemm),
        parameters_(parameters),
        kernels_(kernels),
        grid_(grid),
        words_(ceil_div(gemm.depth, kWordBytes)),
        sum_rows_(std::min(grid.part_rows, round_up(kSumsAtOnce / grid.width, kRowMultiple))),
        panel_(words_ * grid.width),
        sums_((sum_rows_ * grid.width) + kRun),
        ones_(words_ * kWordBytes, 1),
        row_terms_(grid.part_rows),
        column_terms_(grid.width + kRun) {
    const bool is_right_signed = is_on_left_ ? parameters.is_x_signed : parameters.is_w_signed;
    const bool must_be_signed = is_left_signed_ != kernels.has_mixed_signs;
    flip_shift_ = 128 * (int{is_right_signed} - int{must_be_signed});
    const auto is_not_zero = [&](int32_t zero_point) { return zero_point + flip_shift_ != 0; };
    has_right_zero_points_ = is_on_left_
                                 ? is_not_zero(parameters.x_zero_point)
                                 : std::ranges::any_of(parameters.w_zero_points, is_not_zero);
  }

  void run(int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const PanelGrid::Task task = grid_[index];
      const int64_t channel =
          is_on_left_ ? (task.matrix % gemm_.groups * gemm_.rows) + task.row : 0;
      const bool has_new_rows = index == begin || task.column == 0;
      if (has_new_rows) start_rows(task, channel);
      const int64_t count = std::min(grid_.width, gemm_.columns - task.column);
      const int64_t columns = round_up(count, kernels_.lanes);
      const Panel panel = {panel_.data(), words_, columns, columns};
      const Upcoming upcoming =
          right_->pack(panel, task.matrix, task.column, count, flip_shift_ != 0 ? 0x80 : 0);
      set_column_terms(panel, task.column, count);
      for (int64_t row = 0; row < left_.rows; row += sum_rows_) {
        const Matrix<const uint8_t> a = left_.row_range(row, sum_rows_);
        const Matrix<uint32_t> sums = {sums_.data(), a.rows, columns, columns};
        kernels_.multiply(sums, a, is_left_signed_, panel, row == 0 ? upcoming : Upcoming{});
        // Only now, since the product has hidden the time that it takes to load those rows.
        if (has_new_rows) set_row_terms(row, a.rows, channel);
        const int64_t first =
            (((task.matrix * gemm_.rows) + task.row + row) * gemm_.columns) + task.column;
        TypeSet<uint8_t, int8_t, int32_t, float>::dispatch(parameters_.out_dtype, [&]<class Out>() {
          finish(
              Matrix<Out>{reinterpret_cast<Out*>(gemm_.out) + first, a.rows, count, gemm_.columns},
              sums, row);
        });
      }
    }
  }

 private:
  // The microkernel reads whole words, so other rows are copied and padded with zeros.
  void start_rows(const PanelGrid::Task& task, int64_t channel) {
    left_ = gemm_.left(task.matrix).row_range(task.row, grid_.part_rows);
    if (left_.column_stride != 1 || gemm_.depth % kWordBytes != 0) {
      const int64_t stride = words_ * kWordBytes;
      padded_.resize(grid_.part_rows * stride);
      copy_matrix(Matrix<uint8_t>{padded_.data(), left_.rows, gemm_.depth, stride}, left_);
      left_ = {padded_.data(), left_.rows, stride, stride};
    }
    const int32_t* first =
        is_on_left_ ? &parameters_.w_zero_points[channel] : &parameters_.x_zero_point;
    has_left_zero_points_ = std::any_of(first, first + (is_on_left_ ? left_.rows : 1),
                                        [](int32_t zero) { return zero != 0; });
  }

  void set_row_terms(int64_t first, int64_t count, int64_t channel) {
    for (int64_t row = first; row < first + count; ++row) {
      const uint32_t zero_point =
          is_on_left_ ? parameters_.w_zero_points[channel + row] : parameters_.x_zero_point;
      const uint32_t total =
          has_right_zero_points_ ? kernels_.sum_bytes(&left_(row, 0), words_, is_left_signed_) : 0;
      const uint32_t sum = total - (zero_point * static_cast<uint32_t>(gemm_.depth));
      if (is_on_left_) {
        row_terms_.addends[row] =
            parameters_.bias[channel + row] - (sum * (parameters_.x_zero_point + flip_shift_));
        row_terms_.factors[row] = -zero_point;
        row_terms_.scales[row] = parameters_.scales[channel + row];
      } else {
        row_terms_.factors[row] = -sum;
      }
    }
  }

  void set_column_terms(const Panel& panel, int64_t column, int64_t count) {
    uint32_t* sums = is_on_left_ ? column_terms_.factors.data() : column_terms_.addends.data();
    if (has_left_zero_points_) {
      kernels_.multiply({sums, 1, panel.columns, 0}, {ones_.data(), 1, std::ssize(ones_), 0},
                        is_left_signed_, panel, {});
    }
    if (is_on_left_) return;
    for (int64_t c = 0; c < count; ++c) {
      sums[c] = parameters_.bias[column + c] - (sums[c] * parameters_.x_zero_point);
      column_terms_.factors[c] = parameters_.w_zero_points[column + c] + flip_shift_;
      column_terms_.scales[c] = parameters_.scales[column + c];
    }
  }

  template <class Out>
  void finish(const Matrix<Out>& out, const Matrix<uint32_t>& sums, int64_t first_row) const {
    const bool has_column_terms = !is_on_left_ || has_left_zero_points_;
    with_simd<float>([&] {
      if (has_column_terms) {
        finish<true>(out, sums, first_row);
      } else {
        finish<false>(out, sums, first_row);
      }
    });
  }

  template <bool HasColumnTerms, class Out>
  void finish(Matrix<Out> out, Matrix<uint32_t> sums, int64_t first_row) const {
    const uint32_t* addends = column_terms_.addends.data();
    const uint32_t* factors = column_terms_.factors.data();
    const float* scales = column_terms_.scales.data();
    const int32_t lowest = parameters_.relu ? 0 : INT32_MIN;
    const int32_t zero_point = parameters_.zero_point;
    const int64_t columns = round_up(out.columns, kRun);
    Out overlong[kMaxColumns];
    for (int64_t row = 0; row < out.rows; ++row) {
      const uint32_t addend = row_terms_.addends[first_row + row];
      const uint32_t factor = row_terms_.factors[first_row + row];
      const float row_scale = row_terms_.scales[first_row + row];
      const uint32_t* from = &sums(row, 0);
      Out* to = columns == out.columns ? &out(row, 0) : overlong;
      CPU_IVDEP
      for (int64_t c = 0; c < columns; ++c) {
        const uint32_t bits =
            from[c] + addend + (HasColumnTerms ? addends[c] + (factor * factors[c]) : 0);
        const int32_t sum = std::max(static_cast<int32_t>(bits), lowest);
        const float y =
            static_cast<float>(sum) * (HasColumnTerms ? row_scale * scales[c] : row_scale);
        if constexpr (std::same_as<Out, int32_t>) {
          to[c] = sum;
        } else if constexpr (std::same_as<Out, float>) {
          to[c] = y;
        } else {
          to[c] = quantize_steps<Out>(y, zero_point);
        }
      }
      if (to == overlong) std::copy_n(overlong, out.columns, &out(row, 0));
    }
  }

  const IntegerGemm& gemm_;
  const QlinearParameters& parameters_;
  const Microkernels& kernels_;
  const PanelGrid& grid_;
  const bool is_on_left_ = gemm_.has_weights_on_left;
  const bool is_left_signed_ = is_on_left_ ? parameters_.is_w_signed : parameters_.is_x_signed;
  const std::unique_ptr<PanelSource> right_ = gemm_.make_right();
  const int64_t words_;
  const int64_t sum_rows_;
  const Workspace<uint32_t> panel_;
  std::vector<uint32_t> sums_;
  const std::vector<uint8_t> ones_;
  int32_t flip_shift_;  // What packing adds to the right operand, to give it the other sign.
  bool has_right_zero_points_;

  Matrix<const uint8_t> left_{};
  std::vector<uint8_t> padded_;
  bool has_left_zero_points_ = false;
  Terms row_terms_;
  Terms column_terms_;
};

}  // namespace

QlinearParameters::QlinearParameters(const FrCall& call, bool has_relu)
    : is_x_signed(call.inputs[0]->dtype == FR_INT8),
      is_w_signed(call.inputs[1]->dtype == FR_INT8),
      x_zero_point(vector_of<int32_t>(call.inputs[2], 1, 0)[0]),
      w_zero_points(vector_of<int32_t>(call.inputs[3], call.inputs[3]->shape[0], 0)),
      bias(vector_of<int32_t>(input_or_null(call, 4), std::ssize(w_zero_points), 0)),
      scales(vector_of<float>(input_or_null(call, 5), std::ssize(w_zero_points), 1)),
      zero_point(vector_of<int32_t>(input_or_null(call, 6), 1, 0)[0]),
      out_dtype(call.outputs[0]->dtype),
      relu(has_relu) {}

void IntegerGemm::run(const QlinearParameters& parameters) const {
  const Microkernels& kernels = microkernels();
  const int64_t step = kernels.lanes * kWordBytes;  // What `interleave` takes at once.
  const int64_t widest = std::clamp(kPanelBytes / depth / step * step, step, kMaxColumns);
  const int64_t width = std::min(widest, round_up(columns, step));
  const PanelGrid grid(matrices, rows, columns, width, kPackingCost);
  const int64_t work =
      (grid.part_rows + kPackingCost) * width * ceil_div(depth, kProductsPerAddition);
  parallel_for(grid.count, work, [&](int64_t begin, int64_t end) {
    Worker(*this, parameters, kernels, grid).run(begin, end);
  });
}

}  // namespace ferrule::cpu::quantized

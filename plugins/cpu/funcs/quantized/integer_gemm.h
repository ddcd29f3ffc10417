// Products of 8-bit matrices with their zero points, bias and requantization, as qlinear_kernel.h
// defines them.
#pragma once

#include <ferrule/extension.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "funcs/quantized/microkernels.h"

namespace ferrule::cpu::quantized {

// The inputs of a qlinear call from x_zero_point on, and its output's dtype.
struct QlinearParameters {
  QlinearParameters(const FrCall& call, bool has_relu);

  bool is_x_signed;
  bool is_w_signed;
  int32_t x_zero_point;
  std::vector<int32_t> w_zero_points;  // These three have an element for each output channel.
  std::vector<int32_t> bias;
  std::vector<float> scales;
  int32_t zero_point = 0;
  FrDType out_dtype;
  bool relu;
};

// One thread's way to the right operands.
class PanelSource {
 public:
  virtual ~PanelSource() = default;

  // Packs `count` columns of one matrix's right operand, from `column` on, and returns where the
  // columns after them are.
  virtual Upcoming pack(const Panel& panel, int64_t matrix, int64_t column, int64_t count,
                        uint8_t flip) = 0;
};

// A batch of products, whose outputs lie one after another, each row-major.
struct IntegerGemm {
  // Either x is on the left and the channels are the columns, or w is and they are the rows. Then
  // matrix i has the channels of group i % groups.
  bool has_weights_on_left;
  int64_t groups;
  int64_t matrices, rows, depth, columns;
  std::function<Matrix<const uint8_t>(int64_t matrix)> left;
  std::function<std::unique_ptr<PanelSource>()> make_right;
  std::byte* out;

  void run(const QlinearParameters& parameters) const;
};

}  // namespace ferrule::cpu::quantized

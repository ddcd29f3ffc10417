// The rows of every op family. Using this instantiates all inference functions for a tensor type,
// so do it in one source file for each type.
#pragma once

#include <vector>

#include "ops/attention.h"
#include "ops/convolution.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/fft.h"
#include "ops/indexing.h"
#include "ops/linalg.h"
#include "ops/matmul.h"
#include "ops/normalization.h"
#include "ops/pooling.h"
#include "ops/quantization.h"
#include "ops/rearranging.h"
#include "ops/recurrent.h"
#include "ops/reduction.h"

namespace ferrule::ops {

// An op's row is at its Op::id, whatever `T` is.
template <class T>
std::vector<Row<T>> all_rows() {
  const std::initializer_list<std::span<const Row<T>>> families{
      kCreationOps<T>,    kElementwiseOps<T>, kReductionOps<T>, kIndexingOps<T>,
      kMatmulOps<T>,      kLinalgOps<T>,      kFftOps<T>,       kNormalizationOps<T>,
      kConvolutionOps<T>, kPoolingOps<T>,     kAttentionOps<T>, kRearrangingOps<T>,
      kRecurrentOps<T>,   kQuantizationOps<T>};
  std::vector<Row<T>> rows;
  for (const auto family : families) rows.insert(rows.end(), family.begin(), family.end());
  return rows;
}

}  // namespace ferrule::ops

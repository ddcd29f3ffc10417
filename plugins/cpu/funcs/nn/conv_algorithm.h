// Choosing a convolution's algorithm. The choice depends only on the shapes and the SIMD level, so
// a result has the same bits in every call. Costs are in multiplications of a large packed GEMM.
#pragma once

#include <cstdint>

#include "funcs/base/simd.h"
#include "funcs/nn/convolution.h"
#include "funcs/nn/nchw_convolution.h"
#include "funcs/nn/nhwc_convolution.h"

namespace ferrule::cpu {

// Whether to compute in NCHW, given how many elements each layout would first or afterwards have to
// reorder. If not, NHWC may be unsuitable too.
template <class T>
bool prefers_nchw(const Convolution& conv, int64_t nchw_reorders, int64_t nhwc_reorders) {
  constexpr double kCostOfReorder = 25;
  if (!suits_nchw(conv)) return false;
  if (!suits_nhwc<T>(conv)) return true;
  return nchw_cost(conv) + (kCostOfReorder * nchw_reorders) <
         nhwc_cost<T>(conv) + (kCostOfReorder * nhwc_reorders);
}

enum class ConvAlgorithm : uint8_t { kNchw, kNhwc, kIm2col };

// For a kernel, whose images are NCHW and whose weights are not packed.
template <class T>
ConvAlgorithm choose_kernel_algorithm(const Convolution& conv) {
  // Fewer positions do not repay packing the weights in every call.
  constexpr int64_t kFewestPositions = 128;
  const int64_t reorders = conv.x_count() + conv.weight_count() + conv.out_count();
  if (prefers_nchw<T>(conv, 0, reorders)) return ConvAlgorithm::kNchw;
  if (!suits_nhwc<T>(conv)) return ConvAlgorithm::kIm2col;
  if (conv.is_depthwise()) return ConvAlgorithm::kNhwc;
  // im2col feeds the BLAS library, whose GEMM beats ours at the baseline level. A pointwise
  // convolution is a GEMM as it stands.
  const bool library_wins = current_simd() == Simd::kBaseline || conv.window.is_pointwise() ||
                            conv.batch * conv.window.positions() < kFewestPositions;
  return library_wins ? ConvAlgorithm::kIm2col : ConvAlgorithm::kNhwc;
}

}  // namespace ferrule::cpu

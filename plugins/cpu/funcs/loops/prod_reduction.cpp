#include "funcs/loops/prod_reduction.h"

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "funcs/base/parallel.h"
#include "funcs/base/simd.h"
#include "funcs/base/tensor.h"
#include "funcs/loops/loop_nest.h"
#include "funcs/loops/pairwise_reduce.h"
#include "funcs/math/running_product.h"

namespace ferrule::cpu {
namespace {

constexpr int64_t kLanes = 16;

// The factors of one result are split among threads in chunks of this many.
constexpr int64_t kChunk = 32768;

// One product for each SIMD lane, kept as a double of magnitude 1 to 2 and a separate exponent.
template <Real T>
class LaneProducts {
 public:
  // The product of this many factors always fits in a double, if each is finite and not zero.
  static constexpr int64_t kGroup = std::same_as<T, float> ? 4 : 1;

  // Lane i takes x[i + step * stride] for each step, whose number is a multiple of kGroup.
  LaneProducts(const T* x, int64_t steps, int64_t stride) {
    scaled_.fill(1);
    with_simd<T>([&] {
      for (int64_t step = 0; step < steps; step += kGroup) take_group(x + (step * stride), stride);
    });
  }

  // False if the lane became zero, subnormal, infinite or NaN, and must be recomputed.
  [[nodiscard]] bool is_normal(int64_t lane) const { return abnormal_[lane] < kExponents; }

  void multiply_into(RunningProduct<T>& product, int64_t lane) const {
    product.multiply(scaled_[lane], exponents_[lane]);
  }

 private:
  static constexpr uint64_t kExponents = 2048;
  static constexpr uint64_t kBias = 1023;

  void take_group(const T* x, int64_t stride) {
    CPU_NO_UNROLL
    CPU_IVDEP
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      const auto group =
          reduce_tree<Multiply, kGroup>(lane, stride, [=](int64_t i) { return double{x[i]}; });
      const auto bits = std::bit_cast<uint64_t>(scaled_[lane] * group);
      const uint64_t field = (bits >> 52) % kExponents;
      abnormal_[lane] |= (field - 1) | (field + 1);
      exponents_[lane] += static_cast<int64_t>(field - kBias);
      scaled_[lane] = std::bit_cast<double>(bits - ((field - kBias) << 52));
    }
  }

  std::array<double, kLanes> scaled_{};
  std::array<int64_t, kLanes> exponents_{};
  std::array<uint64_t, kLanes> abnormal_{};
};

template <class T>
void multiply_in_order(RunningProduct<T>& product, const T* x, int64_t count, int64_t stride) {
  for (int64_t i = 0; i < count; ++i) product.multiply(x[i * stride]);
}

// Multiplies `product_of(i)` by lane i's factors, as LaneProducts takes them, for each lane.
template <Real T, class ProductOf>
void multiply_lanes(const T* x, int64_t steps, int64_t stride, const ProductOf& product_of) {
  const int64_t grouped = steps - (steps % LaneProducts<T>::kGroup);
  const LaneProducts<T> lanes(x, grouped, stride);
  for (int64_t lane = 0; lane < kLanes; ++lane) {
    const int64_t done = lanes.is_normal(lane) ? grouped : 0;
    if (done > 0) lanes.multiply_into(product_of(lane), lane);
    multiply_in_order(product_of(lane), x + lane + (done * stride), steps - done, stride);
  }
}

template <class T>
class ProdReduction {
 public:
  ProdReduction(const FrTensor& out, const FrTensor& x, uint64_t axes)
      : out_(data(out)),
        x_(data(x)),
        results_(LoopNest::over(std::array{&x, &out}, ~axes)),
        factors_(LoopNest::over(std::array{&x}, axes)),
        stride_(factors_.loops[0].stride[0] / kSize) {}

  void run() const {
    const int64_t length = results_.loops[0].length;
    const auto run_blocks = [&](int64_t row, int64_t begin, int64_t end) {
      run_adjacent_results(LoopIterator(results_, (row * length) + (begin * kLanes)).offsets(),
                           std::min(end * kLanes, length) - (begin * kLanes));
    };
    parallel_for_2d(results_.count() / length, ceil_div(length, kLanes),
                    std::min(length, kLanes) * factors_.count(), run_blocks);
  }

 private:
  static constexpr int64_t kSize = sizeof(T);

  [[nodiscard]] const T* factor_at(int64_t offset) const {
    return reinterpret_cast<const T*>(x_ + offset);
  }

  void run_adjacent_results(const Offsets& first, int64_t length) const {
    const Offsets& step = results_.loops[0].stride;
    const auto result = [&](int64_t i) {
      return reinterpret_cast<T*>(out_ + first[1] + (i * step[1]));
    };
    int64_t i = 0;
    if constexpr (Real<T>) {
      for (; step[0] == kSize && i + kLanes <= length; i += kLanes) {
        std::vector<RunningProduct<T>> products(kLanes, RunningProduct<T>(1));
        for_each_run(factors_, 0, factors_.count(), [&](const Offsets& run, int64_t count) {
          multiply_lanes(factor_at(first[0] + run[0]) + i, count, stride_,
                         [&](int64_t lane) -> auto& { return products[lane]; });
        });
        for (int64_t lane = 0; lane < kLanes; ++lane) *result(i + lane) = products[lane].value();
      }
    }
    for (; i < length; ++i) *result(i) = whole_product(first[0] + (i * step[0]));
  }

  [[nodiscard]] T whole_product(int64_t offset) const {
    const int64_t count = factors_.count();
    if (count <= kChunk) return partial_product(offset, 0, count).value();
    std::vector<RunningProduct<T>> partials(ceil_div(count, kChunk), RunningProduct<T>(1));
    parallel_for(std::ssize(partials), kChunk, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        partials[i] = partial_product(offset, i * kChunk, std::min((i + 1) * kChunk, count));
      }
    });
    for (size_t i = 1; i < partials.size(); ++i) partials[0].multiply(partials[i]);
    return partials[0].value();
  }

  // It starts from a factor, not from 1, since 1 times a complex infinity is NaN.
  [[nodiscard]] RunningProduct<T> partial_product(int64_t offset, int64_t begin,
                                                  int64_t end) const {
    RunningProduct<T> product(*factor_at(offset + LoopIterator(factors_, begin).offsets()[0]));
    for_each_run(factors_, begin + 1, end, [&](const Offsets& run, int64_t count) {
      const T* x = factor_at(offset + run[0]);
      int64_t done = 0;
      if constexpr (Real<T>) {
        if (stride_ == 1 && count >= 8 * kLanes) {
          multiply_lanes(x, count / kLanes, kLanes, [&](int64_t) -> auto& { return product; });
          done = count - (count % kLanes);
        }
      }
      multiply_in_order(product, x + (done * stride_), count - done, stride_);
    });
    return product;
  }

  std::byte* out_;
  const std::byte* x_;
  LoopNest results_;
  LoopNest factors_;
  int64_t stride_;  // Between adjacent factors, in elements.
};

}  // namespace

template <class T>
void reduce_float_prod(const FrTensor& out, const FrTensor& x, uint64_t axes) {
  ProdReduction<T>(out, x, axes).run();
}

template void reduce_float_prod<float>(const FrTensor&, const FrTensor&, uint64_t);
template void reduce_float_prod<double>(const FrTensor&, const FrTensor&, uint64_t);
template void reduce_float_prod<Complex64>(const FrTensor&, const FrTensor&, uint64_t);
template void reduce_float_prod<Complex128>(const FrTensor&, const FrTensor&, uint64_t);

}  // namespace ferrule::cpu

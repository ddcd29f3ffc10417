// Elementwise ops. Each is a loop over contiguous blocks, and one driver feeds them all.
#pragma once

#include <ferrule/extension.h>

#include <cstdint>
#include <initializer_list>
#include <map>
#include <string_view>
#include <type_traits>

#include "funcs/dtypes.h"
#include "funcs/simd.h"
#include "funcs/tensor.h"

namespace ferrule::cpu {

// Computes `count` contiguous elements. `out` may be exactly one of the inputs.
using BlockLoop = void (*)(void* out, const void* const* inputs, int64_t count);

// Roughly the work of one element, in additions. It decides when threads are worth waking.
enum Cost : uint8_t { kCheap = 1, kMedium = 4, kCostly = 16 };

// C++ promotes small integers and bool to int, so an integer result goes back to T.
template <class T, class Result>
using Stored = std::conditional_t<Integer<Result> && std::integral<T>, T, Result>;

// In the cache, a loop over cheap float maths is limited by its own counting unless it is unrolled.
template <class T, Cost Work, class Body>
void for_each_element(int64_t count, Body body) {
  with_simd<T>([=] {
    if constexpr (Real<T> && Work == kCheap) {
      CPU_INDEPENDENT
      CPU_UNROLLED
      for (int64_t i = 0; i < count; ++i) body(i);
    } else {
      CPU_INDEPENDENT
      for (int64_t i = 0; i < count; ++i) body(i);
    }
  });
}

// Which input of a binary op is one element, that stands for all.
enum class Repeated : uint8_t { kNeither, kFirst, kSecond };

template <class Maths, class T, Cost Work>
void unary_loop(void* out, const void* const* inputs, int64_t count) {
  using Out = Stored<T, std::invoke_result_t<Maths, T>>;
  const auto* x = static_cast<const T*>(inputs[0]);
  for_each_element<T, Work>(
      count, [=](int64_t i) { static_cast<Out*>(out)[i] = static_cast<Out>(Maths{}(x[i])); });
}

template <class Maths, class T, Cost Work, Repeated Which = Repeated::kNeither>
void binary_loop(void* out, const void* const* inputs, int64_t count) {
  using Out = Stored<T, std::invoke_result_t<Maths, T, T>>;
  const auto* a = static_cast<const T*>(inputs[0]);
  const auto* b = static_cast<const T*>(inputs[1]);
  const T repeated = Which == Repeated::kFirst ? *a : *b;
  for_each_element<T, Work>(count, [=](int64_t i) {
    static_cast<Out*>(out)[i] = static_cast<Out>(Maths{}(
        Which == Repeated::kFirst ? repeated : a[i], Which == Repeated::kSecond ? repeated : b[i]));
  });
}

// An op's loop for one dtype. Where the work is so cheap that spelling out a repeated input would
// double it, there are also loops that read that input once.
struct BlockLoops {
  BlockLoop dense = nullptr;
  BlockLoop first_repeated = nullptr;
  BlockLoop second_repeated = nullptr;
};

template <class Maths, class T, Cost Work>
BlockLoops loops_of() {
  if constexpr (std::invocable<Maths, T>) {
    return {unary_loop<Maths, T, Work>};
  } else if constexpr (Real<T> && Work == kCheap) {
    return {binary_loop<Maths, T, Work>, binary_loop<Maths, T, Work, Repeated::kFirst>,
            binary_loop<Maths, T, Work, Repeated::kSecond>};
  } else {
    return {binary_loop<Maths, T, Work>};
  }
}

struct ElementwiseOp {
  const char* name;
  const FrDType* (*dtypes)();
  FrKernelFn kernel;
  // Takes the dtypes of the first input and of the output. Throws if there is no loop for them.
  BlockLoops (*loops_for)(FrDType input, FrDType output);
  Cost cost;
  uint32_t flags = FR_ANY_LAYOUT;
};

// The body of an elementwise kernel, which has up to three inputs, in any layouts.
FrCode launch_elementwise(const FrCall* call, FrError* error,
                          decltype(ElementwiseOp::loops_for) loops_for, Cost cost);

void register_elementwise(FrRegistry* registry, std::initializer_list<ElementwiseOp> ops);

// The ops that have been registered, by name.
const std::map<std::string_view, ElementwiseOp>& elementwise_ops();

}  // namespace ferrule::cpu

// A row of a table of ops, given as an expression in `x`, or in `a` and `b`. It defines the kernel
// fr_<op>_kernel, and <op>_op for register_elementwise().
#define CPU_UNARY(op, Types, cost, ...) CPU_EXPRESSION(op, Types, cost, (T x), __VA_ARGS__)
#define CPU_BINARY(op, Types, cost, ...) CPU_EXPRESSION(op, Types, cost, (T a, T b), __VA_ARGS__)

#define CPU_EXPRESSION(op, Types, cost, parameters, ...) \
  struct op##_maths {                                    \
    template <class T>                                   \
    auto operator() parameters const {                   \
      return __VA_ARGS__;                                \
    }                                                    \
  };                                                     \
  CPU_ELEMENTWISE(op, Types, cost, loops_of<op##_maths, T, cost>())

// The same for an op that is given as its BlockLoops for the type T.
#define CPU_ELEMENTWISE(op, Types, cost, ...)                              \
  static BlockLoops op##_loops(FrDType input, FrDType /*output*/) {        \
    BlockLoops chosen;                                                     \
    Types::dispatch(input, [&]<class T>() { chosen = __VA_ARGS__; });      \
    return chosen;                                                         \
  }                                                                        \
  extern "C" FrCode fr_##op##_kernel(const FrCall* call, FrError* error) { \
    return launch_elementwise(call, error, op##_loops, cost);              \
  }                                                                        \
  constexpr ElementwiseOp op##_op = {#op, Types::dtypes, fr_##op##_kernel, op##_loops, cost}

// The one kernel behind every elementwise op, and behind every chain that the engine fuses.
#pragma once

#include "ops.h"
#include "walk.h"

namespace gpu {

// What a body sees: kWidth neighbouring elements of each tensor.
template <class Space, int kTensors, int kWidth>
struct Place {
  const Walk<Space, kTensors>& walk;
  const Scalars& scalars;
  typename Space::Index position;
  Offsets<typename Space::Index, kTensors> offsets;

  template <class T>
  static Pack<T, kWidth> repeat(T value) {
    Pack<T, kWidth> pack;
#pragma unroll
    for (int k = 0; k < kWidth; ++k) pack.at[k] = value;
    return pack;
  }

  template <class T>
  Pack<T, kWidth> read(int tensor) const {
    const T* first = walk.template element<T>(tensor, offsets);
    if (kWidth > 1 && walk.tensors[tensor].strides[0] == 0) return repeat(*first);
    return load<kWidth>(first);
  }

  template <class T>
  void write(int tensor, const Pack<T, kWidth>& pack) const {
    store(walk.template element<T>(tensor, offsets), pack);
  }
};

template <class Op, class Out, int kWidth, class... In>
Pack<Out, kWidth> map(const Pack<In, kWidth>&... in) {
  Pack<Out, kWidth> out;
#pragma unroll
  for (int k = 0; k < kWidth; ++k) {
    if constexpr (keeps_bits<Op>) {
      out.at[k] = Op{}(in.at[k]...);
    } else {
      out.at[k] = convert<Out>(Op{}(widen(in.at[k])...));
    }
  }
  return out;
}

// A thread takes one pack or one single.
template <class Space, int kTensors, int kWidth, class Body>
struct Elementwise {
  struct Arguments {
    Walk<Space, kTensors> walk;
    Split split;
    Scalars scalars;
  };

  template <int kCount>
  static void take(const Arguments& a, typename Space::Index position) {
    Body::run(Place<Space, kTensors, kCount>{a.walk, a.scalars, position, a.walk.locate(position)});
  }

  static void run(const Arguments& a) {
    const i64 thread = thread_number();
    if (thread < a.split.packs) {
      take<kWidth>(a, thread * kWidth);
    } else if (thread < a.split.packs + a.split.singles) {
      take<1>(a, thread + a.split.packs * (kWidth - 1));
    }
  }
};

// Tensor 0 is the output.
template <class Op, class Out, class A, class B = void, class C = void>
struct Apply {
  template <class Place>
  static void run(const Place& at) {
    const auto a = at.template read<A>(1);
    if constexpr (is_same<B, void>) {
      at.write(0, map<Op, Out>(a));
    } else if constexpr (is_same<C, void>) {
      at.write(0, map<Op, Out>(a, at.template read<B>(2)));
    } else {
      at.write(0, map<Op, Out>(a, at.template read<B>(2), at.template read<C>(3)));
    }
  }
};

template <class T>
struct Fill {
  template <class Place>
  static void run(const Place& at) {
    if constexpr (is_complex<T>) {
      at.write(0, at.repeat(convert<T>(c128{at.scalars.real, at.scalars.imag})));
    } else if constexpr (is_real<Wide<T>>) {
      at.write(0, at.repeat(convert<T>(at.scalars.real)));
    } else {
      at.write(0, at.repeat(convert<T>(at.scalars.integer)));
    }
  }
};

template <class T>
struct Arange {
  template <class Place>
  static void run(const Place& at) {
    auto pack = at.repeat(T{});
#pragma unroll
    for (int k = 0; k < pack.kSize; ++k) {
      pack.at[k] =
          convert<T>(plus(at.scalars.integer, times(i64(at.position + k), at.scalars.step)));
    }
    at.write(0, pack);
  }
};

}  // namespace gpu

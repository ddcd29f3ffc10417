// Rearranging a few vectors, in steps that are one instruction each on most processors.
#pragma once

#include "funcs/quantized/generic_lanes.h"

#ifdef __clang__
#define CPU_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define CPU_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, decltype(a){__VA_ARGS__})
#endif

namespace ferrule::cpu::quantized {

template <class Isa>
class Shuffles {
  using Words = Lanes<Isa>::Words;
  static constexpr int kLanes = Lanes<Isa>::kLanes;

 public:
  // Transposes a square of kLanes vectors.
  template <int Size = kLanes / 2>
  [[gnu::always_inline]] static void transpose_words(Words* square) {
    if constexpr (Size > 0) {
      CPU_UNROLL_FULLY
      for (int i = 0; i < kLanes; ++i) {
        if ((i & Size) == 0) swap_blocks<Size>(square[i], square[i + Size], Indices<uint32_t>{});
      }
      transpose_words<Size / 2>(square);
    }
  }

  // Turns four rows of bytes into a word for each of their columns, in order.
  [[gnu::always_inline]] static void interleave_bytes(Words* four) {
    if constexpr (kLanes > 1) {
      CPU_UNROLL_FULLY
      for (int i = 0; i < kWordBytes; ++i) deal_words(four[i], Indices<uint32_t>{});
      zip<uint8_t>(four[0], four[1], Indices<uint8_t>{});
      zip<uint8_t>(four[2], four[3], Indices<uint8_t>{});
      zip<uint16_t>(four[0], four[2], Indices<uint16_t>{});
      zip<uint16_t>(four[1], four[3], Indices<uint16_t>{});
      const Words second = four[2];
      four[2] = four[1];
      four[1] = second;
    } else {
      uint8_t bytes[kWordBytes][kWordBytes];
      std::memcpy(bytes, four, sizeof bytes);
      for (int i = 0; i < kWordBytes; ++i) {
        for (int j = 0; j < i; ++j) std::swap(bytes[i][j], bytes[j][i]);
      }
      std::memcpy(four, bytes, sizeof bytes);
    }
  }

 private:
  template <class T>
  using Indices = std::make_integer_sequence<int, kLanes * kWordBytes / sizeof(T)>;

  // Swaps the odd blocks of Size lanes in `a` with the even ones in `b`.
  template <int Size, int... I>
  static void swap_blocks(Words& a, Words& b, std::integer_sequence<int, I...> /*lanes*/) {
    const Words x = a;
    a = CPU_SHUFFLE(x, b, (I & Size ? kLanes + I - Size : I)...);
    b = CPU_SHUFFLE(x, b, (I & Size ? kLanes + I : I + Size)...);
  }

  // Deals the words out to the vector's 16-byte parts in turn, since `zip` stays within those.
  template <int... I>
  static void deal_words(Words& words, std::integer_sequence<int, I...> /*lanes*/) {
    const Words x = words;
    words = CPU_SHUFFLE(x, x, ((I % 4 * (kLanes / 4)) + (I / 4))...);
  }

  // In each 16 bytes, alternates the elements of both: the first halves in `a`, the rest in `b`.
  template <class T, int... I>
  static void zip(Words& a, Words& b, std::integer_sequence<int, I...> /*elements*/) {
    using Elements = Vector<T, Isa::kBytes>;
    constexpr int kAll = sizeof...(I);
    constexpr int kPart = 16 / sizeof(T);
    const auto x = Elements(a);
    const auto y = Elements(b);
    a = Words(CPU_SHUFFLE(x, y, ((I % 2 * kAll) + (I / kPart * kPart) + (I % kPart / 2))...));
    b = Words(
        CPU_SHUFFLE(x, y, ((I % 2 * kAll) + (I / kPart * kPart) + ((I % kPart + kPart) / 2))...));
  }
};

}  // namespace ferrule::cpu::quantized

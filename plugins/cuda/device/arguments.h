// The kernel arguments that the host and the GPU both see. Like all of device/, this includes no
// system header: NVRTC has none.
#pragma once

namespace gpu {

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

constexpr int kBlockBits = 8;
constexpr int kBlockSize = 1 << kBlockBits;  // The threads in every block.
constexpr int kTile = 16;                    // A block as a square.

// A run of elements as `packs` aligned vectors, and then `singles` elements on their own.
struct Split {
  i64 packs;
  i64 singles;
};

// The attributes of fill and arange.
struct Scalars {
  i64 integer;
  i64 step;
  f64 real;
  f64 imag;
};

// How a block is shared out among rows. `lane_bits` bits of a thread's number, from `first_bit`
// up, give its place in its row's team. The other bits say which row that is.
struct Teams {
  i64 rows;
  i32 first_bit;
  i32 lane_bits;
};

struct Reduction {
  Teams teams;
  Split split;
  i64 part_length;  // The packs and singles that each block along y takes.
  i32 reads_partials;
  i32 writes_partials;
};

struct Rows {
  Teams teams;
  Split split;
  i64 length;
  i64 stride;  // Along a row, in both the input and the output.
  u64 weight;  // These three are for layer_norm. An address is 0 if the tensor is absent.
  u64 bias;
  f64 eps;
};

// Host memory in which a kernel leaves an index that was out of range.
struct Fault {
  i64 index;
  i64 is_set;
};

constexpr u32 kFaultCount = 4096;

struct Indexing {
  i64 count;
  i64 axis_length;
  i64 axis_stride;
  u64 faults;  // kFaultCount of them. This launch has the one that its ticket picks.
  u64 base;    // In a graph, the address of a u32 to add to the ticket. Otherwise 0.
  u64 ticket;
};

// Strides are in elements: from row to row, and from column to column.
struct Product {
  i64 tiles;
  i64 m, k, n;
  i64 a_row, a_column, b_row, b_column;
};

// A stack of column-major matrices without gaps.
struct Matrices {
  u64 data;
  u64 info;
  i64 count, rows, columns;
};

}  // namespace gpu

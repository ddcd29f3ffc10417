// The kernel argument structs that host and device code share. Like all of device/, this includes
// no system header, because NVRTC has none.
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

// A run of elements, split into `vectors` aligned vectors and then `tail` scalar elements.
struct VectorSplit {
  i64 vectors;
  i64 tail;
};

// The attributes of fill and arange.
struct Scalars {
  i64 integer;
  i64 step;
  f64 real;
  f64 imag;
};

// How a block's threads are divided into groups, one for each row. `lane_bits` bits of the thread
// index, from `first_bit` up, give the thread's lane in its group. The other bits give the row.
struct GroupLayout {
  i64 rows;
  i32 first_bit;
  i32 lane_bits;
};

struct Reduction {
  GroupLayout groups;
  VectorSplit split;
  i64 part_length;  // The vectors and tail elements of each block along y.
  i32 reads_partials;
  i32 writes_partials;
};

struct Rows {
  GroupLayout groups;
  VectorSplit split;
  i64 length;
  i64 stride;  // Along a row, in both the input and the output.
  u64 weight;  // These three are for layer_norm. An address is 0 if the tensor is absent.
  u64 bias;
  f64 eps;
};

// A slot of pinned host memory, in which a kernel reports an out-of-range index.
struct IndexError {
  i64 index;
  i64 is_set;
};

constexpr u32 kErrorSlots = 4096;

struct Indexing {
  i64 count;
  i64 axis_length;
  i64 axis_stride;
  u64 errors;  // kErrorSlots IndexErrors. The ticket selects this launch's.
  u64 base;    // In a graph, the address of a u32 to add to the ticket. Otherwise 0.
  u64 ticket;
};

// Strides are in elements: from row to row, and from column to column.
struct MatmulShape {
  i64 tiles;
  i64 m, k, n;
  i64 a_row, a_column, b_row, b_column;
};

// A batch of contiguous column-major matrices.
struct BatchArguments {
  u64 data;
  u64 info;
  i64 count, rows, columns;
};

}  // namespace gpu

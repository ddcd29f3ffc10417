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
constexpr int kWarpBits = 5;
constexpr int kWarpSize = 1 << kWarpBits;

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

// The room in scratch memory for each partial total of a reduction or a scan.
constexpr int kMaxTotalSize = 16;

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
  u64 weight;  // These three are for the norms. An address is 0 if the tensor is absent.
  u64 bias;
  f64 eps;
  i64 parts;     // The blocks along y that share each row of a softmax.
  u64 partials;  // With more than one: a Normalizer for each part of each row.
  i64 writes_partials;
};

constexpr int kScanItems = 8;  // The adjacent elements that a thread scans by itself.

struct ScanShape {
  GroupLayout groups;
  i64 length, in_stride, out_stride;
  i64 part_length;  // The elements of each block along y.
  i64 parts;
  u64 totals;  // With more than one part: the total of each part of each row.
  i64 writes_totals;
};

struct Compaction {
  i64 length;
  u64 counts;  // How many elements are true, up to and including each.
  u64 out;
};

constexpr int kSortTile = 1024;

struct SortShape {
  i64 rows, length, stride;
  i64 k;  // The length of an output's row.
  i64 out_stride;
  bool descending, has_values, has_indices;
};

// Each row as sorted runs of 2^bits elements, of which the first `kept` are stored.
struct SortedRuns {
  u64 items;
  i64 bits, per_row, kept;
};

struct RopeShape {
  i64 count, length, pairs, interleaved;
  i64 strides[4];  // Along a row of the output, x, cos and sin.
};

constexpr int kMaxHeadSize = kBlockSize;

// A tensor of (batch, head, row, column). Its address is 0 if it is absent.
struct HeadTensor {
  u64 address;
  i64 strides[4];
};

struct AttentionArguments {
  HeadTensor q, k, v, bias, keep, lengths, out;
  i64 batches, heads, group_size, queries, keys, key_size, value_size;
  f64 scale, softcap;
  i64 window;
  bool causal, zero_nan_weights, zero_masked_rows;
  i64 parts;  // The blocks along y, each of which takes part_keys keys.
  i64 part_keys;
  u64 partials;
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

// The matrix W of quantized_weights_kernel.h. The address of absent zero points is 0.
struct PackedWeights {
  u64 codes, scales, zero_points;
  i64 columns, row_bytes, block_size, blocks;
};

constexpr int kPackedRun =
    16;  // The weights that a vectorised GEMV sums before it applies a scale.

struct GemvArguments {
  PackedWeights w;
  GroupLayout groups;  // One for each row of w.
  i64 rows;            // Of x.
  u64 x, bias, out;
};

struct UnpackArguments {
  PackedWeights w;
  u64 indices, out;
  Indexing indexing;  // Its count is that of the threads.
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

// sdpa, with an online softmax, so that no matrix of scores is ever stored. A block takes kQueries
// queries of one head, and one part of their keys. If there are several parts, MergeAttention
// combines their results.
#pragma once

#include "ops.h"
#include "thread_group.h"

namespace gpu {

template <class T>
const T* row_of(const HeadTensor& x, i64 batch, i64 head, i64 row) {
  return reinterpret_cast<const T*>(x.address) + batch * x.strides[0] + head * x.strides[1] +
         row * x.strides[2];
}

// The softmax of the scores seen so far: their largest, and the sum of their weights.
template <class Real>
struct RunningSoftmax {
  Real max;
  Real sum;

  // Relative to the largest score. While that is -infinity, every weight is 0.
  Real weight_of(Real score) const { return math::exp(score - (max == -infinity() ? 0 : max)); }
};

// A NaN weight spoils the sum alone, so the weighted values show whether v itself is finite.
template <class Real>
Real zero_if_nan(Real weight) {
  return weight == weight ? weight : 0;
}

// `query` counts over batches, heads and queries.
template <class T, class Real>
void write_attention(const AttentionArguments& a, i64 query, i64 column, Real weighted, Real sum) {
  const bool is_zeroed = sum == 0 ? a.zero_masked_rows || a.zero_nan_weights  //
                                  : sum != sum && a.zero_nan_weights;
  const i64 head = query / a.queries;
  T* row = const_cast<T*>(row_of<T>(a.out, head / a.heads, head % a.heads, query % a.queries));
  row[column * a.out.strides[3]] = convert<T>(is_zeroed ? weighted * 0 : weighted / sum);
}

// A part's result for one query: its RunningSoftmax, then its weighted values.
template <class Real>
Real* partial_of(const AttentionArguments& a, i64 query, i64 part) {
  return reinterpret_cast<Real*>(a.partials) + (query * a.parts + part) * (2 + a.value_size);
}

// k and v are read kWidth elements at a time. With more than one, their rows are contiguous.
template <class T, int kQueries, int kWidth>
class Attention {
 public:
  using Arguments = AttentionArguments;

  static void run(const Arguments& a) {
    __shared__ Shared shared;
    Attention(a, shared).attend();
  }

 private:
  using Real = OpMath<T>;

  static_assert(kQueries <= kBlockSize / kWarpSize, "each query needs a warp");

  struct Shared {
    Vec<Real, kQueries> queries[kMaxHeadSize];
    union {
      Vec<Real, kQueries> scores[kBlockSize];  // Of a chunk of keys, and then their weights.
      Real exchanged[kBlockSize * kWidth];
    };
    RunningSoftmax<Real> softmax[kQueries];
    Real rescale[kQueries];  // What the latest chunk's maximum has done to the earlier weights.
  };

  Attention(const Arguments& arguments, Shared& memory) : a(arguments), shared(memory) {
    const u32 tiles = (u32(a.queries) + kQueries - 1) / kQueries;
    first_query = blockIdx.x % tiles * kQueries;
    query_count = op::minimum{}(int(a.queries) - first_query, kQueries);
    head = blockIdx.x / tiles % u32(a.heads);
    batch = blockIdx.x / tiles / u32(a.heads);
    kv_head = head / int(a.group_size);
    const i64 length = a.lengths.address ? *row_of<i64>(a.lengths, batch, 0, 0) : a.keys;
    key_count = int(op::minimum{}(op::maximum{}(length, i64(0)), a.keys));
    first_position = op::maximum{}(key_count - int(a.queries), 0) + first_query;
    columns = int(a.value_size) / kWidth;
    key_groups = kBlockSize / columns;
  }

  // The keys that a query at this position can see are those from the first up to the end.
  int first_key(int position) const {
    return a.window ? op::maximum{}(position - int(a.window) + 1, 0) : 0;
  }
  int end_key(int position) const {
    return a.causal ? op::minimum{}(position + 1, key_count) : key_count;
  }

  void attend() {
    const int part_start = blockIdx.y * int(a.part_keys);
    const int begin = op::maximum{}(first_key(first_position), part_start);
    const int end =
        op::minimum{}(end_key(first_position + query_count - 1), part_start + int(a.part_keys));
    load_queries();
    __syncthreads();
    for (int chunk = begin; chunk < end; chunk += kBlockSize) {
      const int count = op::minimum{}(end - chunk, kBlockSize);
      if (thread < count) shared.scores[thread] = scores_of(chunk + thread);
      __syncthreads();
      if (thread / kWarpSize < kQueries) update_softmax(thread / kWarpSize, count);
      __syncthreads();
      add_values(chunk, count);
      __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < kQueries; ++i) {
      if (i < query_count) write(i, weighted[i]);
    }
  }

  void load_queries() {
    if (thread < kQueries) shared.softmax[thread] = {-infinity(), 0};
    if (thread >= a.key_size) return;
#pragma unroll
    for (int i = 0; i < kQueries; ++i) {
      const T* q = row_of<T>(a.q, batch, head, first_query + (i < query_count ? i : 0));
      shared.queries[thread].at[i] = upcast(q[thread * a.q.strides[3]]);
    }
  }

  Vec<Real, kQueries> scores_of(int key) const {
    Vec<Real, kQueries> scores{};
    const T* k = row_of<T>(a.k, batch, kv_head, key);
#pragma unroll 16
    for (int e = 0; e < int(a.key_size); e += kWidth) {
      const Vec<T, kWidth> vec = load<kWidth>(k + (kWidth > 1 ? e : e * a.k.strides[3]));
#pragma unroll
      for (int w = 0; w < kWidth; ++w) {
        const Vec<Real, kQueries> q = shared.queries[e + w];
#pragma unroll
        for (int i = 0; i < kQueries; ++i)
          scores.at[i] = math::fma(q.at[i], upcast(vec.at[w]), scores.at[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < kQueries; ++i)
      scores.at[i] = i < query_count ? masked(scores.at[i] * Real(a.scale), i, key) : 0;
    return scores;
  }

  Real masked(Real score, int i, int key) const {
    if (key < first_key(first_position + i) || key >= end_key(first_position + i))
      return -infinity();
    if (a.softcap > 0) score = Real(a.softcap) * math::tanh(score / Real(a.softcap));
    const int query = first_query + i;
    if (a.keep.address && !row_of<bool>(a.keep, batch, head, query)[key * a.keep.strides[3]])
      score = -infinity();
    if (a.bias.address)
      score += upcast(row_of<T>(a.bias, batch, head, query)[key * a.bias.strides[3]]);
    return score;
  }

  // One warp turns the scores of query i into weights.
  void update_softmax(int i, int count) {
    const int lane = thread % kWarpSize;
    const RunningSoftmax<Real> before = warp_softmax;
    RunningSoftmax<Real> now{before.max, 0};
    for (int key = lane; key < count; key += kWarpSize)
      now.max = MaxOfNumbers{}(now.max, shared.scores[key].at[i]);
    now.max = warp_all_reduce(now.max, MaxOfNumbers{});
    for (int key = lane; key < count; key += kWarpSize) {
      const Real weight = now.weight_of(shared.scores[key].at[i]);
      now.sum += weight;
      shared.scores[key].at[i] = zero_if_nan(weight);
    }
    const Real rescale = now.weight_of(before.max);
    now.sum = warp_all_reduce(now.sum, op::add{}) + before.sum * rescale;
    warp_softmax = now;
    if (lane != 0) return;
    shared.softmax[i] = now;
    shared.rescale[i] = zero_if_nan(rescale);
  }

  // A thread has one vector of columns of v, and every key_groups-th key.
  void add_values(int chunk, int count) {
    const int group = thread / columns, column = thread % columns * kWidth;
    if (group >= key_groups) return;
#pragma unroll
    for (int i = 0; i < kQueries; ++i) {
#pragma unroll
      for (int w = 0; w < kWidth; ++w) weighted[i].at[w] *= shared.rescale[i];
    }
    const T* v = row_of<T>(a.v, batch, kv_head, chunk) + column * a.v.strides[3];
#pragma unroll 8
    for (int key = group; key < count; key += key_groups) {
      const Vec<T, kWidth> vec = load<kWidth>(v + key * a.v.strides[2]);
      const Vec<Real, kQueries> weights = shared.scores[key];
#pragma unroll
      for (int i = 0; i < kQueries; ++i) {
#pragma unroll
        for (int w = 0; w < kWidth; ++w)
          weighted[i].at[w] = math::fma(weights.at[i], upcast(vec.at[w]), weighted[i].at[w]);
      }
    }
  }

  // Adds up the key groups' values for query i.
  void write(int i, const Vec<Real, kWidth>& own) {
#pragma unroll
    for (int w = 0; w < kWidth; ++w) shared.exchanged[thread * kWidth + w] = own.at[w];
    __syncthreads();
    if (thread < a.value_size) {
      Real total = 0;
      for (int group = 0; group < key_groups; ++group)
        total += shared.exchanged[group * columns * kWidth + thread];
      const i64 query = (i64(batch) * a.heads + head) * a.queries + first_query + i;
      if (a.parts == 1) {
        write_attention<T>(a, query, thread, total, shared.softmax[i].sum);
      } else {
        Real* partial = partial_of<Real>(a, query, blockIdx.y);
        if (thread == 0) *reinterpret_cast<RunningSoftmax<Real>*>(partial) = shared.softmax[i];
        partial[2 + thread] = total;
      }
    }
    __syncthreads();
  }

  const Arguments& a;
  Shared& shared;
  const int thread = int(threadIdx.x);
  int batch, head, kv_head;
  int first_query, query_count, first_position, key_count;
  int columns, key_groups;
  // Each lane has its own copy, since a shuffle does not order accesses to shared memory.
  RunningSoftmax<Real> warp_softmax{-infinity(), 0};
  Vec<Real, kWidth> weighted[kQueries] = {};
};

// One thread for each element of the output.
template <class T>
struct MergeAttention {
  using Arguments = AttentionArguments;
  using Real = OpMath<T>;

  static void run(const Arguments& a) {
    const i64 query = global_thread_id() / a.value_size, column = global_thread_id() % a.value_size;
    if (query >= a.batches * a.heads * a.queries) return;
    RunningSoftmax<Real> all{-infinity(), 0};
    for (int part = 0; part < a.parts; ++part)
      all.max = MaxOfNumbers{}(all.max, partial_of<Real>(a, query, part)[0]);
    Real weighted = 0;
    for (int part = 0; part < a.parts; ++part) {
      const Real* partial = partial_of<Real>(a, query, part);
      const Real rescale = all.weight_of(partial[0]);
      all.sum += partial[1] * rescale;
      weighted += partial[2 + column] * zero_if_nan(rescale);
    }
    write_attention<T>(a, query, column, weighted, all.sum);
  }
};

}  // namespace gpu

#include "funcs/nn/attention.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <span>
#include <vector>

#include "funcs/base/memory.h"
#include "funcs/base/parallel.h"
#include "funcs/blas/packed_gemm.h"
#include "funcs/blas/thin_gemm.h"
#include "funcs/nn/attention_group.h"

namespace ferrule::cpu {
namespace {

// The cost of one score's softmax, in the units of kGrainSize.
constexpr int64_t kSoftmaxWork = 6;

template <class T>
struct Groups {
  const FrCall& call;
  const FrSdpaAttrs& attrs;
  int64_t heads;  // In each group.
  int64_t count;

  AttentionGroup<T> operator[](int64_t index) const { return {call, attrs, heads, index}; }

  // The most keys that any group has to read.
  [[nodiscard]] int64_t most_keys() const {
    const bool differ = input_or_null(call, 5) != nullptr;
    int64_t most = 1;
    for (int64_t index = 0; index < count; index += differ ? call.inputs[1]->shape[1] : count) {
      const AttentionGroup<T> group = (*this)[index];
      most = std::max(most, group.visible(0, group.rows).size());
    }
    return most;
  }
};

// Decoding has few queries, so it reads k and v in place, once for all the heads of a group. If the
// groups do not divide among the threads, each group's keys are split, as in flash decoding.
template <class T>
class Decoding {
 public:
  explicit Decoding(const Groups<T>& groups)
      : groups_(groups),
        rows_(groups[0].rows),
        depth_(groups[0].k.columns),
        width_(groups[0].v.columns),
        keys_(groups.most_keys()),
        splits_(choose_splits(groups.count, keys_)),
        stats_(splits_ > 1 ? groups.count * splits_ * rows_ : 0),
        partials_(std::ssize(stats_) * width_) {}

  void run() {
    const int64_t keys = ceil_div(keys_, splits_);
    // k and v come from memory, which costs more than a few rows' arithmetic.
    const int64_t work = keys * (depth_ + width_ + (rows_ * (kSoftmaxWork + (depth_ / 4))));
    parallel_for(groups_.count * splits_, work, [&](int64_t begin, int64_t end) {
      const Workspace<T> workspace(rows_ * (depth_ + width_ + keys));
      std::vector<SoftmaxStats<T>> stats(rows_);
      for (int64_t task = begin; task < end; ++task) {
        const AttentionGroup<T> group = groups_[task / splits_];
        T* result = splits_ > 1 ? partial(task, 0) : workspace.data();
        attend(group, task % splits_, workspace.data() + (rows_ * width_), result,
               splits_ > 1 ? &stats_[task * rows_] : stats.data());
        for (int64_t row = 0; splits_ == 1 && row < rows_; ++row) {
          std::copy_n(result + (row * width_), width_, group.out[row]);
          group.finish_row(row, stats[row].sum);
        }
      }
    });
    for (int64_t index = 0; splits_ > 1 && index < groups_.count; ++index) merge(index);
  }

 private:
  static int64_t choose_splits(int64_t groups, int64_t keys) {
    constexpr int64_t kFewestKeys = 32;
    const int64_t threads = available_threads();
    if (groups >= 4 * threads) return 1;
    return std::clamp<int64_t>(keys / kFewestKeys, 1, threads / std::gcd(groups, threads));
  }

  [[nodiscard]] T* partial(int64_t task, int64_t row) const {
    return partials_.data() + (((task * rows_) + row) * width_);
  }

  // Attention over one split of the keys, as if there were no others.
  void attend(const AttentionGroup<T>& group, int64_t split, T* workspace, T* result,
              SoftmaxStats<T>* stats) const {
    const KeyRange all = group.visible(0, rows_);
    const KeyRange keys = {all.begin + (all.size() * split / splits_),
                           all.begin + (all.size() * (split + 1) / splits_)};
    const int64_t count = keys.size();
    if (count == 0) {
      std::fill_n(stats, rows_, SoftmaxStats<T>{});
      std::fill_n(result, rows_ * width_, T{});
      return;
    }
    T* scores = workspace + (rows_ * depth_);
    thin_gemm<T>(group.gather_queries(workspace, 0, rows_),
                 group.k.row_range(keys.begin, count).transposed(), {scores, rows_, count, count});
    for (int64_t row = 0; row < rows_; ++row) {
      stats[row] = group.scores_to_weights(scores + (row * count), row, keys);
    }
    thin_gemm<T>({scores, rows_, count, count}, group.v.row_range(keys.begin, count),
                 {result, rows_, width_, width_});
  }

  // Weighs each split's result by its share of the whole softmax.
  void merge(int64_t index) const {
    const AttentionGroup<T> group = groups_[index];
    const int64_t first = index * splits_;
    const int64_t last = first + splits_;
    for (int64_t row = 0; row < rows_; ++row) {
      const auto stats = [&](int64_t task) { return stats_[(task * rows_) + row]; };
      SoftmaxStats<T> whole;
      for (int64_t task = first; task < last; ++task) {
        whole.max = std::max(whole.max, stats(task).max);
      }
      const auto share = [&](int64_t task) {
        const auto [max, sum] = stats(task);
        return sum > 0 ? sum * math::exp_flushed(max - whole.max) : sum;
      };
      for (int64_t task = first; task < last; ++task) whole.sum += share(task);
      T* out = group.out[row];
      std::fill_n(out, width_, T{});
      for (int64_t task = first; task < last; ++task) {
        const T weight = whole.sum > 0 ? share(task) / whole.sum : 0;
        const T* from = partial(task, row);
        for (int64_t i = 0; i < width_; ++i) out[i] += weight * from[i];
      }
      group.finish_row(row, whole.sum);
    }
  }

  const Groups<T>& groups_;
  int64_t rows_;
  int64_t depth_;
  int64_t width_;
  int64_t keys_;
  int64_t splits_;
  std::vector<SoftmaxStats<T>> stats_;  // These two are empty unless the keys are split.
  Workspace<T> partials_;
};

constexpr int64_t kMaxPrefillRows = 48;

// A prompt packs a group's k and v, and then stores the scores of one block of rows at a time.
template <class T>
class Prefill {
 public:
  Prefill(const AttentionGroup<T>& group, int64_t block_rows)
      : group_(group),
        all_(group.visible(0, group.rows)),
        keys_{nullptr, group.k.columns, all_.size()},
        values_{nullptr, all_.size(), group.v.columns},
        workspace_(keys_.size() + values_.size() + (block_rows * (all_.size() + group.k.columns))) {
    keys_.start = workspace_.data();
    values_.start = keys_.start + keys_.size();
    if (all_.size() == 0) return;
    keys_.pack(group.k.row_range(all_.begin, all_.size()).transposed());
    values_.pack(group.v.row_range(all_.begin, all_.size()));
  }

  void compute_block(int64_t first, int64_t rows) const {
    constexpr int64_t kWidth = PackedMatrix<T>::kWidth;
    const KeyRange seen = group_.visible(first, rows).within(all_);
    if (seen.size() == 0) {
      for (int64_t row = first; row < first + rows; ++row) {
        std::fill_n(group_.out[row], values_.columns, T{});
        group_.finish_row(row, 0);
      }
      return;
    }
    // A row of scores has a place for each packed key, of which whole panels are computed.
    const int64_t stride = all_.size();
    const int64_t begin = seen.begin - all_.begin;
    const int64_t end = seen.end - all_.begin;
    const int64_t panel = begin / kWidth;
    const PackedMatrix<T> keys = keys_.panel_range(panel, ceil_div(end, kWidth) - panel);
    T* scores = values_.start + values_.size();
    packed_gemm<T>(group_.gather_queries(scores + (rows * stride), first, rows), keys,
                   {scores + (panel * kWidth), rows, keys.columns, stride});

    std::array<const T*, kMaxPrefillRows> weights;
    std::array<T*, kMaxPrefillRows> out;
    std::array<T, kMaxPrefillRows> sums;
    for (int64_t i = 0; i < rows; ++i) {
      sums[i] = group_.scores_to_weights(scores + (i * stride) + begin, first + i, seen).sum;
      weights[i] = scores + (i * stride);
      out[i] = group_.out[first + i];
    }
    packed_gemm_range<T>(std::span(weights).first(rows), values_, begin, end, out.data(),
                         /*accumulate=*/false);
    for (int64_t i = 0; i < rows; ++i) group_.finish_row(first + i, sums[i]);
  }

 private:
  const AttentionGroup<T>& group_;
  KeyRange all_;
  PackedMatrix<T> keys_;
  PackedMatrix<T> values_;
  Workspace<T> workspace_;
};

template <class T>
void run_prefill(const Groups<T>& groups) {
  constexpr int64_t kScoreBytes = 131072;
  constexpr int64_t kMinRows = 12;
  const AttentionGroup<T> shapes = groups[0];
  const int64_t keys = groups.most_keys();
  const int64_t rows_that_fit = kScoreBytes / sizeof(T) / keys;
  const int64_t rows_per_thread = ceil_div(groups.count * shapes.rows, available_threads());
  const int64_t block_rows = std::min(
      shapes.rows, std::clamp(std::min(rows_that_fit, rows_per_thread), kMinRows, kMaxPrefillRows));
  const int64_t blocks = ceil_div(shapes.rows, block_rows);
  const int64_t work =
      block_rows * keys * (kSoftmaxWork + ((shapes.k.columns + shapes.v.columns) / 8));
  parallel_for_2d(groups.count, blocks, work, [&](int64_t index, int64_t begin, int64_t end) {
    const AttentionGroup<T> group = groups[index];
    const Prefill<T> prefill(group, block_rows);
    for (int64_t turn = begin; turn < end; ++turn) {
      // Causal blocks cost more further on. Taking them from each end in turn balances the threads.
      const int64_t first = (turn % 2 == 0 ? turn / 2 : blocks - 1 - (turn / 2)) * block_rows;
      prefill.compute_block(first, std::min(block_rows, group.rows - first));
    }
  });
}

}  // namespace

template <class T>
void run_attention(const FrCall& call, const FrSdpaAttrs& attrs, int64_t group_heads) {
  constexpr int64_t kMaxDecodingRows = 12;
  const BatchedMatrix<T> out(*call.outputs[0]);
  const int64_t rows = group_heads * out.rows;
  const Groups<T> groups = {call, attrs, group_heads,
                            fr_tensor_count(&out.tensor) / (rows * out.columns)};
  if (out.rows == 1 || rows <= kMaxDecodingRows) {
    Decoding<T>(groups).run();
  } else {
    run_prefill(groups);
  }
}

template void run_attention<float>(const FrCall&, const FrSdpaAttrs&, int64_t);
template void run_attention<double>(const FrCall&, const FrSdpaAttrs&, int64_t);

}  // namespace ferrule::cpu

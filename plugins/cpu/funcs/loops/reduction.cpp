#include "funcs/loops/reduction.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <vector>

#include "funcs/base/memory.h"
#include "funcs/base/parallel.h"
#include "funcs/base/tensor.h"
#include "funcs/loops/loop_nest.h"
#include "funcs/loops/strided_copy.h"

namespace ferrule::cpu {
namespace {

constexpr int kX = 0;
constexpr int kOut = 1;

constexpr int64_t kBlockBytes = 4096;

// A loop shorter than this is not worth vectorising along.
constexpr int64_t kShortLoop = 16;

// A reduction with few results is split along the reduced axes until it has about this many tasks.
constexpr int64_t kTargetTasks = 64;

// The most rows that one call of reduce_each_column may take, if long sums are to stay accurate.
constexpr int64_t kMaxRows = kMaxSequentialTerms * kRowsAtOnce;

// Whether the input is many short contiguous rows, so that several can be treated as one wide row.
bool has_narrow_rows(const Loop& kept, const Loop& reduced, int64_t size) {
  return kept.length > 1 && kept.length * size <= kBlockBytes / 16 && reduced.length > kMaxRows &&
         kept.stride[kX] == size && reduced.stride[kX] == kept.length * size;
}

// Whether to vectorise across adjacent results (an outer reduction), instead of along the terms of
// each result (an inner reduction).
bool is_outer_reduction(const Loop& kept, const Loop& reduced) {
  if (kept.length < kShortLoop || reduced.length < kShortLoop) return kept.length > reduced.length;
  return std::abs(kept.stride[kX]) < std::abs(reduced.stride[kX]);
}

class Reduction {
 public:
  Reduction(const FrTensor& out, const FrTensor& x, uint64_t axes, const Reducer& reducer)
      : reducer_(reducer),
        x_(data(x)),
        out_(data(out)),
        size_(element_size(x)),
        reduced_(LoopNest::over(std::array{&x}, axes)),
        blocks_(LoopNest::over(std::array{&x, &out}, ~axes)),
        kept_(blocks_.loops[0]),
        narrow_rows_(has_narrow_rows(kept_, reduced_.loops[0], size_)),
        outer_(narrow_rows_ || is_outer_reduction(kept_, reduced_.loops[0])),
        width_(std::min({kept_.length, kBlockBytes / size_,
                         outer_ ? kept_.length : ceil_div(kGrainSize / 4, reduced_.count())})) {
    blocks_.loops[0].length = ceil_div(kept_.length, width_);
    for (int64_t& stride : blocks_.loops[0].stride) stride *= width_;
  }

  void run() const {
    const int64_t terms = reduced_.count();
    const int64_t parts =
        std::min({kTargetTasks / blocks_.count(), terms * width_ / kGrainSize, terms / kMaxRows});
    if (parts > 1) {
      run_in_parts(parts);
      return;
    }
    parallel_for(blocks_.count(), terms * width_, [&](int64_t begin, int64_t end) {
      Buffer totals;
      for (LoopIterator block(blocks_, begin); begin < end; ++begin, block.advance()) {
        if (width_ == 1 || kept_.stride[kOut] == size_) {
          reduce(out_ + block.offsets()[kOut], block, 0, terms);
        } else {
          reduce(totals.bytes.data(), block, 0, terms);
          store(block, totals.bytes.data());
        }
      }
    });
  }

 private:
  struct alignas(kCacheLine) Buffer {
    std::array<std::byte, kBlockBytes> bytes;
  };

  void run_in_parts(int64_t parts) const {
    const int64_t terms = reduced_.count();
    const int64_t blocks = blocks_.count();
    const int64_t slot = width_ * size_;
    std::vector<std::byte> partials(parts * blocks * slot);
    const auto partial = [&](int64_t part, int64_t block) {
      return &partials[((part * blocks) + block) * slot];
    };
    const auto start = [&](int64_t part) { return part == parts ? terms : part * (terms / parts); };

    parallel_for(parts * blocks, terms / parts * width_, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t part = task / blocks;
        const int64_t block = task % blocks;
        reduce(partial(part, block), LoopIterator(blocks_, block), start(part), start(part + 1));
      }
    });
    for (int64_t gap = 1; gap < parts; gap *= 2) {
      for (int64_t part = 0; part + gap < parts; part += 2 * gap) {
        reducer_.reduce_each_column(partial(part, 0), partial(part, 0), gap * blocks * slot, 2,
                                    blocks * width_);
      }
    }
    for (int64_t block = 0; block < blocks; ++block) {
      store(LoopIterator(blocks_, block), partial(0, block));
    }
  }

  [[nodiscard]] int64_t width_of(const LoopIterator& block) const {
    return std::min(width_, kept_.length - (block.index(0) * width_));
  }

  void store(const LoopIterator& block, std::byte* totals) const {
    copy_2d({out_ + block.offsets()[kOut], 0, kept_.stride[kOut]}, {totals, 0, size_}, 1,
            width_of(block), size_);
  }

  // Sets `totals` to the reduction of terms [begin, end), for each result of the block.
  void reduce(std::byte* totals, const LoopIterator& block, int64_t begin, int64_t end) const {
    const int64_t run = reduced_.loops[0].length;
    const int64_t first_run = reduced_.depth > 1 ? begin / run : 0;
    const int64_t last_run = reduced_.depth > 1 ? (end - 1) / run : 0;
    if (first_run != last_run && is_run_matrix(begin, end)) {
      reduce_run_matrix(totals,
                        x_ + block.offsets()[kX] + LoopIterator(reduced_, begin).offsets()[kX],
                        last_run + 1 - first_run);
    } else if (first_run != last_run) {
      reduce_halves(totals, block, begin, (first_run + last_run + 1) / 2 * run, end);
    } else if (end - begin > longest_leaf()) {
      reduce_halves(totals, block, begin, begin + ((end - begin) / 2), end);
    } else {
      const int64_t offset = begin == 0 ? 0 : LoopIterator(reduced_, begin).offsets()[kX];
      reduce_leaf(totals, x_ + block.offsets()[kX] + offset, end - begin, width_of(block));
    }
  }

  void reduce_halves(std::byte* totals, const LoopIterator& block, int64_t begin, int64_t middle,
                     int64_t end) const {
    const int64_t width = width_of(block);
    alignas(kCacheLine) std::array<std::byte, 2 * kBlockBytes> halves;
    reduce(halves.data(), block, begin, middle);
    reduce(&halves[width * size_], block, middle, end);
    reducer_.reduce_each_column(totals, halves.data(), width * size_, 2, width);
  }

  // Whether these terms, of one result, are whole contiguous runs that are evenly spaced.
  [[nodiscard]] bool is_run_matrix(int64_t begin, int64_t end) const {
    const Loop& run = reduced_.loops[0];
    const int64_t plane = run.length * reduced_.loops[1].length;
    return width_ == 1 && run.stride[kX] == size_ && begin % run.length == 0 &&
           end % run.length == 0 && begin / plane == (end - 1) / plane &&
           (end - begin) / run.length * size_ <= kBlockBytes;
  }

  // How many narrow rows are treated as one wide row. Twice as many fit in a Buffer.
  [[nodiscard]] int64_t rows_per_wide_row() const { return kBlockBytes / 2 / (width_ * size_); }

  [[nodiscard]] int64_t longest_leaf() const {
    if (outer_) return narrow_rows_ ? kMaxRows * rows_per_wide_row() : kMaxRows;
    const Loop& run = reduced_.loops[0];
    return run.stride[kX] == size_ ? run.length : kBlockBytes / size_;
  }

  // Reduces `count` terms of the innermost reduced loop, packing them first if they are strided.
  void reduce_leaf(std::byte* totals, std::byte* x, int64_t count, int64_t width) const {
    const int64_t stride = reduced_.loops[0].stride[kX];
    if (narrow_rows_) {
      reduce_narrow_rows(totals, x, count);
    } else if (outer_ && kept_.stride[kX] == size_) {
      reducer_.reduce_each_column(totals, x, stride, count, width);
    } else if (!outer_ && stride == size_) {
      reducer_.reduce_each_row(totals, x, kept_.stride[kX], width, count);
    } else {
      reduce_packed(totals, {x, stride, kept_.stride[kX]}, count, width);
    }
  }

  // These three are not inlined, so that their buffers stay out of the recursion's stack frames.
  [[gnu::noinline]] void reduce_run_matrix(std::byte* total, const std::byte* x,
                                           int64_t runs) const {
    Buffer run_totals;
    reducer_.reduce_each_row(run_totals.bytes.data(), x, reduced_.loops[1].stride[kX], runs,
                             reduced_.loops[0].length);
    reducer_.reduce_each_row(total, run_totals.bytes.data(), 0, 1, runs);
  }

  [[gnu::noinline]] void reduce_narrow_rows(std::byte* totals, const std::byte* x,
                                            int64_t count) const {
    Buffer buffer;
    std::byte* rows = buffer.bytes.data();
    const int64_t row_bytes = width_ * size_;
    const int64_t merged = std::min(rows_per_wide_row(), count);
    const int64_t rest = count % merged;
    reducer_.reduce_each_column(rows, x, merged * row_bytes, count / merged, merged * width_);
    std::copy_n(x + ((count - rest) * row_bytes), rest * row_bytes, rows + (merged * row_bytes));
    for (int64_t left = merged + rest; left > 1; left -= left / 2) {
      reducer_.reduce_each_column(rows, rows, (left - (left / 2)) * row_bytes, 2,
                                  left / 2 * width_);
    }
    std::copy_n(rows, row_bytes, totals);
  }

  [[gnu::noinline]] void reduce_packed(std::byte* totals, ByteMatrix terms, int64_t count,
                                       int64_t width) const {
    Buffer packed;
    const int64_t step = kBlockBytes / (count * size_);
    for (int64_t first = 0; first < width; first += step) {
      const int64_t results = std::min(step, width - first);
      const ByteMatrix source = submatrix(terms, 0, first);
      const ReduceLoop loop = outer_ ? reducer_.reduce_each_column : reducer_.reduce_each_row;
      const int64_t rows = outer_ ? count : results;
      const int64_t columns = outer_ ? results : count;
      copy_2d({packed.bytes.data(), columns * size_, size_}, outer_ ? source : transposed(source),
              rows, columns, size_);
      loop(totals + (first * size_), packed.bytes.data(), columns * size_, rows, columns);
    }
  }

  Reducer reducer_;
  std::byte* x_;
  std::byte* out_;
  int64_t size_;
  LoopNest reduced_;
  LoopNest blocks_;  // Over the results, `width_` at a time.
  Loop kept_;        // The innermost loop over the results.
  bool narrow_rows_;
  bool outer_;
  int64_t width_;
};

}  // namespace

void run_reduction(const FrTensor& out, const FrTensor& x, uint64_t axes, const Reducer& reducer) {
  Reduction(out, x, axes, reducer).run();
}

}  // namespace ferrule::cpu

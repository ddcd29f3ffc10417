#include "runtime/dispatch/transfer.h"

#include <numeric>
#include <utility>

#include "runtime/device/device.h"
#include "runtime/dispatch/builtins.h"
#include "runtime/dispatch/plan_hooks.h"
#include "runtime/launch/profiler.h"
#include "runtime/tensor/dispatch_mode.h"
#include "runtime/tensor/embedder.h"

namespace ferrule {
namespace {

enum class Direction : uint8_t { kToHost, kToDevice };

// At most this many copies go to a stream in one submission.
constexpr int64_t kRunsPerSubmission = 64;

// A tensor as contiguous runs of bytes, all of one size, in row-major order.
class ContiguousRuns {
 public:
  explicit ContiguousRuns(const Tensor& tensor) : tensor_(tensor), outer_rank_(tensor.rank()) {
    int64_t length = 1;
    for (; outer_rank_ > 0; length *= tensor.shape[--outer_rank_]) {
      if (tensor.shape[outer_rank_ - 1] != 1 && tensor.strides[outer_rank_ - 1] != length) break;
    }
    size = length * item_size(tensor.dtype);
    count = length > 0 ? tensor.numel() / length : 0;
  }

  int64_t offset(int64_t run) const {
    int64_t elements = 0;
    for (size_t axis = outer_rank_; axis-- > 0; run /= tensor_.shape[axis]) {
      elements += run % tensor_.shape[axis] * tensor_.strides[axis];
    }
    return tensor_.offset + elements * item_size(tensor_.dtype);
  }

  int64_t size;
  int64_t count;

 private:
  const Tensor& tensor_;
  size_t outer_rank_;
};

// Copies between a contiguous host tensor and a device tensor, or queues that. The gaps in a
// strided tensor are never touched, since another thread may be writing there.
void copy_runs(Direction direction, const Tensor& host, const Tensor& tensor) {
  Storage& storage = *tensor.storage;
  check_has_data(storage);
  Driver& driver = storage.device.driver();
  StreamScheduler* scheduler = storage.device.scheduler();
  const bool is_download = direction == Direction::kToHost;
  const char* name = is_download ? "copy_to_host" : "copy_to_device";
  const ContiguousRuns runs(tensor);
  const ProfiledCopy profiled(name, storage.device, tensor.bytes());

  const int64_t batch = scheduler != nullptr ? kRunsPerSubmission : runs.count;
  for (int64_t first = 0; first < runs.count; first += batch) {
    const int64_t end = std::min(first + batch, runs.count);
    const int64_t bytes = (end - first) * runs.size;
    if (scheduler != nullptr) scheduler->throttle();
    const GilRelease no_gil(bytes >= kGilReleaseBytes);
    std::optional<StreamScheduler::Submission> submission;
    if (scheduler != nullptr) {
      submission.emplace(*scheduler, kCopyStream, name);
      is_download ? submission->read(storage) : submission->write(storage);
      submission->keep_alive(host.storage, bytes);
    }
    FrStream* stream = submission ? submission->stream() : nullptr;
    for (int64_t run = first; run < end; ++run) {
      std::byte* address = host.host_address() + run * runs.size;
      const auto copy_with = [&](auto function, FrError* error) {
        return function(driver.handle(), stream, storage.block.buffer, runs.offset(run), address,
                        runs.size, error);
      };
      driver.call(name, [&](FrError* error) {
        return is_download ? copy_with(driver.table().copy_to_host, error)
                           : copy_with(driver.table().copy_to_device, error);
      });
    }
  }
  profiled.finish();
}

// Permutes and flips the axes of both alike, so that the target's runs are as long as possible.
void permute_to_memory_order(Tensor& source, Tensor& target) {
  SmallVector<size_t, 6> axes(target.rank(), 0);
  std::iota(axes.begin(), axes.end(), 0);
  const Dims target_strides = target.strides;
  std::ranges::sort(axes, std::greater(),
                    [&](size_t axis) { return std::abs(target_strides[axis]); });
  for (Tensor* tensor : {&source, &target}) {
    const Tensor original = *tensor;
    for (size_t place = 0; place < axes.size(); ++place) {
      const int64_t length = original.shape[axes[place]];
      const int64_t stride = original.strides[axes[place]];
      const bool reverses = target_strides[axes[place]] < 0;
      tensor->shape[place] = length;
      tensor->strides[place] = reverses ? -stride : stride;
      if (reverses) tensor->offset += (length - 1) * stride * item_size(tensor->dtype);
    }
  }
}

bool is_uniquely_owned(const Tensor& tensor) {
  return tensor.storage.use_count() == 1 && tensor.storage->origin == Storage::Origin::kAllocated;
}

// The tensor itself if it is on the host, and otherwise a contiguous copy there.
Tensor to_host(const Tensor& tensor) {
  if (tensor.device().is_host()) return tensor;
  ProfileSpan span("to_host", tensor.device(), tensor.dtype, Route::kTransfer);
  Tensor on_host = download(tensor);
  if (!on_host.is_contiguous()) on_host = contiguous_copy(on_host);
  span.finish();
  return on_host;
}

}  // namespace

Tensor download(const Tensor& tensor) {
  const bool mostly_gaps = tensor.byte_range().size() > 2 * tensor.bytes() + kGilReleaseBytes;
  const bool compacts = mostly_gaps && has_copy_kernel(tensor);
  return download_strided(compacts ? contiguous_copy(tensor) : tensor);
}

Tensor download_strided(const Tensor& tensor) {
  // Reading the gaps too is harmless, and takes one copy.
  const ByteRange range = tensor.byte_range();
  Tensor span({range.size()}, DType::kUInt8);
  span.storage = tensor.storage;
  span.offset = range.begin;
  const Tensor bytes = empty(span.shape, span.dtype, embedder().host());
  copy_runs(Direction::kToHost, bytes, span);
  if (StreamScheduler* scheduler = tensor.device().scheduler())
    scheduler->wait_to_read(*tensor.storage);

  Tensor view = tensor;
  view.storage = bytes.storage;
  view.offset -= range.begin;
  return view;
}

void upload(Tensor source, Tensor target) {
  if (!target.is_contiguous()) permute_to_memory_order(source, target);
  const bool needs_snapshot = target.device().scheduler() != nullptr && !is_uniquely_owned(source);
  if (needs_snapshot || !source.is_contiguous()) source = contiguous_copy(source);
  copy_runs(Direction::kToDevice, source, target);
}

const Op& transfer_op() {
  static const Op op{"to_device", 0, 1, nullptr};
  return op;
}

void transfer(const Tensor& source, const Tensor& target) {
  const Op& op = transfer_op();
  if (target.numel() == 0) return;
  if (LaunchRecorder* recorder = dispatch_mode.recorder) {
    recorder->record_transfer({op, {&source}}, target);
  } else if (target.device().is_host()) {
    const Tensor on_host = to_host(source);
    const ProfileSpan hidden(op.name, target.device(), target.dtype, Route::kTransfer);
    copy_into(on_host, target);
  } else {
    Tensor on_host = to_host(source);
    ProfileSpan span(op.name, target.device(), target.dtype, Route::kTransfer);
    upload(std::move(on_host), target);
    span.finish();
  }
}

Tensor copy_to_device(const Tensor& tensor, Device& device) {
  if (device.is_host() && dispatch_mode.recorder == nullptr) return to_host(tensor);
  Tensor result = empty(tensor.shape, tensor.dtype, device);
  transfer(tensor, result);
  return result;
}

}  // namespace ferrule

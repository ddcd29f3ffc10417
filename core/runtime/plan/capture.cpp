#include "runtime/plan/capture.h"

#include <atomic>
#include <map>
#include <numeric>
#include <utility>

#include "runtime/dispatch/builtins.h"
#include "runtime/launch/launch.h"
#include "runtime/launch/profiler.h"
#include "runtime/tensor/embedder.h"

namespace ferrule {
namespace {

// By then its kernels are compiled, and it is likely to run again.
constexpr uint64_t kRunsBeforeCapture = 2;

// A failure may pass, as when another thread waits for the whole device during the capture.
constexpr int kMostFailures = 4;

// A replay saves the launch of each step, and costs a launch for each copy and the time to copy.
constexpr size_t kFewestLaunchesSaved = 3;
constexpr int64_t kBytesCopiedPerLaunch = int64_t{1} << 20;

// All captures together hold no more than this, which nothing else can use meanwhile.
constexpr int64_t kMostHeldBytes = int64_t{512} << 20;
std::atomic<int64_t> total_held_bytes = 0;

// A share of kMostHeldBytes.
class Allowance {
 public:
  Allowance() = default;
  Allowance(const Allowance&) = delete;
  Allowance& operator=(const Allowance&) = delete;
  ~Allowance() { total_held_bytes -= bytes_; }

  void take(int64_t bytes) {
    bytes_ += bytes;
    FR_CHECK((total_held_bytes += bytes) <= kMostHeldBytes, kOutOfMemory, "captures hold too much");
  }

  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

// What queued replays keep alive. It holds no constant, whose release may need the queue.
struct Recording {
  explicit Recording(Driver& owner) : driver(owner) {}
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording() {
    if (handle == nullptr) return;
    driver.call_if_ready([&] { driver.plugin().capture()->destroy(driver.handle(), handle); });
  }

  Driver& driver;
  FrRecording* handle = nullptr;
  std::vector<std::shared_ptr<EngineExecutable>> programs;
  std::vector<PendingLaunches::Part> parts;
};

const Kernel& copy_kernel(Device& device, DType dtype) {
  const auto kernels = device.plugin().kernels().candidates(copy_op());
  const auto found = std::ranges::find_if(kernels, [&](const Kernel& kernel) {
    return (kernel.dtypes & set_of(dtype)) != 0 && kernel.accepts(FR_STRIDED_INPUTS) &&
           kernel.accepts(FR_STRIDED_OUTPUTS);
  });
  FR_CHECK(found != kernels.end(), kUnsupported, "there is no strided copy");
  return *found;
}

Tensor bytes_of(ByteRange extent) {
  Tensor layout({extent.size()}, DType::kUInt8);
  layout.offset = extent.begin;
  return layout;
}

Tensor placed(Tensor layout, std::shared_ptr<Storage> storage, int64_t origin) {
  layout.storage = std::move(storage);
  layout.offset += origin;
  return layout;
}

}  // namespace

class Capture {
 public:
  // Throws if the plan cannot be captured, or would gain nothing.
  Capture(const Plan& plan, Device& device, const Operands& inputs)
      : device_(device), input_count_(inputs.size()), slots_(plan.slots_.size()) {
    survey(plan, inputs);
    allocate(plan, inputs);
    record(plan);
    add_part_for_copies();
  }

  int64_t held_bytes() const { return allowance_.bytes(); }

  // The copies would hide a write to one input from whatever else shares its memory.
  bool takes(const Plan& plan, const Operands& inputs) const {
    return std::ranges::none_of(plan.written_inputs_, [&](size_t index) {
      const auto overlaps = [&](const Tensor& other) { return may_overlap(*inputs[index], other); };
      for (size_t other = 0; other < inputs.size(); ++other) {
        if (other != index && inputs[other] != nullptr && overlaps(*inputs[other])) return true;
      }
      return std::ranges::any_of(constants_, overlaps);
    });
  }

  // It is all one submission, so no other thread's replay can come between the copies. False,
  // with nothing written, if the plugin finds the recording out of date.
  bool replay(const Operands& inputs, std::vector<std::shared_ptr<Storage>>& storages) const {
    const auto actual = [&](size_t slot) -> const std::shared_ptr<Storage>& {
      return slot < input_count_ ? inputs[slot]->storage : storages[slot];
    };
    for (const size_t slot : exchanged_) {
      if (slot >= input_count_) storages[slot] = allocate_storage(device_, slots_[slot].size);
      check_has_data(*actual(slot));
    }
    device_.scheduler()->throttle();
    StreamScheduler::Submission submission(*device_.scheduler(), kComputeStream, "replay");
    for (const size_t slot : exchanged_) submission.read(*actual(slot));
    for (const Tensor& constant : constants_) submission.read(*constant.storage);
    for (const auto& storage : held_) submission.use(storage->block);
    submission.divide({recording_, &recording_->parts});

    const uint64_t id_of_copies = submission.call_id() + recording_->parts.size() - 1;
    const auto copy = [&](const Copy& part, bool inwards) {
      const int64_t origin = part.slot < input_count_ ? inputs[part.slot]->offset : 0;
      const Tensor theirs = placed(part.layout, actual(part.slot), origin);
      const Tensor ours = placed(part.layout, slots_[part.slot].storage, slots_[part.slot].origin);
      Tensors target{inwards ? ours : theirs};
      launch_on({submission.stream(), id_of_copies, &submission}, *part.kernel, device_,
                {copy_op(), {inwards ? &theirs : &ours}}, target);
    };
    for (const Copy& part : copies_in_) copy(part, true);
    FrCode code = FR_OK;
    device_.driver().call("replay", [&](FrError* error) {
      code = table().replay(device_.driver().handle(), submission.stream(), recording_->handle,
                            submission.call_id(), error);
      return code == FR_UNSUPPORTED ? FR_OK : code;
    });
    if (code == FR_UNSUPPORTED) return false;
    for (const Copy& part : copies_out_) copy(part, false);
    return true;
  }

 private:
  // Offsets are as in the plan's views. `origin` is where 0 lies in the storage.
  struct FixedSlot {
    std::optional<ByteRange> used;
    int64_t size = 0;
    int64_t origin = 0;
    std::shared_ptr<Storage> storage;
  };

  struct Copy {
    size_t slot;
    Tensor layout;
    const Kernel* kernel;
  };

  const FrCapture& table() const { return *device_.plugin().capture(); }

  // Only the elements that the plan writes go back to an input: its gaps are not ours.
  void survey(const Plan& plan, const Operands& inputs) {
    std::map<const Storage*, Tensor> constants;
    const auto note = [&](const Plan::View& view) {
      if (const auto& storage = view.layout.storage) {
        constants[storage.get()] = placed(bytes_of({0, storage->size}), storage, 0);
        return;
      }
      const ByteRange extent = view.layout.byte_range();
      const ByteRange so_far = slots_[view.slot].used.value_or(extent);
      slots_[view.slot].used = {std::min(so_far.begin, extent.begin),
                                std::max(so_far.end, extent.end)};
    };
    for (const Plan::Step& step : plan.steps_) {
      for (const auto& input : step.inputs) {
        if (input) note(*input);
      }
      for (const Plan::View& output : step.outputs) {
        note(output);
        if (output.slot < inputs.size()) add_copy(copies_out_, output.slot, output.layout);
      }
    }
    for (const auto& [storage, whole] : constants) constants_.push_back(whole);

    for (size_t slot = 0; slot < slots_.size(); ++slot) {
      const auto is_here = [&](const Plan::View& view) {
        return !view.layout.storage && view.slot == slot;
      };
      const std::optional<ByteRange>& used = slots_[slot].used;
      if (!used || (slot >= inputs.size() && std::ranges::none_of(plan.results_, is_here)))
        continue;
      exchanged_.push_back(slot);
      add_copy(slot < inputs.size() ? copies_in_ : copies_out_, slot, bytes_of(*used));
    }
    const size_t copies = copies_in_.size() + copies_out_.size();
    FR_CHECK(copies + kFewestLaunchesSaved <= plan.steps_.size() &&
                 std::cmp_less(copied_bytes_ / kBytesCopiedPerLaunch, plan.steps_.size() - copies),
             kUnsupported, "the copies would cost more than the launches");
  }

  void add_copy(std::vector<Copy>& copies, size_t slot, const Tensor& layout) {
    const Copy* last = copies.empty() ? nullptr : &copies.back();
    if (last != nullptr && last->slot == slot && last->layout.offset == layout.offset &&
        last->layout.dtype == layout.dtype && last->layout.shape == layout.shape &&
        last->layout.strides == layout.strides) {
      return;
    }
    copies.push_back({slot, layout, &copy_kernel(device_, layout.dtype)});
    copied_bytes_ += layout.bytes();
  }

  // An input's buffer starts as far past an aligned address as the input does.
  void allocate(const Plan& plan, const Operands& inputs) {
    const int64_t alignment = std::lcm(item_size(DType::kComplex128), device_.plugin().alignment());
    for (size_t slot = 0; slot < slots_.size(); ++slot) {
      auto& [used, size, origin, storage] = slots_[slot];
      if (!used) continue;
      if (slot < inputs.size())
        origin = (inputs[slot]->offset + used->begin) % alignment - used->begin;
      size = slot < inputs.size() ? origin + used->end : plan.slots_[slot].size;
      allowance_.take(size);
      storage = held_.emplace_back(allocate_storage(device_, size));
      check_has_data(*storage);
    }
  }

  void record(const Plan& plan) {
    Driver& driver = device_.driver();
    std::vector<std::shared_ptr<Storage>> scratch;
    device_.scheduler()->throttle();
    const GilRelease blocking;
    const StreamScheduler::Submission exclusive(*device_.scheduler(), kComputeStream, "capture");
    FrStream* stream = nullptr;
    driver.call("capture",
                [&](FrError* error) { return table().begin(driver.handle(), &stream, error); });
    const auto end = [&](FrRecording** handle) {
      driver.call("capture", [&](FrError* error) {
        return table().end(driver.handle(), stream, handle, error);
      });
    };
    try {
      for (const Plan::Step& step : plan.steps_) {
        record(step, {stream, recording_->parts.size(), nullptr, &scratch});
      }
    } catch (...) {
      end(nullptr);
      throw;
    }
    FrRecording* handle = nullptr;
    end(&handle);
    recording_->handle = handle;
    for (const auto& storage : scratch) allowance_.take(held_.emplace_back(storage)->size);
  }

  void record(const Plan::Step& step, const LaunchTarget& destination) {
    PendingLaunches::Part& part =
        recording_->parts.emplace_back(PendingLaunches::Part{step.op->name, {}, {}});
    const auto bind = [&](const Plan::View& view, std::vector<size_t>& arrays) {
      arrays.push_back(array_of(view));
      if (view.layout.storage) return view.layout;
      return placed(view.layout, slots_[view.slot].storage, slots_[view.slot].origin);
    };
    SmallVector<Tensor, 3> bound;
    bound.reserve(step.inputs.size());
    OpCall call{*step.op, {}, step.attrs};
    for (const auto& input : step.inputs) {
      call.inputs.push_back(input ? &bound.emplace_back(bind(*input, part.reads)) : nullptr);
    }
    Tensors outputs;
    for (const Plan::View& output : step.outputs) outputs.emplace_back(bind(output, part.writes));

    if (const auto* program = std::get_if<std::shared_ptr<EngineExecutable>>(&step.action)) {
      launch_on(destination, recording_->programs.emplace_back(*program), device_, call, outputs);
    } else {
      launch_on(destination, *std::get<const Kernel*>(step.action), device_, call, outputs);
    }
  }

  // The copies in and out are the last part: if one fails, all that the replay writes is ruined.
  void add_part_for_copies() {
    PendingLaunches::Part& part =
        recording_->parts.emplace_back(PendingLaunches::Part{copy_op().name, {}, {}});
    for (const Copy& copy : copies_out_) {
      part.writes.push_back(std::ranges::lower_bound(exchanged_, copy.slot) - exchanged_.begin());
    }
  }

  // Its place among the arrays that `replay` reads. The temporaries come after them all.
  size_t array_of(const Plan::View& view) const {
    if (const Storage* storage = view.layout.storage.get()) {
      const auto owner = [](const Tensor& constant) -> const Storage* {
        return constant.storage.get();
      };
      return exchanged_.size() +
             (std::ranges::lower_bound(constants_, storage, {}, owner) - constants_.begin());
    }
    const auto found = std::ranges::lower_bound(exchanged_, view.slot);
    if (found != exchanged_.end() && *found == view.slot) return found - exchanged_.begin();
    return exchanged_.size() + constants_.size();
  }

  Device& device_;
  const size_t input_count_;
  std::vector<FixedSlot> slots_;
  std::vector<size_t> exchanged_;  // The slots of the inputs and results that steps use.
  std::vector<Tensor> constants_;  // In the order of their storages' addresses.
  std::vector<Copy> copies_in_;
  std::vector<Copy> copies_out_;
  int64_t copied_bytes_ = 0;
  Allowance allowance_;
  std::vector<std::shared_ptr<Storage>> held_;
  std::shared_ptr<Recording> recording_ = std::make_shared<Recording>(device_.driver());
};

std::shared_ptr<Capturer> Capturer::for_plan(const Plan& plan) {
  Device* device = plan.steps_.empty() ? nullptr : plan.steps_[0].device;
  const auto is_launch_there = [&](const Plan::Step& step) {
    return step.device == device && step.is_launch();
  };
  if (device == nullptr || device->plugin().capture() == nullptr) return nullptr;
  return std::ranges::all_of(plan.steps_, is_launch_there) ? std::make_shared<Capturer>(*device)
                                                           : nullptr;
}

int64_t Capturer::held_bytes() {
  if (device_.driver().state() == Driver::State::kForked) return 0;  // The mutex may be held.
  const std::scoped_lock lock(mutex_);
  return capture_ ? capture_->held_bytes() : 0;
}

// One thread captures, while the others go on launching.
std::shared_ptr<const Capture> Capturer::current(const Plan& plan, const Operands& inputs) {
  device_.driver().check_ready();  // In a forked child the mutex may be held for ever.
  std::unique_lock lock(mutex_);
  if (capture_ || runs_++ != kRunsBeforeCapture) return capture_;
  lock.unlock();
  try {
    auto capture = std::make_shared<const Capture>(plan, device_, inputs);
    lock.lock();
    return capture_ = std::move(capture);
  } catch (const Error& error) {
    lock.lock();
    if (error.kind() != ErrorKind::kUnsupported && ++failures_ < kMostFailures) runs_ = 0;
    return nullptr;  // If the cause is more than the capture's, the launches will meet it too.
  }
}

bool Capturer::run(const Plan& plan, const Operands& inputs,
                   std::vector<std::shared_ptr<Storage>>& storages) {
  if (Profile::is_running()) return false;
  const std::shared_ptr<const Capture> capture = current(plan, inputs);
  if (!capture || !capture->takes(plan, inputs)) return false;
  if (capture->replay(inputs, storages)) return true;
  const std::scoped_lock lock(mutex_);
  if (capture_ == capture) {
    capture_.reset();
    runs_ = 0;
  }
  return false;
}

}  // namespace ferrule

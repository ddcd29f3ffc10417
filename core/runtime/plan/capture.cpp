#include "runtime/plan/capture.h"

#include <atomic>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "runtime/base/platform.h"
#include "runtime/dispatch/builtins.h"
#include "runtime/launch/launch.h"
#include "runtime/launch/profiler.h"

namespace ferrule {
namespace {

// After this many runs a plan's kernels are compiled, and it is likely to run again.
constexpr uint64_t kRunsBeforeCapture = 2;

// A failure may be transient, as when another thread synchronizes the device during the capture.
constexpr int kMaxFailures = 4;

// The states of one model share its plans, and each needs a capture of its own.
constexpr size_t kMaxCapturesPerPlan = 16;

// A replay saves the launch of each step, and costs a launch for each copy and the time to copy.
constexpr size_t kMinLaunchesSaved = 3;
constexpr int64_t kBytesCopiedPerLaunch = int64_t{1} << 20;

// The bound on the static buffers and workspaces of all captures together.
constexpr int64_t kMaxHeldBytes = int64_t{512} << 20;
std::atomic<int64_t> total_held_bytes = 0;

// One capture's share of kMaxHeldBytes.
class Reservation {
 public:
  Reservation() = default;
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() { total_held_bytes -= bytes_; }

  void add(int64_t bytes) {
    bytes_ += bytes;
    FR_CHECK((total_held_bytes += bytes) <= kMaxHeldBytes, kOutOfMemory, "captures hold too much");
  }

  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

// What queued replays keep alive. It holds no constant, since freeing one may take the scheduler's
// lock.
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
  std::vector<SharedExecutable> executables;
  std::vector<PendingLaunches::SubLaunch> sub_launches;
};

// The capturers that have captured, for Device::empty_cache.
class LiveCapturers {
 public:
  static LiveCapturers& instance() {
    static auto& capturers = *new LiveCapturers;
    return capturers;
  }

  void add(const std::weak_ptr<PlanCapturer>& capturer) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(capturers_, [](const auto& other) { return other.expired(); });
    capturers_.insert(capturer);
  }

 private:
  using Capturers = std::set<std::weak_ptr<PlanCapturer>, std::owner_less<>>;

  LiveCapturers() {
    Device::on_empty_cache([](const Device& device) {
      for (const auto& entry : instance().list()) {
        if (const auto capturer = entry.lock()) capturer->drop_captures(device);
      }
    });
  }

  Capturers list() {
    const std::scoped_lock lock(mutex_);
    return capturers_;
  }

  ForkSafeMutex mutex_;
  Capturers capturers_;
};

// For a copy between two tensors with this layout. A caller's may lie at any offset.
const Kernel& copy_kernel(Device& device, const Tensor& layout) {
  const auto kernels = device.plugin().kernels().candidates(copy_op());
  const auto found = std::ranges::find_if(kernels, [&](const Kernel& kernel) {
    return kernel.has_dtypes(set_of(layout.dtype)) && kernel.has_flag(FR_STRIDED_INPUTS) &&
           kernel.has_flag(FR_STRIDED_OUTPUTS) &&
           supports(kernel, device, {copy_op(), {&layout}}, {layout});
  });
  FR_CHECK(found != kernels.end(), kUnsupported, "no strided copy kernel takes this layout");
  return *found;
}

Tensor bytes_of(ByteRange range) {
  Tensor layout({range.size()}, DType::kUInt8);
  layout.offset = range.begin;
  return layout;
}

Tensor bind_layout(Tensor layout, std::shared_ptr<Storage> storage, int64_t origin) {
  layout.storage = std::move(storage);
  layout.offset += origin;
  return layout;
}

}  // namespace

class CapturedPlan {
 public:
  // Throws if the plan cannot be captured, or would gain nothing. The inputs that the plan writes
  // to, such as a KV cache, are used in place, so every replay must get these same ones.
  CapturedPlan(const Plan& plan, Device& device, const Operands& inputs)
      : device_(device), input_count_(inputs.size()), slots_(plan.slots_.size()) {
    find_copies(plan, inputs);
    allocate(plan, inputs);
    record(plan);
    add_launch_for_copies(plan);
    for (const size_t slot : plan.written_inputs_) slots_[slot].storage.reset();
  }

  int64_t held_bytes() const { return reservation_.bytes(); }

  // False if a written input aliases one that is copied, since the copy would hide the write.
  bool can_replay(const Plan& plan, const Operands& inputs) const {
    return std::ranges::none_of(copies_in_, [&](const Copy& copied) {
      return std::ranges::any_of(plan.written_inputs_, [&](size_t written) {
        return may_overlap(*inputs[written], *inputs[copied.slot]);
      });
    });
  }

  // Copies the inputs in, replays and copies the results out. It is one submission, so no other
  // thread's replay can come between. False, with nothing written, if the plugin finds the
  // recording out of date.
  bool replay(const Operands& inputs, std::vector<std::shared_ptr<Storage>>& storages) const {
    const auto storage_at = [&](size_t slot) -> const std::shared_ptr<Storage>& {
      return slot < input_count_ ? inputs[slot]->storage : storages[slot];
    };
    for (const size_t slot : io_slots_) {
      if (slot >= input_count_) storages[slot] = allocate_storage(device_, slots_[slot].size);
      check_has_data(*storage_at(slot));
    }
    device_.scheduler()->throttle();
    StreamScheduler::Submission submission(*device_.scheduler(), kComputeStream, "replay");
    for (const size_t slot : io_slots_) submission.read(*storage_at(slot));
    for (const Tensor& constant : constants_) submission.read(*constant.storage);
    for (const auto& storage : buffers_) submission.use(storage->block);
    submission.set_sub_launches({recording_, &recording_->sub_launches});

    const uint64_t id_of_copies = submission.call_id() + recording_->sub_launches.size() - 1;
    const auto copy = [&](const Copy& part, bool is_input) {
      const int64_t origin = part.slot < input_count_ ? inputs[part.slot]->offset : 0;
      const Tensor caller = bind_layout(part.layout, storage_at(part.slot), origin);
      const Tensor captured =
          bind_layout(part.layout, slots_[part.slot].storage, slots_[part.slot].origin);
      Tensors target{is_input ? captured : caller};
      launch_on({submission.stream(), id_of_copies, &submission}, *part.kernel, device_,
                {copy_op(), {is_input ? &caller : &captured}}, target);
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
  // A slot's static buffer. `used` has the offsets of the plan's views, whose 0 lies at `origin`.
  struct StaticSlot {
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

  static bool is_written_input(const Plan& plan, size_t slot) {
    return std::ranges::count(plan.written_inputs_, slot) > 0;
  }

  void find_copies(const Plan& plan, const Operands& inputs) {
    std::map<const Storage*, Tensor> constants;
    const auto note = [&](const Plan::View& view) {
      if (const auto& storage = view.layout.storage) {
        constants[storage.get()] = bind_layout(bytes_of({0, storage->size}), storage, 0);
        return;
      }
      const ByteRange range = view.layout.byte_range();
      const ByteRange so_far = slots_[view.slot].used.value_or(range);
      slots_[view.slot].used = {std::min(so_far.begin, range.begin),
                                std::max(so_far.end, range.end)};
    };
    for (const Plan::Step& step : plan.steps_) {
      for (const auto& input : step.inputs) {
        if (input) note(*input);
      }
      for (const Plan::View& output : step.outputs) note(output);
    }
    for (const auto& [storage, whole] : constants) constants_.push_back(whole);

    int64_t copied_bytes = 0;
    for (size_t slot = 0; slot < slots_.size(); ++slot) {
      const auto is_here = [&](const Plan::View& view) {
        return !view.layout.storage && view.slot == slot;
      };
      const std::optional<ByteRange>& used = slots_[slot].used;
      if (!used || (slot >= inputs.size() && std::ranges::none_of(plan.results_, is_here)))
        continue;
      io_slots_.push_back(slot);
      if (is_written_input(plan, slot)) continue;
      const Tensor bytes = bytes_of(*used);
      std::vector<Copy>& copies = slot < inputs.size() ? copies_in_ : copies_out_;
      copies.push_back({slot, bytes, &copy_kernel(device_, bytes)});
      copied_bytes += used->size();
    }
    const size_t copies = copies_in_.size() + copies_out_.size();
    FR_CHECK(copies + kMinLaunchesSaved <= plan.steps_.size() &&
                 std::cmp_less(copied_bytes / kBytesCopiedPerLaunch, plan.steps_.size() - copies),
             kUnsupported, "the copies would cost more than the launches");
  }

  // An input's buffer starts as far past an aligned address as the input does.
  void allocate(const Plan& plan, const Operands& inputs) {
    const int64_t alignment = std::lcm(item_size(DType::kComplex128), device_.plugin().alignment());
    for (size_t slot = 0; slot < slots_.size(); ++slot) {
      auto& [used, size, origin, storage] = slots_[slot];
      if (!used) continue;
      if (is_written_input(plan, slot)) {
        storage = inputs[slot]->storage;
        origin = inputs[slot]->offset;
        continue;
      }
      if (slot < inputs.size())
        origin = (inputs[slot]->offset + used->begin) % alignment - used->begin;
      size = slot < inputs.size() ? origin + used->end : plan.slots_[slot].size;
      reservation_.add(size);
      storage = buffers_.emplace_back(allocate_storage(device_, size));
      check_has_data(*storage);
    }
  }

  void record(const Plan& plan) {
    Driver& driver = device_.driver();
    std::vector<std::shared_ptr<Storage>> workspaces;
    device_.scheduler()->throttle();
    const GilRelease no_gil;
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
        record(step, {stream, recording_->sub_launches.size(), nullptr, &workspaces});
      }
    } catch (...) {
      end(nullptr);
      throw;
    }
    FrRecording* handle = nullptr;
    end(&handle);
    recording_->handle = handle;
    for (const auto& storage : workspaces) reservation_.add(buffers_.emplace_back(storage)->size);
  }

  void record(const Plan::Step& step, const LaunchTarget& target) {
    PendingLaunches::SubLaunch& launch =
        recording_->sub_launches.emplace_back(PendingLaunches::SubLaunch{step.op->name, {}, {}});
    const auto bind = [&](const Plan::View& view, std::vector<size_t>& storages) {
      storages.push_back(storage_index(view));
      if (view.layout.storage) return view.layout;
      return bind_layout(view.layout, slots_[view.slot].storage, slots_[view.slot].origin);
    };
    SmallVector<Tensor, 3> bound;
    bound.reserve(step.inputs.size());
    OpCall call{*step.op, {}, step.attrs};
    for (const auto& input : step.inputs) {
      call.inputs.push_back(input ? &bound.emplace_back(bind(*input, launch.reads)) : nullptr);
    }
    Tensors outputs;
    for (const Plan::View& output : step.outputs) outputs.emplace_back(bind(output, launch.writes));

    if (const auto* executable = std::get_if<SharedExecutable>(&step.action)) {
      launch_on(target, recording_->executables.emplace_back(*executable), device_, call, outputs);
    } else {
      launch_on(target, *std::get<const Kernel*>(step.action), device_, call, outputs);
    }
  }

  // The copies count as one last sub-launch: if one fails, all that the replay writes is poisoned.
  void add_launch_for_copies(const Plan& plan) {
    PendingLaunches::SubLaunch& launch =
        recording_->sub_launches.emplace_back(PendingLaunches::SubLaunch{copy_op().name, {}, {}});
    for (size_t index = 0; index < io_slots_.size(); ++index) {
      const size_t slot = io_slots_[index];
      if (slot >= input_count_ || is_written_input(plan, slot)) launch.writes.push_back(index);
    }
  }

  // The view's index among the storages that `replay` reads. The temporaries share the next index.
  size_t storage_index(const Plan::View& view) const {
    if (const Storage* storage = view.layout.storage.get()) {
      const auto owner = [](const Tensor& constant) -> const Storage* {
        return constant.storage.get();
      };
      return io_slots_.size() +
             (std::ranges::lower_bound(constants_, storage, {}, owner) - constants_.begin());
    }
    const auto found = std::ranges::lower_bound(io_slots_, view.slot);
    if (found != io_slots_.end() && *found == view.slot) return found - io_slots_.begin();
    return io_slots_.size() + constants_.size();
  }

  Device& device_;
  const size_t input_count_;
  std::vector<StaticSlot> slots_;
  std::vector<size_t> io_slots_;   // The slots of the inputs and results that steps use.
  std::vector<Tensor> constants_;  // In the order of their storages' addresses.
  std::vector<Copy> copies_in_;
  std::vector<Copy> copies_out_;
  Reservation reservation_;
  std::vector<std::shared_ptr<Storage>> buffers_;
  std::shared_ptr<Recording> recording_ = std::make_shared<Recording>(device_.driver());
};

std::shared_ptr<PlanCapturer> PlanCapturer::for_plan(const Plan& plan) {
  Device* device = plan.steps_.empty() ? nullptr : plan.steps_[0].device;
  const auto is_launch_there = [&](const Plan::Step& step) {
    return step.device == device && step.is_launch();
  };
  if (device == nullptr || device->plugin().capture() == nullptr) return nullptr;
  return std::ranges::all_of(plan.steps_, is_launch_there) ? std::make_shared<PlanCapturer>(*device)
                                                           : nullptr;
}

struct PlanCapturer::Entry {
  struct Place {
    std::weak_ptr<const Storage> storage;
    int64_t offset;
  };

  Entry(const Plan& plan, const Operands& inputs) {
    for (const size_t slot : plan.written_inputs_)
      written.push_back({inputs[slot]->storage, inputs[slot]->offset});
  }

  bool is_for(const Plan& plan, const Operands& inputs) const {
    return std::ranges::equal(written, plan.written_inputs_, [&](const Place& place, size_t slot) {
      const auto& given = inputs[slot]->storage;
      return !place.storage.owner_before(given) && !given.owner_before(place.storage) &&
             place.offset == inputs[slot]->offset;
    });
  }

  bool has_expired() const {
    return std::ranges::any_of(written, [](const Place& place) { return place.storage.expired(); });
  }

  std::vector<Place> written;
  std::shared_ptr<const CapturedPlan> capture;
  uint64_t runs = 0;  // Since the last capture was dropped, or the last attempt failed.
};

int64_t PlanCapturer::held_bytes() {
  if (device_.driver().state() == Driver::State::kForked) return 0;  // The mutex may be held.
  const std::scoped_lock lock(mutex_);
  int64_t bytes = 0;
  for (const auto& entry : entries_) bytes += entry->capture ? entry->capture->held_bytes() : 0;
  return bytes;
}

void PlanCapturer::drop_captures(const Device& device) {
  if (&device != &device_) return;
  Entries dropped;  // Declared first, so that it outlives the lock.
  const std::scoped_lock lock(mutex_);
  dropped.swap(entries_);
}

std::shared_ptr<PlanCapturer::Entry> PlanCapturer::entry_for(const Plan& plan,
                                                             const Operands& inputs,
                                                             Entries& dropped) {
  const auto found = std::ranges::find_if(
      entries_, [&](const auto& entry) { return entry->is_for(plan, inputs); });
  if (found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
    return entries_.front();
  }
  for (auto next = entries_.begin(); next != entries_.end();) {
    if (const auto entry = next++; (*entry)->has_expired())
      dropped.splice(dropped.end(), entries_, entry);
  }
  if (entries_.size() == kMaxCapturesPerPlan)
    dropped.splice(dropped.end(), entries_, std::prev(entries_.end()));
  return entries_.emplace_front(std::make_shared<Entry>(plan, inputs));
}

// One thread captures, while the others go on launching.
std::shared_ptr<const CapturedPlan> PlanCapturer::get_or_capture(const Plan& plan,
                                                                 const Operands& inputs) {
  device_.driver().check_ready();  // In a forked child the mutex may be held for ever.
  Entries dropped;                 // These two are declared first, so that they outlive the lock.
  std::shared_ptr<Entry> entry;
  std::unique_lock lock(mutex_);
  entry = entry_for(plan, inputs, dropped);
  if (entry->capture || failures_ >= kMaxFailures || entry->runs++ != kRunsBeforeCapture)
    return entry->capture;
  lock.unlock();
  try {
    auto capture = std::make_shared<const CapturedPlan>(plan, device_, inputs);
    LiveCapturers::instance().add(weak_from_this());
    lock.lock();
    return entry->capture = std::move(capture);
  } catch (const Error& error) {
    lock.lock();
    failures_ = error.kind() == ErrorKind::kUnsupported ? kMaxFailures : failures_ + 1;
    entry->runs = 0;
    return nullptr;  // If the cause is not specific to capturing, the launches will report it.
  }
}

bool PlanCapturer::try_replay(const Plan& plan, const Operands& inputs,
                              std::vector<std::shared_ptr<Storage>>& storages) {
  if (Profile::is_running()) return false;
  const std::shared_ptr<const CapturedPlan> capture = get_or_capture(plan, inputs);
  if (!capture || !capture->can_replay(plan, inputs)) return false;
  if (capture->replay(inputs, storages)) return true;
  drop_captures(device_);
  return false;
}

}  // namespace ferrule

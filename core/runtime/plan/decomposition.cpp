#include "runtime/plan/decomposition.h"

#include <list>
#include <string>
#include <unordered_map>
#include <utility>

#include "runtime/device/device.h"
#include "runtime/dispatch/builtins.h"
#include "runtime/plan/recorder.h"
#include "runtime/tensor/embedder.h"

namespace ferrule {
namespace {

// Drops the plan that has gone unused for longest. A null plan is an answer too.
class PlanCache {
 public:
  static PlanCache& instance() {
    static auto& cache = *new PlanCache;
    return cache;
  }

  std::optional<std::shared_ptr<const Plan>> find(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = index_.find(key);
    if (found == index_.end()) return std::nullopt;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->plan;
  }

  void add(std::string key, std::shared_ptr<const Plan> plan) {
    const std::scoped_lock lock(mutex_);
    if (index_.contains(key)) return;
    entries_.push_front({std::move(key), std::move(plan)});
    index_[entries_.front().key] = entries_.begin();
    if (entries_.size() > kCapacity) {
      index_.erase(entries_.back().key);
      entries_.pop_back();
    }
  }

 private:
  static constexpr size_t kCapacity = 512;

  struct Entry {
    std::string key;
    std::shared_ptr<const Plan> plan;
  };

  ForkSafeMutex mutex_;
  std::list<Entry> entries_;
  std::unordered_map<std::string_view, std::list<Entry>::iterator> index_;
};

// All that the choice of kernels, or the decomposition itself, can depend on.
std::string signature(Device& device, const OpCall& call, const Tensors& outputs) {
  std::string key(reinterpret_cast<const char*>(call.attrs.bytes.data()), call.op.attrs_size);
  const auto add = [&](auto value) {
    const auto word = static_cast<uint64_t>(value);
    key.append(reinterpret_cast<const char*>(&word), sizeof word);
  };
  const auto add_shape = [&](const Tensor& tensor) {
    add(tensor.dtype);
    add(tensor.rank());
    std::ranges::for_each(tensor.shape, add);
  };
  for (const Tensor* input : call.inputs) {
    add(input != nullptr);
    if (input == nullptr) continue;
    add_shape(*input);
    std::ranges::for_each(input->strides, add);
    add(input->offset % device.plugin().alignment());
  }
  std::ranges::for_each(outputs, add_shape);
  add(call.op.id);
  add(reinterpret_cast<uintptr_t>(&device));
  add(device.plugin().kernels().generation());
  return key;
}

std::shared_ptr<const Plan> trace(const OpCall& call, const Tensors& outputs) {
  Recorder recorder(call.inputs, Recorder::Subject::kOp);
  std::optional<Tensors> results =
      embedder().decompose({call.op, recorder.inputs(), call.attrs}, outputs);
  if (!results) return nullptr;
  const auto alike = [](const Tensor& a, const Tensor& b) {
    return a.shape == b.shape && a.dtype == b.dtype;
  };
  FR_CHECK(std::ranges::equal(*results, outputs, alike), kUnsupported, call.op.name,
           ": its decomposition gives other shapes or dtypes than its rule");
  for (Tensor& result : *results) {
    if (!recorder.fills_own_slot(result)) result = contiguous_copy(result);
  }
  return recorder.finish(*results);
}

}  // namespace

std::shared_ptr<const Plan> find_decomposition(Device& device, const OpCall& call,
                                               const Tensors& outputs) {
  if (std::ranges::any_of(outputs, is_data_dependent)) return nullptr;
  std::string key = signature(device, call, outputs);
  if (auto cached = PlanCache::instance().find(key)) return *cached;
  auto plan = trace(call, outputs);
  PlanCache::instance().add(std::move(key), plan);
  return plan;
}

}  // namespace ferrule

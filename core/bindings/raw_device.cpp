// Direct calls of a plugin's functions, bypassing the allocator and the scheduler, for the
// conformance suite. Nothing is checked: the caller must keep the runtime's side of the ABI.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <functional>

#include "bindings/python.h"
#include "runtime/device/device.h"
#include "runtime/dispatch/checking.h"
#include "runtime/launch/profiler.h"

namespace ferrule::python {
namespace {

// Python holds events and host addresses as integers. A stream is 0 for kernels, or 1 for copies.
class RawDevice {
 public:
  explicit RawDevice(Device& device) : driver_(device.driver()) {
    device.check_open();
    StreamScheduler* scheduler = device.scheduler();
    if (scheduler == nullptr) return;
    for (const StreamId id : {kComputeStream, kCopyStream}) {
      streams_.at(id) = StreamScheduler::Submission(*scheduler, id, "conform").stream();
    }
    scheduler->wait_until_idle();
  }

  // 0 if the plugin does not say.
  int64_t total_memory() {
    int64_t size = 0;
    if (table().total_memory != nullptr) call("total_memory", table().total_memory, &size);
    return size;
  }

  FrBuffer allocate(int64_t size) {
    FrBuffer buffer = 0;
    call("allocate", table().allocate, size, &buffer);
    return buffer;
  }

  void deallocate(FrBuffer buffer) {
    driver_.call_if_ready([&] { table().deallocate(driver_.handle(), buffer); });
  }

  void copy_to_device(size_t stream, FrBuffer buffer, int64_t offset, uintptr_t source,
                      int64_t size) {
    call("copy_to_device", table().copy_to_device, streams_.at(stream), buffer, offset,
         reinterpret_cast<const void*>(source), size);
  }

  void copy_to_host(size_t stream, FrBuffer buffer, int64_t offset, uintptr_t target,
                    int64_t size) {
    call("copy_to_host", table().copy_to_host, streams_.at(stream), buffer, offset,
         reinterpret_cast<void*>(target), size);
  }

  uintptr_t record_event(size_t stream) {
    FrEvent* event = nullptr;
    call("record_event", streams().record_event, streams_.at(stream), &event);
    return reinterpret_cast<uintptr_t>(event);
  }

  void wait_event(size_t stream, uintptr_t event) {
    call("wait_event", streams().wait_event, streams_.at(stream), event_at(event));
  }

  // Whether the event is complete.
  bool poll_event(uintptr_t event, int64_t timeout_ns) {
    const auto poll = streams().poll_event;
    FrCode code = FR_OK;
    driver_.call("poll_event", [&](FrError* error) {
      code = poll(driver_.handle(), event_at(event), timeout_ns, error);
      return code == FR_PENDING ? FR_OK : code;
    });
    return code == FR_OK;
  }

  void release_event(uintptr_t event) {
    const auto release = streams().release_event;
    driver_.call_if_ready([&] { release(driver_.handle(), event_at(event)); });
  }

 private:
  static FrEvent* event_at(uintptr_t event) { return reinterpret_cast<FrEvent*>(event); }

  const FrPlugin& table() const { return driver_.table(); }

  const FrStreams& streams() const {
    FR_CHECK(driver_.plugin().streams(), kUnsupported, driver_.name(), " has no streams");
    return *driver_.plugin().streams();
  }

  template <class Function, class... Arguments>
  void call(const char* name, Function function, Arguments... arguments) {
    driver_.call(name,
                 [&](FrError* error) { return function(driver_.handle(), arguments..., error); });
  }

  Driver& driver_;
  std::array<FrStream*, 2> streams_{};
};

// For each kernel, or each declaration of the engine's: its dtypes, and whether it takes strided
// inputs, strided outputs and aliasing.
nb::list declarations(Plugin& plugin, const Op& op, bool by_engine) {
  nb::list rows;
  if (by_engine && plugin.engine() == nullptr) return rows;
  const KernelTable& table = by_engine ? plugin.engine()->ops : plugin.kernels();
  for (const Kernel& kernel : table.candidates(op)) {
    rows.append(nb::make_tuple(dtypes_to_python(kernel.dtypes), kernel.has_flag(FR_STRIDED_INPUTS),
                               kernel.has_flag(FR_STRIDED_OUTPUTS), kernel.has_flag(FR_IN_PLACE)));
  }
  return rows;
}

// Launches an op's kernel into the caller's outputs, which `out` cannot do for several. The tensors
// are already promoted and broadcast, and none overlaps another. False if no kernel takes them.
bool launch_into(const Op& op, const std::vector<std::optional<Tensor>>& inputs,
                 const std::vector<Tensor>& targets, const nb::dict& values) {
  const Attrs attrs = attrs_from_python(op, values);
  OpCall call{op, {}, attrs};
  for (const auto& input : inputs) call.inputs.push_back(input ? &*input : nullptr);
  const InferContext inferred(call);
  Device& device = device_of(call);
  Tensors outputs(targets.begin(), targets.end());

  const auto fits = [&](const Kernel& kernel) {
    bool all_fit = true;
    const auto check = [&](uint32_t strided, const Tensor& x) {
      all_fit = all_fit && x.numel() > 0 && accepts_layout(kernel, device, strided, x);
    };
    for_each_tensor(call, outputs, std::bind_front(check, FR_STRIDED_INPUTS),
                    std::bind_front(check, FR_STRIDED_OUTPUTS));
    return all_fit;
  };
  for (const Kernel& kernel : device.plugin().kernels().candidates(op)) {
    if (!kernel.takes(op, attrs, inferred.dtypes()) || !fits(kernel)) continue;
    if (!supports(kernel, device, call, outputs)) continue;
    ProfileSpan span(op.name, device, inferred.dtype, Route::kKernel);
    launch_checked(kernel, device, call, outputs);
    span.finish();
    return true;
  }
  return false;
}

}  // namespace

void bind_raw_device(nb::module_& module) {
  const nb::call_guard<GilRelease> no_gil;
  nb::class_<RawDevice>(module, "RawDevice", nb::is_final())
      .def(nb::init<Device&>())
      .def("total_memory", &RawDevice::total_memory, no_gil)
      .def("allocate", &RawDevice::allocate, no_gil)
      .def("deallocate", &RawDevice::deallocate, no_gil)
      .def("copy_to_device", &RawDevice::copy_to_device, no_gil)
      .def("copy_to_host", &RawDevice::copy_to_host, no_gil)
      .def("record_event", &RawDevice::record_event, no_gil)
      .def("wait_event", &RawDevice::wait_event, no_gil)
      .def("release_event", &RawDevice::release_event, no_gil)
      .def("poll_event", &RawDevice::poll_event, no_gil);
  module.def("declarations", declarations);
  module.def("launch_into", launch_into);
}

}  // namespace ferrule::python

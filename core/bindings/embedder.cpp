// The runtime's Embedder, in terms of the GIL and of functions that the Python package hands over.
#include "runtime/tensor/embedder.h"

#include <chrono>
#include <cstdlib>
#include <thread>

#include "bindings/python.h"
#include "runtime/device/device.h"

namespace ferrule::python {
namespace {

nb::tuple call_to_python(const HostCall& done) {
  const OpCall& call = done.call;
  return nb::make_tuple(lenient_str(call.op.name), arrays_to_python(call.inputs),
                        attrs_to_python(call.op, call.attrs), arrays_to_python(done.outputs));
}

class PythonEmbedder : public Embedder {
 public:
  void* begin_blocking() override { return PyEval_SaveThread(); }

  // Once the interpreter is exiting, taking the GIL ends a daemon thread by unwinding it, and that
  // would abort the process at our destructors. Such a thread sleeps until the end instead.
  void end_blocking(void* token) override {
    struct SleepIfUnwound {
      ~SleepIfUnwound() {
        while (!returned) std::this_thread::sleep_for(std::chrono::hours(1));
      }
      bool returned = false;
    } guard;
    PyEval_RestoreThread(static_cast<PyThreadState*>(token));
    guard.returned = true;
  }

  void check_interrupt() override {
    if (PyErr_CheckSignals() != 0) nb::raise_python_error();
  }

  Device& host() override {
    if (host_ == nullptr) host_ = nb::cast<Device*>(callbacks.attr("host")());
    return *host_;
  }

  void allow_fallback(const Op& op, DTypeSet dtypes, Device& device) override {
    callbacks.attr("allow_fallback")(op.name, dtypes_to_python(dtypes),
                                     nb::cast(device, nb::rv_policy::reference));
  }

  std::optional<Tensors> decompose(const OpCall& call, const Tensors& outputs) override {
    nb::list output_types;
    for (const Tensor& output : outputs) {
      output_types.append(nb::make_tuple(output.shape, output.dtype));
    }
    const nb::object arrays =
        callbacks.attr("decompose")(call.op.name, arrays_to_python(call.inputs),
                                    attrs_to_python(call.op, call.attrs), output_types);
    if (arrays.is_none()) return std::nullopt;
    Tensors results;
    for (const nb::handle array : arrays) results.push_back(nb::cast<const Tensor&>(array));
    return results;
  }

  void trace(const OpCall& call, const Tensors& outputs) override {
    callbacks.attr("trace")(call.op.name, arrays_to_python(call.inputs),
                            attrs_to_python(call.op, call.attrs), arrays_to_python(outputs));
  }

  void compare(Device& device, const Tensors& actual, const HostCall& repeat,
               const std::vector<HostCall>& nodes) override {
    nb::list calls;
    calls.append(call_to_python(repeat));
    for (const HostCall& node : nodes) calls.append(call_to_python(node));
    callbacks.attr("compare")(nb::cast(device, nb::rv_policy::reference), arrays_to_python(actual),
                              calls);
  }

  bool run_host_step(const OpCall& call, const Tensor& out) override {
    return nb::cast<bool>(
        callbacks.attr("run_host_step")(call.op.name, arrays_to_python(call.inputs),
                                        attrs_to_python(call.op, call.attrs), to_python(out)));
  }

  nb::object callbacks;

 private:
  Device* host_ = nullptr;
};

// Never destroyed, since it holds Python objects.
PythonEmbedder& python_embedder() {
  static auto& embedder = *new PythonEmbedder;
  return embedder;
}

}  // namespace

nb::str lenient_str(const std::string& bytes) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(bytes.c_str(), std::ssize(bytes), "replace"));
}

void set_python_error(const Error& error) {
  const nb::object type =
      python_embedder().callbacks.attr("ERRORS")[static_cast<int>(error.kind())];
  PyErr_SetObject(type.ptr(), lenient_str(error.what()).ptr());
}

void bind_embedder(nb::module_& module) {
  set_embedder(python_embedder());
  module.def("connect",
             [](nb::object callbacks) { python_embedder().callbacks = std::move(callbacks); });
  // os.environ takes a microsecond to find that a name is not set.
  module.def("is_in_environment", [](const char* name) { return std::getenv(name) != nullptr; });
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      set_python_error(error);
    }
  });
}

}  // namespace ferrule::python

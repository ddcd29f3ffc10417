// Implements the runtime's Embedder with the CPython API and the callbacks in ferrule/_embedder.py.
#include "runtime/tensor/embedder.h"

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <new>
#include <thread>

#include "bindings/python.h"
#include "runtime/device/device.h"

namespace ferrule::python {
namespace {

nb::tuple call_to_python(const ReferenceCall& reference) {
  const OpCall& call = reference.call;
  return nb::make_tuple(lenient_str(call.op.name), arrays_to_python(call.inputs),
                        attrs_to_python(call.op, call.attrs), arrays_to_python(reference.outputs));
}

std::atomic<unsigned long> main_thread = 0;

class PythonEmbedder : public Embedder {
 public:
  void* release_gil() override { return PyEval_SaveThread(); }

  // Once the interpreter is exiting, taking the GIL ends a daemon thread by unwinding it, and that
  // would abort the process at our destructors. Such a thread sleeps until the end instead.
  void acquire_gil(void* thread_state) override {
    struct SleepIfUnwound {
      ~SleepIfUnwound() {
        while (!returned) std::this_thread::sleep_for(std::chrono::hours(1));
      }
      bool returned = false;
    } guard;
    PyEval_RestoreThread(static_cast<PyThreadState*>(thread_state));
    guard.returned = true;
  }

  bool is_main_thread() const override { return PyThread_get_thread_ident() == main_thread; }

  void check_signals() override {
    if (PyErr_CheckSignals() != 0) nb::raise_python_error();
  }

  bool take_ctrl_c() override { return PyOS_InterruptOccurred() != 0; }

  void handle_ctrl_c() override { callbacks.attr("handle_ctrl_c")(); }

  Device& host() override {
    if (host_ == nullptr) host_ = nb::cast<Device*>(callbacks.attr("host")());
    return *host_;
  }

  void allow_fallback(const Op& op, Device& device, const std::string& cause) override {
    callbacks.attr("allow_fallback")(op.name, nb::cast(device, nb::rv_policy::reference),
                                     lenient_str(cause));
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
    for (const nb::handle array : arrays) results.push_back(nb::cast<Tensor>(array));
    return results;
  }

  void compare(Device& device, const Tensors& actual, const ReferenceCall& reference,
               const std::vector<ReferenceCall>& nodes) override {
    nb::list calls;
    calls.append(call_to_python(reference));
    for (const ReferenceCall& node : nodes) calls.append(call_to_python(node));
    callbacks.attr("compare")(nb::cast(device, nb::rv_policy::reference), arrays_to_python(actual),
                              calls);
  }

  bool run_numpy_kernel(const OpCall& call, const Tensor& out) override {
    return nb::cast<bool>(
        callbacks.attr("run_numpy_kernel")(call.op.name, arrays_to_python(call.inputs),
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

nb::object callback(const char* name) { return python_embedder().callbacks.attr(name); }

nb::str lenient_str(std::string_view bytes) {
  PyObject* text =
      PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "replace");
  if (text == nullptr) nb::raise_python_error();
  return nb::steal<nb::str>(text);
}

void set_python_error(ErrorKind kind, const char* message) noexcept {
  try {
    const nb::object type = python_embedder().callbacks.attr("ERRORS")[static_cast<int>(kind)];
    PyErr_SetObject(type.ptr(), lenient_str(message).ptr());
  } catch (const std::exception&) {
    PyErr_NoMemory();
  }
}

void bind_embedder(nb::module_& module) {
  // The C library allocates a thread's exception state at its first throw, and aborts if it cannot.
  [[maybe_unused]] const volatile int allocates_it_early = std::uncaught_exceptions();
  set_embedder(python_embedder());
  module.def("set_main_thread", [](unsigned long ident) { main_thread = ident; });
  module.def("connect",
             [](nb::object callbacks) { python_embedder().callbacks = std::move(callbacks); });
  // os.environ takes a microsecond to find that a name is not set.
  module.def("is_in_environment", [](const char* name) { return std::getenv(name) != nullptr; });
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      set_python_error(error.kind(), error.what());
    } catch (const std::bad_alloc&) {
      set_python_error(ErrorKind::kOutOfMemory, kNoHostMemory);
    }
  });
}

}  // namespace ferrule::python

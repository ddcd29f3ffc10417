// DLPack capsules, made and consumed. What to share and what to copy is Python's part.
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include <utility>
#include <vector>

#include "bindings/python.h"
#include "runtime/base/platform.h"
#include "runtime/device/device.h"
#include "runtime/dispatch/interop.h"

namespace ferrule::python {
namespace {

namespace dl = nb::dlpack;

constexpr uint64_t kReadOnlyFlag = 1;
constexpr uint64_t kIsCopiedFlag = 2;

// DLPack's DLManagedTensor.
struct Legacy {
  static constexpr const char* kName = "dltensor";
  static constexpr const char* kUsedName = "used_dltensor";

  dl::dltensor tensor;
  void* context = nullptr;
  void (*deleter)(Legacy*) = nullptr;
};

// DLPack's DLManagedTensorVersioned. In another major version, only the fields up to `deleter`
// hold.
struct Versioned {
  static constexpr const char* kName = "dltensor_versioned";
  static constexpr const char* kUsedName = "used_dltensor_versioned";

  uint32_t major_version = 1;
  uint32_t minor_version = 0;
  void* context = nullptr;
  void (*deleter)(Versioned*) = nullptr;
  uint64_t flags = 0;
  dl::dltensor tensor;
};

// ---- Export ------------------------------------------------------------------------------------

// What a capsule points to.
template <class Managed>
struct Export {
  // Any thread may call this, without the GIL. Once the interpreter is exiting it does nothing,
  // since the memory may belong to a Python object.
  static void deleter(Managed* self) {
    if (Py_IsInitialized() != 0) delete static_cast<Export*>(self->context);
  }

  Managed managed;
  Tensor tensor;
};

// A consumer renames the capsule, and calls the deleter itself.
template <class Managed>
void delete_unless_consumed(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, Managed::kName) == 0) return;
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName));
  managed->deleter(managed);
}

// The offset goes into the pointer, since not every consumer reads `byte_offset`.
dl::dltensor describe(Tensor& x, DLPackDevice location) {
  const FrDType dtype = info(x.dtype).abi;
  return {.data = native_pointer(x),
          .device = {location.first, location.second},
          .ndim = static_cast<int32_t>(x.rank()),
          .dtype = {static_cast<uint8_t>(dtype >> 8), static_cast<uint8_t>(dtype), 1},
          .shape = x.shape.data(),
          .strides = x.strides.data()};
}

template <class Managed>
nb::object make_capsule(Managed header, const Tensor& x, DLPackDevice location) {
  auto exported = std::make_unique<Export<Managed>>(header, x);
  // An axis that is never stepped along may have any stride, but consumers refuse negative ones.
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    if (x.shape[axis] == 1 || x.numel() == 0) {
      exported->tensor.strides[axis] = contiguous_strides(x.shape)[axis];
    }
  }
  Managed& managed = exported->managed;
  managed.tensor = describe(exported->tensor, location);
  managed.deleter = Export<Managed>::deleter;
  PyObject* capsule = PyCapsule_New(&managed, Managed::kName, delete_unless_consumed<Managed>);
  if (capsule == nullptr) nb::raise_python_error();
  managed.context = exported.release();
  return nb::steal(capsule);
}

nb::object to_capsule(const Tensor& x, DLPackDevice location, bool versioned, bool copied) {
  if (!versioned) return make_capsule(Legacy{}, x, location);
  Versioned header;
  header.flags = (x.storage->read_only ? kReadOnlyFlag : 0) | (copied ? kIsCopiedFlag : 0);
  return make_capsule(header, x, location);
}

// ---- Import ------------------------------------------------------------------------------------

using Owner = std::shared_ptr<const void>;

// A producer's deleter may run any Python code, which must not happen under a queue's lock. Owners
// that are dropped there wait here, for the interpreter's next pause or the next import.
class DroppedOwners {
 public:
  static DroppedOwners& instance() {
    static auto& owners = *new DroppedOwners;
    return owners;
  }

  // An owner whose dropping only adds `owner` to this list.
  static Owner defer(Owner owner) {
    return {nullptr,
            [owner = std::move(owner)](const void*) mutable { instance().add(std::move(owner)); }};
  }

  void release() {
    std::vector<Owner> owners;  // Declared first, so that they go after the lock does.
    const std::scoped_lock lock(mutex_);
    owners.swap(owners_);
    scheduled_ = false;
  }

 private:
  void add(Owner owner) {
    const auto release_all = [](void*) {
      instance().release();
      return 0;
    };
    const std::scoped_lock lock(mutex_);
    owners_.push_back(std::move(owner));
    if (!scheduled_ && Py_IsInitialized())
      scheduled_ = Py_AddPendingCall(release_all, nullptr) == 0;
  }

  ForkSafeMutex mutex_;
  std::vector<Owner> owners_;
  bool scheduled_ = false;
};

// Takes over the duty to call the deleter. Once the interpreter is exiting, it is not called.
template <class Managed>
std::shared_ptr<Managed> consume(nb::handle capsule) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), Managed::kName));
  PyCapsule_SetName(capsule.ptr(), Managed::kUsedName);
  return {managed, [](Managed* done) {
            if (done->deleter == nullptr || Py_IsInitialized() == 0) return;
            if (const nb::gil_scoped_acquire gil; gil) {
              const nb::error_scope exception_in_flight;
              done->deleter(done);
            }
          }};
}

Tensor layout_of(const dl::dltensor& source) {
  const auto [code, bits, lanes] = source.dtype;
  const std::optional<DType> dtype = dtype_from_abi(FrDType{code} << 8 | bits);
  FR_CHECK(dtype && lanes == 1, kArgument, "Ferrule has no dtype for DLPack's type code ", +code,
           " with ", +bits, " bits and ", lanes, " lanes");
  FR_CHECK(source.ndim >= 0 && source.ndim <= FR_MAX_RANK, kArgument, "an array has 0 to ",
           FR_MAX_RANK, " axes, not ", source.ndim);
  FR_CHECK(source.shape || source.ndim == 0, kArgument, "the capsule has axes but no shape");

  Tensor layout(Dims(source.shape, source.shape + source.ndim), *dtype);
  for (size_t axis = 0; source.strides != nullptr && axis < layout.rank(); ++axis) {
    if (layout.shape[axis] > 1) layout.strides[axis] = source.strides[axis];
  }
  return layout;
}

// CUDA's and ROCm's pinned memory is host memory too.
bool is_host_memory(int64_t type) {
  return type == nb::device::cpu::value || type == nb::device::cuda_host::value ||
         type == nb::device::rocm_host::value;
}

std::pair<Tensor, bool> borrow(const dl::dltensor& source, uint64_t flags, Owner owner,
                               Device& device, DLPackDevice location) {
  const auto [type, id] = source.device;
  const DLPackDevice found = is_host_memory(type) ? kDLPackHost : DLPackDevice{type, id};
  FR_CHECK(found == location, kArgument, "the capsule's memory is on DLPack device (", type, ", ",
           id, "), not on ", device.name());
  const Tensor layout = layout_of(source);
  FR_CHECK(source.data || layout.numel() == 0, kArgument, "the capsule has elements but no data");

  if (device.scheduler() != nullptr) owner = DroppedOwners::defer(std::move(owner));
  const uintptr_t address = reinterpret_cast<uintptr_t>(source.data) + source.byte_offset;
  Tensor x =
      borrow_memory(layout, device, {address, (flags & kReadOnlyFlag) != 0, std::move(owner)});
  const bool realigned = x.numel() > 0 && x.storage->origin != Storage::Origin::kExternal;
  return {std::move(x), realigned || (flags & kIsCopiedFlag) != 0};
}

// The array in a capsule, and whether it is a copy. `location` is DLPack's name for `device`.
std::pair<Tensor, bool> from_capsule(nb::handle capsule, Device& device, DLPackDevice location) {
  DroppedOwners::instance().release();
  if (PyCapsule_IsValid(capsule.ptr(), Legacy::kName) != 0) {
    const auto managed = consume<Legacy>(capsule);
    return borrow(managed->tensor, 0, managed, device, location);
  }
  FR_CHECK(PyCapsule_IsValid(capsule.ptr(), Versioned::kName), kArgument,
           "expected a DLPack capsule that is not yet used, not ", nb::repr(capsule).c_str());
  const auto managed = consume<Versioned>(capsule);
  FR_CHECK(managed->major_version == 1, kArgument, "the capsule is of DLPack ",
           managed->major_version, '.', managed->minor_version, ", and Ferrule reads 1.x");
  return borrow(managed->tensor, managed->flags, managed, device, location);
}

}  // namespace

void bind_dlpack(nb::module_& module) {
  module.def("dlpack_device", &Plugin::dlpack_device);
  module.def("has_interop", [](const Plugin& plugin) { return plugin.interop() != nullptr; });
  module.def("is_host_addressable",
             [](const Plugin& plugin) { return plugin.has_flag(FR_HOST_ADDRESSABLE); });
  module.def("is_host_memory", is_host_memory);
  module.def("host_view", [](const Tensor& x) {
    x.storage->exported = true;
    return host_view(x);
  });
  module.def("native_stream", native_stream);
  module.def("wait_until_written", wait_until_written);
  module.def("order_before_consumer", order_before_consumer, nb::arg(), nb::arg().none());
  module.def("to_capsule", to_capsule);
  module.def("from_capsule", from_capsule, nb::arg().none(), nb::arg(), nb::arg());
}

}  // namespace ferrule::python

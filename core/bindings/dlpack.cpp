// Exports and imports DLPack capsules. Python decides what to share and what to copy.
#include <dlpack/dlpack.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include <list>
#include <utility>

#include "bindings/python.h"
#include "runtime/base/platform.h"
#include "runtime/device/device.h"
#include "runtime/dispatch/interop.h"

namespace ferrule::python {
namespace {

static_assert(DLPACK_MAJOR_VERSION == 1, "another major version has other structs");

// Our capsules use nothing that a later minor version added.
constexpr DLPackVersion kExportedVersion{1, 0};

// A capsule's name says which struct it holds, and whether a consumer has taken that.
template <class Managed>
struct CapsuleNames;

template <>
struct CapsuleNames<DLManagedTensor> {
  static constexpr const char* kUnused = "dltensor";
  static constexpr const char* kUsed = "used_dltensor";
};

template <>
struct CapsuleNames<DLManagedTensorVersioned> {
  static constexpr const char* kUnused = "dltensor_versioned";
  static constexpr const char* kUsed = "used_dltensor_versioned";
};

// Null unless the object is a capsule that holds a `Managed`, which no consumer has taken.
template <class Managed>
Managed* unused_contents(PyObject* capsule) {
  const char* name = CapsuleNames<Managed>::kUnused;
  if (PyCapsule_IsValid(capsule, name) == 0) return nullptr;
  return static_cast<Managed*>(PyCapsule_GetPointer(capsule, name));
}

// ---- Export ------------------------------------------------------------------------------------

// What a capsule points to.
template <class Managed>
struct Export {
  // Any thread may call this, without the GIL. Once the interpreter is exiting it does nothing,
  // since the memory may belong to a Python object.
  static void deleter(Managed* self) {
    if (Py_IsInitialized() != 0) delete static_cast<Export*>(self->manager_ctx);
  }

  Managed managed;
  Tensor tensor;
};

// A consumer renames the capsule, and calls the deleter itself.
template <class Managed>
void delete_unless_consumed(PyObject* capsule) {
  if (Managed* managed = unused_contents<Managed>(capsule)) managed->deleter(managed);
}

// The offset goes into the pointer, since not every consumer reads `byte_offset`.
DLTensor to_dltensor(Tensor& x, DLPackDevice location) {
  const FrDType dtype = info(x.dtype).abi;
  return {.data = native_pointer(x),
          .device = {static_cast<DLDeviceType>(location.first), location.second},
          .ndim = static_cast<int32_t>(x.rank()),
          .dtype = {static_cast<uint8_t>(dtype >> 8), static_cast<uint8_t>(dtype), 1},
          .shape = x.shape.data(),
          .strides = x.strides.data(),
          .byte_offset = 0};
}

template <class Managed>
nb::object make_capsule(Managed header, const Tensor& x, DLPackDevice location) {
  auto exported = std::make_unique<Export<Managed>>(header, x);
  // Any stride suits an axis of length 1 or an empty array, but consumers refuse negative ones.
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    if (x.shape[axis] == 1 || x.numel() == 0) {
      exported->tensor.strides[axis] = contiguous_strides(x.shape)[axis];
    }
  }
  Managed& managed = exported->managed;
  managed.dl_tensor = to_dltensor(exported->tensor, location);
  managed.deleter = Export<Managed>::deleter;
  PyObject* capsule =
      PyCapsule_New(&managed, CapsuleNames<Managed>::kUnused, delete_unless_consumed<Managed>);
  if (capsule == nullptr) nb::raise_python_error();
  managed.manager_ctx = exported.release();
  return nb::steal(capsule);
}

nb::object to_capsule(const Tensor& x, DLPackDevice location, bool versioned, bool copied) {
  // NOLINTBEGIN(bugprone-invalid-enum-default-initialization): make_capsule sets the device type.
  if (!versioned) return make_capsule(DLManagedTensor{}, x, location);
  DLManagedTensorVersioned header{};
  // NOLINTEND(bugprone-invalid-enum-default-initialization)
  header.version = kExportedVersion;
  header.flags = (x.storage->read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0) |
                 (copied ? DLPACK_FLAG_BITMASK_IS_COPIED : 0);
  return make_capsule(header, x, location);
}

// ---- Import ------------------------------------------------------------------------------------

using Owner = std::shared_ptr<const void>;

// A producer's deleter may run any Python code, which must not happen under a scheduler's lock.
// Owners that are dropped there wait here, until Python's next pending call or the next import.
class DeferredOwners {
 public:
  static DeferredOwners& instance() {
    static auto& owners = *new DeferredOwners;
    return owners;
  }

  // An owner whose dropping only moves `owner` to this list. A deleter must not throw, so the
  // list's node is allocated here.
  static Owner defer(Owner owner) {
    std::list<Owner> node{std::move(owner)};
    return {nullptr, [node = std::move(node)](const void*) mutable { instance().add(node); }};
  }

  void release() {
    std::list<Owner> owners;  // Declared first, so that they go after the lock does.
    const std::scoped_lock lock(mutex_);
    owners.swap(owners_);
    scheduled_ = false;
  }

 private:
  void add(std::list<Owner>& node) {
    const auto release_all = [](void*) {
      instance().release();
      return 0;
    };
    const std::scoped_lock lock(mutex_);
    owners_.splice(owners_.end(), node);
    if (!scheduled_ && Py_IsInitialized())
      scheduled_ = Py_AddPendingCall(release_all, nullptr) == 0;
  }

  ForkSafeMutex mutex_;
  std::list<Owner> owners_;
  bool scheduled_ = false;
};

// Takes ownership of the capsule's `Managed`, if it has one. The deleter is not called once the
// interpreter is exiting.
template <class Managed>
std::shared_ptr<Managed> consume(nb::handle capsule) {
  Managed* managed = unused_contents<Managed>(capsule.ptr());
  if (managed == nullptr) return nullptr;
  PyCapsule_SetName(capsule.ptr(), CapsuleNames<Managed>::kUsed);
  return {managed, [](Managed* done) {
            if (done->deleter == nullptr || Py_IsInitialized() == 0) return;
            if (const nb::gil_scoped_acquire gil; gil) {
              const nb::error_scope exception_in_flight;
              done->deleter(done);
            }
          }};
}

Tensor layout_of(const DLTensor& source) {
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
  return type == kDLCPU || type == kDLCUDAHost || type == kDLROCMHost;
}

std::pair<Tensor, bool> import_tensor(const DLTensor& source, uint64_t flags, Owner owner,
                                      Device& device, DLPackDevice location) {
  const int32_t type = source.device.device_type;
  const int32_t id = source.device.device_id;
  const DLPackDevice found = is_host_memory(type) ? kDLPackHost : DLPackDevice{type, id};
  FR_CHECK(found == location, kArgument, "the capsule's memory is on DLPack device (", type, ", ",
           id, "), not on ", device.name());
  const Tensor layout = layout_of(source);
  FR_CHECK(source.data || layout.numel() == 0, kArgument, "the capsule has elements but no data");

  if (device.scheduler() != nullptr) owner = DeferredOwners::defer(std::move(owner));
  const uintptr_t address = reinterpret_cast<uintptr_t>(source.data) + source.byte_offset;
  Tensor x = borrow_memory(
      layout, device, {address, (flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0, std::move(owner)});
  const bool realigned = x.numel() > 0 && x.storage->origin != Storage::Origin::kExternal;
  return {std::move(x), realigned || (flags & DLPACK_FLAG_BITMASK_IS_COPIED) != 0};
}

// The array in a capsule, and whether it is a copy. `location` is DLPack's name for `device`.
std::pair<Tensor, bool> from_capsule(nb::handle capsule, Device& device, DLPackDevice location) {
  DeferredOwners::instance().release();
  if (const auto managed = consume<DLManagedTensor>(capsule)) {
    return import_tensor(managed->dl_tensor, 0, managed, device, location);
  }
  const auto managed = consume<DLManagedTensorVersioned>(capsule);
  FR_CHECK(managed, kArgument, "expected a DLPack capsule that is not yet used, not ",
           nb::repr(capsule).c_str());
  // In another major version, only the fields up to `deleter` are valid.
  const DLPackVersion version = managed->version;
  FR_CHECK(version.major == DLPACK_MAJOR_VERSION, kArgument, "the capsule is of DLPack ",
           version.major, '.', version.minor, ", and Ferrule reads 1.x");
  return import_tensor(managed->dl_tensor, managed->flags, managed, device, location);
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

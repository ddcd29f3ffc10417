// Plugins, devices and profiles. Python finds the plugins by name.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>

#include <set>

#include "bindings/python.h"
#include "runtime/device/device.h"
#include "runtime/dispatch/checking.h"
#include "runtime/launch/load_plugin.h"
#include "runtime/launch/profiler.h"

namespace ferrule::python {
namespace {

constexpr auto kImmortal = nb::rv_policy::reference;

nb::str description(const Plugin& plugin) {
  const char* line = plugin.table().description;
  return lenient_str(line != nullptr ? line : "no description");
}

std::string abi(const Plugin& plugin) {
  return str_cat(plugin.table().abi_major, '.', plugin.table().abi_minor);
}

nb::object engine_name(const Plugin& plugin) {
  return plugin.engine() != nullptr ? nb::object(lenient_str(plugin.engine()->table.name))
                                    : nb::none();
}

nb::dict custom_ops(const Plugin& plugin) {
  nb::dict ops;
  for (const CustomOp& custom : plugin.custom_ops())
    ops[custom.op.name] = nb::cast(custom.op, kImmortal);
  return ops;
}

void bind_plugin(nb::module_& module) {
  const auto kernel_dtypes = [](Plugin& plugin, const Op& op) {
    return dtypes_to_python(plugin.kernels().declared(op));
  };
  module.attr("ABI") = str_cat(FR_ABI_MAJOR, '.', FR_ABI_MINOR);
  nb::class_<Plugin>(module, "Plugin", nb::is_final(), nb::never_destruct())
      .def_static("load", load_plugin, kImmortal, nb::call_guard<GilRelease>())
      .def_prop_ro("description", description)
      .def_prop_ro("abi", abi)
      .def_prop_ro("is_fork_safe",
                   [](const Plugin& plugin) { return plugin.has_flag(FR_FORK_SAFE); })
      .def_prop_ro("is_host", [](const Plugin& plugin) { return plugin.has_flag(FR_HOST); })
      .def_prop_ro("engine_name", engine_name)
      .def_prop_ro("has_select",
                   [](const Plugin& self) {
                     return self.engine() != nullptr && self.engine()->table.select != nullptr;
                   })
      .def_prop_ro("takes_half_weights",
                   [](const Plugin& self) {
                     const Engine* engine = self.engine();
                     return engine != nullptr &&
                            (engine->table.flags & FR_ENGINE_HALF_WEIGHTS) != 0;
                   })
      .def_prop_ro("generation", [](Plugin& plugin) { return plugin.kernels().generation(); })
      .def_prop_ro("has_streams", [](const Plugin& plugin) { return plugin.streams() != nullptr; })
      .def_prop_ro("has_capture", [](const Plugin& plugin) { return plugin.capture() != nullptr; })
      .def_prop_ro("custom_ops", custom_ops)
      .def("count_devices", &Plugin::count_devices, nb::call_guard<GilRelease>())
      .def("set_option", &Plugin::set_option)
      .def("device", &Device::get, kImmortal)

      .def("kernel_dtypes", kernel_dtypes)
      .def("set_kernel_disabled", [](Plugin& plugin, const Op& op, bool disabled) {
        return plugin.kernels().set_disabled(op, disabled);
      });
}

void bind_device(nb::module_& module) {
  const auto memory = [](Device& device) {
    device.check_open();
    const Allocator::Usage usage = device.allocator().usage();
    return nb::make_tuple(usage.live, usage.cached, usage.peak);
  };
  const auto repr = [](const Device& device) {
    return nb::str("<Device {}: {}>").format(device.name(), description(device.plugin()));
  };
  const auto refuse_construction = [](nb::handle, const nb::args&, const nb::kwargs&) {
    fail(ErrorKind::kDType,
         "Device cannot be called; pass a name, as in device='custom:npu', or take a device from "
         "x.device or ferrule.devices()");
  };
  nb::class_<Device>(module, "Device", nb::is_final(), nb::never_destruct(),
                     "Where an array's memory is, and where its ops run.")
      .def("__init__", refuse_construction)
      .def("__str__", &Device::name)
      .def("__repr__", repr)
      .def_prop_ro("_plugin", &Device::plugin, kImmortal)
      .def_prop_ro("_is_host", &Device::is_host)
      .def_prop_ro("_default_float", [](Device& device) { return device.plugin().default_float(); })
      .def_prop_ro("_is_open", &Device::is_open)
      .def("_open", &Device::open, nb::call_guard<GilRelease>())
      .def("_synchronize", &Device::synchronize)
      .def("_memory", memory)
      .def("_empty_cache", &Device::empty_cache);
  module.def("close_devices", &Device::close_all);
}

// Calls `work`, which profiles list as one fallback.
nb::object profile_as_fallback(const std::string& op, Device& device, DType dtype,
                               nb::handle work) {
  static auto& names = *new std::set<std::string>;  // Records point to them. The GIL guards it.
  ProfileSpan span(names.insert(op).first->c_str(), device, dtype, Route::kFallback);
  nb::object result = work();
  span.finish();
  return result;
}

void bind_profile(nb::module_& module) {
  const auto records = [](const Profile& profile) {
    nb::list rows;
    for (const ProfileRecord& record : profile.records()) {
      nb::list copies;
      for (const CopyRecord& copy : record.copies)
        copies.append(nb::make_tuple(copy.name, copy.start_ns, copy.duration_ns, copy.bytes));
      rows.append(nb::make_tuple(lenient_str(record.op), record.device->name(), record.dtype,
                                 route_name(record.route), record.start_ns, record.duration_ns,
                                 copies));
    }
    return rows;
  };
  nb::class_<Profile>(module, "Profile", nb::is_final())
      .def(nb::init<>())
      .def("stop", &Profile::stop)
      .def("records", records);
  module.def("profile_as_fallback", profile_as_fallback);
  module.def("set_checking", [](bool checking) { is_checking = checking; });
}

}  // namespace

const char* route_name(Route route) {
  constexpr std::array kNames{"kernel", "decomposition", "fallback", "transfer", "engine"};
  return kNames[static_cast<size_t>(route)];
}

void bind_devices(nb::module_& module) {
  bind_plugin(module);
  bind_device(module);
  bind_raw_device(module);
  bind_profile(module);
}

}  // namespace ferrule::python

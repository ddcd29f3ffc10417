#include "runtime/plugin/plugin.h"

#include <ios>
#include <map>

#include "runtime/base/abi.h"
#include "runtime/base/error.h"
#include "runtime/base/platform.h"

namespace ferrule {
namespace {

#define REQUIRE_FUNCTION(table, table_name, function) \
  FR_CHECK((table).function, kDevice, "it lacks the required function " table_name "." #function)

FrPlugin compatible_table(const FrPlugin* from_plugin) {
  FR_CHECK(from_plugin, kDevice, "ferrule_plugin_init gave no table");
  const FrPlugin table = read_struct(from_plugin, FR_PLUGIN_SIZE);
  FR_CHECK(table.struct_size != 0, kDevice, "it leaves FrPlugin.struct_size at 0");
  FR_CHECK(table.abi_major == FR_ABI_MAJOR && table.oldest_abi_minor <= FR_ABI_MINOR, kDevice,
           "it needs ABI ", table.abi_major, '.', table.oldest_abi_minor,
           ", but this Ferrule has ABI ", FR_ABI_MAJOR, '.', FR_ABI_MINOR);
  return table;
}

FrPlugin checked_table(const FrPlugin& table) {
  REQUIRE_FUNCTION(table, "FrPlugin", count_devices);
  REQUIRE_FUNCTION(table, "FrPlugin", open_device);
  REQUIRE_FUNCTION(table, "FrPlugin", allocate);
  REQUIRE_FUNCTION(table, "FrPlugin", deallocate);
  REQUIRE_FUNCTION(table, "FrPlugin", copy_to_device);
  REQUIRE_FUNCTION(table, "FrPlugin", copy_to_host);
  return table;
}

DType checked_default_float(const FrPlugin& table) {
  const FrDType abi = table.default_float == 0 ? FR_FLOAT32 : table.default_float;
  const std::optional<DType> dtype = dtype_from_abi(abi);
  FR_CHECK(dtype && kind_of(*dtype) == Kind::kReal, kDevice, "its default_float, 0x", std::hex, abi,
           ", is not a real float dtype");
  return *dtype;
}

const void* find_extension(const FrPlugin& table, const char* name, uint32_t version) {
  return table.get_extension != nullptr ? table.get_extension(name, version) : nullptr;
}

std::optional<FrStreams> checked_streams(const FrPlugin& table) {
  const void* from_plugin = find_extension(table, FR_STREAMS_EXTENSION, FR_STREAMS_VERSION);
  if (from_plugin == nullptr) return std::nullopt;
  const FrStreams streams =
      read_struct(static_cast<const FrStreams*>(from_plugin), FR_STREAMS_SIZE);
  REQUIRE_FUNCTION(streams, "FrStreams", create_stream);
  REQUIRE_FUNCTION(streams, "FrStreams", destroy_stream);
  REQUIRE_FUNCTION(streams, "FrStreams", record_event);
  REQUIRE_FUNCTION(streams, "FrStreams", wait_event);
  REQUIRE_FUNCTION(streams, "FrStreams", poll_event);
  REQUIRE_FUNCTION(streams, "FrStreams", release_event);
  return streams;
}

std::optional<FrInterop> checked_interop(const FrPlugin& table, bool has_streams) {
  const void* from_plugin = find_extension(table, FR_INTEROP_EXTENSION, FR_INTEROP_VERSION);
  if (from_plugin == nullptr) return std::nullopt;
  const FrInterop interop =
      read_struct(static_cast<const FrInterop*>(from_plugin), FR_INTEROP_SIZE);
  REQUIRE_FUNCTION(interop, "FrInterop", dlpack_device);
  REQUIRE_FUNCTION(interop, "FrInterop", native_pointer);
  REQUIRE_FUNCTION(interop, "FrInterop", wrap_pointer);
  if (has_streams) {
    REQUIRE_FUNCTION(interop, "FrInterop", native_stream);
    REQUIRE_FUNCTION(interop, "FrInterop", make_native_wait);
  }
  return interop;
}

std::optional<FrCapture> checked_capture(const FrPlugin& table, bool has_streams) {
  const void* from_plugin = find_extension(table, FR_CAPTURE_EXTENSION, FR_CAPTURE_VERSION);
  if (from_plugin == nullptr) return std::nullopt;
  FR_CHECK(has_streams, kDevice, "it offers capture, which needs streams");
  const FrCapture capture =
      read_struct(static_cast<const FrCapture*>(from_plugin), FR_CAPTURE_SIZE);
  REQUIRE_FUNCTION(capture, "FrCapture", begin);
  REQUIRE_FUNCTION(capture, "FrCapture", end);
  REQUIRE_FUNCTION(capture, "FrCapture", replay);
  REQUIRE_FUNCTION(capture, "FrCapture", destroy);
  return capture;
}

CustomOps checked_custom_ops(const FrPlugin& table, InferFn infer) {
  const void* from_plugin = find_extension(table, FR_CUSTOM_OPS_EXTENSION, FR_CUSTOM_OPS_VERSION);
  return read_custom_ops(static_cast<const FrCustomOps*>(from_plugin),
                         table.abi_minor > FR_ABI_MINOR, infer);
}

std::unique_ptr<Engine> checked_engine(const FrPlugin& table, const CustomOps& custom) {
  const void* from_plugin = find_extension(table, FR_ENGINE_EXTENSION, FR_ENGINE_VERSION);
  if (from_plugin == nullptr) return nullptr;
  const FrEngine engine = read_struct(static_cast<const FrEngine*>(from_plugin), FR_ENGINE_SIZE);
  FR_CHECK(engine.name, kDevice, "its engine has no name");
  REQUIRE_FUNCTION(engine, "FrEngine", register_ops);
  REQUIRE_FUNCTION(engine, "FrEngine", compile);
  REQUIRE_FUNCTION(engine, "FrEngine", run);
  REQUIRE_FUNCTION(engine, "FrEngine", destroy);
  return std::make_unique<Engine>(engine, table, custom);
}

}  // namespace

Plugin& Plugin::load(const std::filesystem::path& library, const std::string& device_type,
                     const FrRuntime& runtime, InferFn infer_custom_op) {
  struct Started {
    std::string device_type;
    Plugin* plugin;  // Null if it failed.
  };
  static auto& by_entry = *new std::map<void*, Started>;
  void* entry = load_symbol(std::filesystem::absolute(library), "ferrule_plugin_init");
  const auto [position, is_new] = by_entry.try_emplace(entry, Started{device_type, nullptr});
  Started& started = position->second;
  if (started.plugin != nullptr && started.device_type == device_type) return *started.plugin;
  FR_CHECK(is_new, kDevice, path_text(library), " was already started, for ", started.device_type);

  const FrPlugin* table = nullptr;
  PluginError error;
  const auto init = reinterpret_cast<decltype(&ferrule_plugin_init)>(entry);
  const FrCode code = init(&runtime, &table, &error);
  FR_CHECK(code == FR_OK, kDevice, error.message_for(code));
  const FrPlugin own = compatible_table(table);
  try {
    started.plugin = new Plugin(checked_table(own), infer_custom_op);
  } catch (const Error& refusal) {
    // A newer ABI may allow what this one rejects, so name both versions.
    FR_CHECK(own.abi_minor <= FR_ABI_MINOR, kDevice, refusal.what(), " (it was built for ABI ",
             own.abi_major, '.', own.abi_minor, ", and this Ferrule has ABI ", FR_ABI_MAJOR, '.',
             FR_ABI_MINOR, ')');
    throw;
  }
  return *started.plugin;
}

Plugin::Plugin(const FrPlugin& table, InferFn infer_custom_op)
    : table_(table),
      default_float_(checked_default_float(table)),
      streams_(checked_streams(table)),
      interop_(checked_interop(table, streams_.has_value())),
      capture_(checked_capture(table, streams_.has_value())),
      custom_ops_(checked_custom_ops(table, infer_custom_op)),
      kernels_(table, custom_ops_, table.register_kernels, KernelTable::Contents::kKernels),
      engine_(checked_engine(table, custom_ops_)) {
  FR_CHECK(!has_flag(FR_HOST) || (has_flag(FR_HOST_ADDRESSABLE) && !streams_), kDevice,
           "it declares FR_HOST, so it must be host-addressable and have no streams");
}

int32_t Plugin::count_devices() {
  if (device_count_) return *device_count_;
  int32_t count = 0;
  PluginError error;
  const FrCode code = table_.count_devices(&count, &error);
  FR_CHECK(code == FR_OK, kDevice, error.message_for(code));
  FR_CHECK(count >= 0, kDevice, "it counts ", count, " devices");
  device_count_ = count;
  return count;
}

DLPackDevice Plugin::dlpack_device(int32_t index) const {
  DLPackDevice device =
      has_flag(FR_HOST_ADDRESSABLE) ? kDLPackHost : DLPackDevice{FR_DLPACK_EXT_DEV, index};
  if (interop_) interop_->dlpack_device(index, &device.first, &device.second);
  return device;
}

void Plugin::set_option(const std::string& name, const std::string& value) const {
  FR_CHECK(table_.set_option, kArgument, "cannot set ", name, ": the plugin has no options");
  FR_CHECK((name + value).find('\0') == std::string::npos, kArgument,
           "an option cannot hold a NUL character");
  PluginError error;
  const FrCode code = table_.set_option(name.c_str(), value.c_str(), &error);
  if (code != FR_OK)
    fail(error_kind_of(code), "cannot set ", name, '=', value, ": ", error.message_for(code));
}

}  // namespace ferrule

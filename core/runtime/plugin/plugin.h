// A loaded plugin: its validated function tables, and its kernels.
#pragma once

#include <ferrule/capture.h>
#include <ferrule/interop.h>
#include <ferrule/streams.h>

#include <algorithm>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "runtime/plugin/engine.h"
#include "runtime/plugin/kernel_table.h"

namespace ferrule {

// DLPack's device type and device id.
using DLPackDevice = std::pair<int32_t, int32_t>;

inline constexpr DLPackDevice kDLPackHost{FR_DLPACK_CPU, 0};

class Plugin {
 public:
  // Loads and initializes the library, or throws what is wrong with it. A plugin is never unloaded.
  // Calls must not overlap. Repeating one, as after Ctrl-C, gives the same plugin.
  static Plugin& load(const std::filesystem::path& library, const std::string& device_type,
                      const FrRuntime& runtime, InferFn infer_custom_op);

  const FrPlugin& table() const { return table_; }
  const FrStreams* streams() const { return streams_ ? &*streams_ : nullptr; }
  const FrInterop* interop() const { return interop_ ? &*interop_ : nullptr; }
  const FrCapture* capture() const { return capture_ ? &*capture_ : nullptr; }
  const Engine* engine() const { return engine_.get(); }
  const CustomOps& custom_ops() const { return custom_ops_; }
  KernelTable& kernels() { return kernels_; }
  bool has_flag(uint32_t flag) const { return (table_.flags & flag) != 0; }
  DType default_float() const { return default_float_; }
  int64_t alignment() const { return std::max<int64_t>(table_.alignment, 1); }

  int32_t count_devices();  // Asks the plugin once. Calls must not overlap.
  DLPackDevice dlpack_device(int32_t index) const;
  void set_option(const std::string& name, const std::string& value) const;

 private:
  Plugin(const FrPlugin& table, InferFn infer_custom_op);

  FrPlugin table_;
  DType default_float_;
  std::optional<FrStreams> streams_;
  std::optional<FrInterop> interop_;
  std::optional<FrCapture> capture_;
  CustomOps custom_ops_;
  KernelTable kernels_;
  std::unique_ptr<Engine> engine_;
  std::optional<int32_t> device_count_;
};

}  // namespace ferrule

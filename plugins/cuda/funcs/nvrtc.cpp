#include "funcs/nvrtc.h"

#include <algorithm>

#include "funcs/disk_cache.h"
#include "funcs/options.h"

namespace ferrule::cuda {
namespace {

const Nvrtc& nvrtc() { return loaded<Nvrtc>(); }

void check(nvrtcResult result) {
  if (result == NVRTC_SUCCESS) return;
  throw Error(FR_FAILED, std::string("NVRTC failed: ") + nvrtc().error_string(result));
}

struct Target {
  int architecture;
  bool is_exact;  // Otherwise the GPU is newer than NVRTC, and the driver translates PTX for it.
};

Target target_for(const FrDevice& device) {
  int count = 0;
  check(nvrtc().architecture_count(&count));
  std::vector<int> known(count);
  check(nvrtc().architectures(known.data()));
  int best = 0;
  for (const int architecture : known) {
    if (architecture <= device.architecture) best = std::max(best, architecture);
  }
  return {best, best == device.architecture};
}

// Without --fmad=false, a fused kernel would round differently from the separate ops.
std::vector<std::string> flags_for(Target target) {
  const std::string kind = target.is_exact ? "sm_" : "compute_";
  return {"--gpu-architecture=" + kind + std::to_string(target.architecture), "--std=c++17",
          "--device-as-default-execution-space", "--fmad=false"};
}

class NvrtcProgram {
 public:
  explicit NvrtcProgram(const std::string& source) {
    std::vector<const char*> names;
    std::vector<const char*> texts;
    for (const Header& header : device_headers()) {
      names.push_back(header.name);
      texts.push_back(header.text);
    }
    check(nvrtc().create(&handle_, source.c_str(), "kernel.cu", static_cast<int>(names.size()),
                         texts.data(), names.data()));
  }
  NvrtcProgram(const NvrtcProgram&) = delete;
  NvrtcProgram& operator=(const NvrtcProgram&) = delete;
  ~NvrtcProgram() { nvrtc().destroy(&handle_); }

  std::string compile(Target target) {
    const std::vector<std::string> flags = flags_for(target);
    std::vector<const char*> pointers(flags.size());
    std::ranges::transform(flags, pointers.begin(), [](auto& flag) { return flag.c_str(); });
    const nvrtcResult result =
        nvrtc().compile(handle_, static_cast<int>(flags.size()), pointers.data());
    if (result != NVRTC_SUCCESS) {
      throw Error(FR_FAILED,
                  nvrtc().error_string(result) + (": " + output(nvrtc().log_size, nvrtc().log)));
    }
    return target.is_exact ? output(nvrtc().cubin_size, nvrtc().cubin)
                           : output(nvrtc().ptx_size, nvrtc().ptx);
  }

 private:
  std::string output(decltype(Nvrtc::log_size) get_size, decltype(Nvrtc::log) get) const {
    size_t size = 0;
    check(get_size(handle_, &size));
    std::string bytes(size, '\0');
    check(get(handle_, bytes.data()));
    return bytes;
  }

  nvrtcProgram handle_ = nullptr;
};

// All that the compiled code depends on.
std::string cache_key(const std::string& source, Target target) {
  static const auto& environment = *new std::string([] {
    int major = 0;
    int minor = 0;
    check(nvrtc().version(&major, &minor));
    std::string text = "NVRTC " + std::to_string(major) + '.' + std::to_string(minor);
    for (const Header& header : device_headers()) text += ' ' + digest(header.text);
    return text;
  }());
  std::string key = environment;
  for (const std::string& flag : flags_for(target)) key += ' ' + flag;
  return key + '\n' + source;
}

}  // namespace

ModulePtr build_module(FrDevice& device, const std::string& source, const std::string& name) {
  const Target target = target_for(device);
  const CacheEntry entry(options().cache_folder, cache_key(source, target));
  ModulePtr module;
  if (const std::optional<std::string> cached = entry.read()) {
    // An image that the driver rejects is compiled again.
    ignore_errors([&] { module = std::make_shared<Module>(*cached, name); });
  }
  if (!module) {
    const std::string image = NvrtcProgram(source).compile(target);
    module = std::make_shared<Module>(image, name);
    entry.write(image);
  }
  return module;
}

}  // namespace ferrule::cuda

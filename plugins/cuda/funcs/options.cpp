#include "funcs/options.h"

#include "funcs/cublas.h"
#include "funcs/cusolver.h"
#include "funcs/nvrtc.h"
#ifdef FERRULE_WITH_CUDNN
#include "funcs/cudnn.h"
#endif

#include <charconv>
#include <sstream>

namespace ferrule::cuda {
namespace {

bool as_flag(const std::string& value) {
  if (value != "true" && value != "false") throw Error(FR_INVALID_ARGUMENT, "give True or False");
  return value == "true";
}

size_t megabytes_as_bytes(const std::string& value) {
  uint32_t megabytes = 0;
  const char* end = value.data() + value.size();
  const auto [parsed, failure] = std::from_chars(value.data(), end, megabytes);
  if (failure != std::errc() || parsed != end) {
    throw Error(FR_INVALID_ARGUMENT, "give a whole number of MiB, from 0 to 4294967295");
  }
  return size_t{megabytes} << 20;
}

// Opens a library now, and fails with the reason if it cannot be used.
void require(const std::string& library) {
  if (library == "nvrtc") {
    required<Nvrtc>();
  } else if (library == "cublas") {
    required<Cublas>();
  } else if (library == "cusolver") {
    required<Cusolver>();
  } else if (library == "cudnn") {
#ifdef FERRULE_WITH_CUDNN
    required<Cudnn>();
#else
    throw Error(FR_UNSUPPORTED, "ferrule-cuda was built with FERRULE_WITH_CUDNN=OFF");
#endif
  } else {
    throw Error(FR_INVALID_ARGUMENT, "give nvrtc, cublas, cusolver, cudnn or graph");
  }
}

}  // namespace

Options& options() {
  static auto& instance = *new Options;
  return instance;
}

void set_option(const std::string& name, const std::string& value) {
  Options& all = options();
  if (name == "tf32") {
    all.tf32 = as_flag(value);
  } else if (name == "graphs") {
    all.graphs = as_flag(value);
  } else if (name == "cache_mb") {
    all.cache_limit = megabytes_as_bytes(value);
  } else if (name == "require" && value == "graph") {
    if (!all.has_launched_graph) throw Error(FR_UNSUPPORTED, "no CUDA graph has been launched");
  } else if (name == "require") {
    require(value);
  } else if (name == "cache_folder" && !all.started) {
    all.cache_folder = value;
  } else if (name == "library_folders" && !all.started) {
    std::istringstream lines(value);
    for (std::string line; std::getline(lines, line);) all.library_folders.emplace_back(line);
  } else {
    throw Error(FR_INVALID_ARGUMENT, "the options are tf32, graphs, cache_mb and require");
  }
}

}  // namespace ferrule::cuda

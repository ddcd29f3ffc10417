// What ferrule.configure("cuda", ...) and the Python hook can set.
#pragma once

#include <atomic>
#include <filesystem>
#include <string>
#include <vector>

namespace ferrule::cuda {

struct Options {
  std::atomic<bool> tf32 = false;
  std::atomic<bool> graphs = true;
  std::atomic<size_t> cache_limit = size_t{256} << 20;  // Of each ResourceCache, in bytes.

  // These are fixed once the devices have been counted.
  std::vector<std::filesystem::path> library_folders;
  std::filesystem::path cache_folder;  // Empty if kernels are not kept on disk.
  std::atomic<bool> started = false;

  std::atomic<bool> has_launched_graph = false;  // For require="graph".
};

Options& options();

void set_option(const std::string& name, const std::string& value);

}  // namespace ferrule::cuda

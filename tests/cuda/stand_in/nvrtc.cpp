// NVRTC: the host's compiler builds the same source, with a check before each access to memory.
#include <nvrtc.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <span>
#include <sstream>

#include "image.h"
#include "machine.h"

using namespace stand_in;
namespace fs = std::filesystem;

struct _nvrtcProgram {  // NOLINT(bugprone-reserved-identifier)
  std::map<std::string, std::string> files;
  std::string log, cubin, ptx;
};

namespace {

constexpr int kArchitectures[] = {75, 80, 86, 89, 90};

constexpr const char* kCommand = STAND_IN_COMPILER
    " -std=c++17 -Og -pipe -w -fPIC -shared -nostdinc -nostdlib -fvisibility=hidden"
    " -fno-exceptions -fno-asynchronous-unwind-tables -fno-strict-aliasing -ffp-contract=off"
    " -fsanitize=kernel-address,alignment -fno-sanitize-address-use-after-scope"
    " --param asan-instrumentation-with-call-threshold=0 --param asan-stack=0 --param "
    "asan-globals=0"
    " -include '" STAND_IN_SOURCES "/prelude.h' -x c++ kernel.cu -x none '" STAND_IN_LIBRARY
    "' -o kernel.so";

// asm("op %0, %1;" : "=r"(result) : "r"(operand)) becomes result = ptx_op(operand).
std::string without_assembly(std::string source) {
  for (size_t at = 0; (at = source.find("asm(\"", at)) != std::string::npos; ++at) {
    char op[64], result[64], operand[64];
    int length = 0;
    std::sscanf(source.c_str() + at,
                R"*(asm("%63s %%0, %%1;" : "=%*c"(%63[^)]) : "%*c"(%63[^)]))%n)*", op, result,
                operand, &length);
    if (length == 0) violation("this form of asm is not modelled");
    std::replace(op, op + std::strlen(op), '.', '_');
    source.replace(at, length, std::string(result) + " = ptx_" + op + '(' + operand + ')');
  }
  return source;
}

std::string entry_for(const std::string& source) {
  char threads[64], name[1024];
  const size_t at = std::min(source.find("__launch_bounds__"), source.size());
  if (std::sscanf(source.c_str() + at, "__launch_bounds__(%63[^)]) %1023[^(]", threads, name) !=
      2) {
    violation("the source has no kernel with launch bounds");
  }
  return std::string("\nSTAND_IN_ENTRY(") + name + ", " + threads + ")\n";
}

std::string contents_of(const fs::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

nvrtcResult give(const std::string& output, char* target) {
  std::ranges::copy(output, target);
  return NVRTC_SUCCESS;
}

nvrtcResult give_size(const std::string& output, size_t* size) {
  *size = output.size();
  return NVRTC_SUCCESS;
}

}  // namespace

// No release has this version, so the two never share an entry in a cache.
nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = *minor = 0;
  return NVRTC_SUCCESS;
}

const char* nvrtcGetErrorString(nvrtcResult) { return "the stand-in for NVRTC reports an error"; }

nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
  *count = std::size(kArchitectures);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int* architectures) {
  std::ranges::copy(kArchitectures, architectures);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char*, int count,
                               const char* const* headers, const char* const* names) {
  ENTER(nvrtcResult);
  *program = new _nvrtcProgram;
  (*program)->files["kernel.cu"] = source + entry_for(source);
  for (int i = 0; i < count; ++i) (*program)->files[names[i]] = headers[i];
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete *program;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  ENTER(nvrtcResult);
  ImageHeader header{ImageHeader::kMagic, 0, 0, false};
  for (const std::string option : std::span(options, count)) {
    if (!option.starts_with("--gpu-architecture=")) continue;
    header.architecture = std::stoi(option.substr(option.find('_') + 1));
    header.is_ptx = option.find("compute_") != std::string::npos;
  }
  REQUIRE(std::ranges::count(kArchitectures, header.architecture) == 1, NVRTC_ERROR_INVALID_OPTION);

  std::string name = fs::temp_directory_path() / "nvrtc-XXXXXX";
  const fs::path folder = mkdtemp(name.data());
  for (const auto& [file, text] : program->files)
    std::ofstream(folder / file) << without_assembly(text);
  const std::string command = "cd '" + name + "' && " + kCommand + " 2> log";
  const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor)
  program->log = contents_of(folder / "log") + '\0';
  const std::string library = contents_of(folder / "kernel.so");
  fs::remove_all(folder);
  REQUIRE(status == 0, NVRTC_ERROR_COMPILATION);
  header.size = library.size();
  (header.is_ptx ? program->ptx : program->cubin) =
      std::string(reinterpret_cast<char*>(&header), sizeof header) + library;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram p, size_t* size) { return give_size(p->log, size); }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram p, char* log) { return give(p->log, log); }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram p, size_t* size) { return give_size(p->cubin, size); }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram p, char* cubin) { return give(p->cubin, cubin); }
nvrtcResult nvrtcGetPTXSize(nvrtcProgram p, size_t* size) { return give_size(p->ptx, size); }
nvrtcResult nvrtcGetPTX(nvrtcProgram p, char* ptx) { return give(p->ptx, ptx); }

#include "funcs/launch.h"

#include <algorithm>
#include <bit>
#include <cctype>

namespace ferrule::cuda {
namespace {

// What profilers and compute-sanitizer call the kernel: the words of its type.
std::string name_of(const Kernel& kernel) {
  std::string name = "ferrule_";
  for (const char letter : kernel.type) {
    if (std::isalnum(static_cast<unsigned char>(letter)) != 0) {
      name += letter;
    } else if (name.back() != '_') {
      name += '_';
    }
  }
  return name;
}

std::string source_of(const Kernel& kernel, const std::string& name, size_t argument_bytes) {
  return str_cat("#include \"", kernel.header, "\"\n",                                   //
                 "namespace gpu {\n", kernel.definitions,                                //
                 "using Kernel = ", kernel.type, ";\n",                                  //
                 "static_assert(sizeof(Kernel::Arguments) == ", argument_bytes, ");\n",  //
                 "}\n",                                                                  //
                 "extern \"C\" __global__ void __launch_bounds__(gpu::kBlockSize)\n",    //
                 name, "(const __grid_constant__ gpu::Kernel::Arguments arguments) {\n",
                 "  gpu::Kernel::run(arguments);\n}\n");
}

}  // namespace

// An even rank keeps the structs free of padding.
IndexSpace::IndexSpace(std::initializer_list<const LoopNest*> nests) {
  for (const LoopNest* nest : nests) {
    fits_32_bits &= nest->fits_32_bits();
    rank = std::max(rank, nest->rank + nest->rank % 2);
  }
}

// For n below 2^31, n / length is (n + the high word of n * multiplier) >> shift.
void Arguments::write_length(const IndexSpace& space, int64_t length) {
  if (!space.fits_32_bits) return write(length);
  const auto divisor = static_cast<uint64_t>(length);
  const auto shift = static_cast<uint32_t>(std::bit_width(divisor - 1));
  const uint64_t multiplier = ((((uint64_t{1} << shift) - divisor) << 32) / divisor) + 1;
  write(std::array<uint32_t, 4>{static_cast<uint32_t>(length), static_cast<uint32_t>(multiplier),
                                shift, 0});
}

Arguments& Arguments::add(const IndexSpace& space, const LoopNest& nest) {
  write(int64_t{nest.rank});
  for (int axis = 0; axis < space.rank; ++axis) {
    write_length(space, axis < nest.rank ? nest.lengths[axis] : 1);
  }
  for (const LoopNest::Operand& operand : nest.operands) {
    write(operand.address);
    for (int axis = 0; axis < space.rank; ++axis) {
      const int64_t stride = axis < nest.rank ? operand.strides[axis] : 0;
      space.fits_32_bits ? write(static_cast<int32_t>(stride)) : write(stride);
    }
  }
  return *this;
}

ModulePtr module_for(FrDevice& device, const Kernel& kernel, const Arguments& arguments) {
  const std::string longer =
      kernel.definitions.empty() ? "" : str_cat(kernel.definitions, kernel.type);
  const std::string& key = longer.empty() ? kernel.type : longer;
  return device.cache.get<Module>(key, [&] {
    const std::string name = name_of(kernel);
    return build_module(device, source_of(kernel, name, arguments.size()), name);
  });
}

void launch(const FrCall& call, const ModulePtr& module, const Arguments& arguments, int64_t blocks,
            int64_t blocks_along_y) {
  if (blocks > INT32_MAX) throw Error(FR_UNSUPPORTED, "it needs more blocks than a grid can have");
  void* parameters[] = {const_cast<void*>(arguments.data())};
  call.stream->keep_alive(module);
  check(cu().launch(module->function(), blocks, blocks_along_y, 1, gpu::kBlockSize, 1, 1, 0,
                    call.stream->handle, parameters, nullptr));
}

void assign_error_slot(const FrCall& call, gpu::Indexing& indexing) {
  const IndexCheck index_check{call.id, indexing.axis_length};
  const auto& errors = call.device->state<IndexErrorRing>();
  indexing.errors = errors.address;
  if (auto& recording = call.stream->recording) {
    indexing.base = errors.base.address();
    indexing.ticket = recording->checks.size();
    recording->checks.push_back(index_check);
  } else {
    indexing.ticket = call.stream->reserve_error_slots(*call.device, {&index_check, 1});
  }
}

}  // namespace ferrule::cuda

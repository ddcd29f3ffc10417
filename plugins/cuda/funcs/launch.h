// Instantiating a kernel template of device/, packing its arguments, and launching it.
#pragma once

#include <cstring>
#include <string>
#include <string_view>

#include "funcs/loop_nest.h"
#include "funcs/nvrtc.h"
#include "funcs/stream.h"

// Defines an op's kernel, whose body has `call`, runs in the device's context, and may throw.
#define CUDA_KERNEL(op)                                                             \
  static void run_##op(const FrCall& call);                                         \
  FrCode fr_##op##_kernel(const FrCall* call, FrError* error) {                     \
    return ferrule::cuda::on_device(call->device, error, [&] { run_##op(*call); }); \
  }                                                                                 \
  static void run_##op(const FrCall& call)

namespace ferrule::cuda {

inline constexpr size_t kMaxArgumentBytes = 4096;

template <class... Pieces>
std::string str_cat(const Pieces&... pieces) {
  std::string result;
  result.reserve(128);
  const auto append = [&]<class Piece>(const Piece& piece) {
    if constexpr (std::is_integral_v<Piece>) {
      result += std::to_string(piece);
    } else {
      result += piece;
    }
  };
  (append(pieces), ...);
  return result;
}

// The smallest IndexSpace of device/offset_calculator.h that holds these nests. Nearly all calls
// use IndexSpace<i32, 4>.
struct IndexSpace {
  IndexSpace(std::initializer_list<const LoopNest*> nests);

  std::string name() const {
    return str_cat("IndexSpace<", fits_32_bits ? "i32" : "i64", ", ", rank, ">");
  }

  bool fits_32_bits = true;
  int rank = 4;
};

// A kernel's Arguments struct, written member by member. Each is aligned to 8 bytes.
class Arguments {
 public:
  Arguments() {}  // NOLINT(modernize-use-equals-default): this leaves the bytes as they are.

  template <class Member>
  Arguments& add(const Member& member) {
    static_assert(alignof(Member) == 8);
    write(member);
    return *this;
  }

  // Adds the nest as an OffsetCalculator.
  Arguments& add(const IndexSpace& space, const LoopNest& nest);

  size_t size() const { return size_; }
  const void* data() const { return bytes_; }

 private:
  template <class T>
  void write(const T& value) {
    if (size_ + sizeof value > sizeof bytes_) throw Error(FR_UNSUPPORTED, "too many arguments");
    std::memcpy(bytes_ + size_, &value, sizeof value);
    size_ += sizeof value;
  }

  void write_length(const IndexSpace& space, int64_t length);

  alignas(8) std::byte bytes_[kMaxArgumentBytes];
  size_t size_ = 0;
};

struct Kernel {
  const char* header;                 // In device/.
  std::string type;                   // An instance of one of its templates.
  std::string_view definitions = {};  // Any more source that the type needs.
};

// Compiles it on first use. Any thread may ask.
ModulePtr module_for(FrDevice& device, const Kernel& kernel, const Arguments& arguments);

// How many blocks along y, each with a part of every row, it takes to fill the GPU.
inline int64_t parts_to_fill(const FrDevice& device, const gpu::GroupLayout& groups) {
  constexpr int64_t kBlocksPerSm = 8;
  return ceil_div(kBlocksPerSm * device.multiprocessors, block_count(groups));
}

// Every block has gpu::kBlockSize threads.
void launch(const FrCall& call, const ModulePtr& module, const Arguments& arguments, int64_t blocks,
            int64_t blocks_along_y = 1);

inline void launch(const FrCall& call, const Kernel& kernel, const Arguments& arguments,
                   int64_t blocks, int64_t blocks_along_y = 1) {
  launch(call, module_for(*call.device, kernel, arguments), arguments, blocks, blocks_along_y);
}

// Gives the launch a slot in which to report a bad index, and has the stream check it afterwards.
void assign_error_slot(const FrCall& call, gpu::Indexing& indexing);

template <class Attrs>
const Attrs& attrs_of(const FrCall& call) {
  return *static_cast<const Attrs*>(call.attrs);
}

}  // namespace ferrule::cuda

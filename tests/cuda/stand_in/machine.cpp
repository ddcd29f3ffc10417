#include "machine.h"

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string_view>

namespace stand_in {
namespace {

auto& mutex = *new std::recursive_mutex;
auto& calls = *new std::map<std::string_view, long>;

}  // namespace

int setting(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? static_cast<int>(std::strtol(text, nullptr, 10)) : otherwise;
}

void violation(const char* rule) {
  std::fprintf(stderr, "CUDA stand-in: %s\n", rule);
  std::abort();
}

Entry::Entry(const char* function) : lock(mutex) {
  ++calls[function];
  const char* failure = std::getenv("STAND_IN_FAIL");
  const size_t length = std::strlen(function);
  if (failure != nullptr && std::strncmp(failure, function, length) == 0 &&
      failure[length] == ' ') {
    injected = static_cast<int>(std::strtol(failure + length, nullptr, 10));
  }
}

float from_half(uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float special = fraction != 0 ? NAN : INFINITY;
  const float finite = std::ldexp(static_cast<float>(fraction + (exponent != 0 ? 1024 : 0)),
                                  std::max(exponent, 1) - 25);
  return std::copysign(exponent == 31 ? special : finite, (bits & 0x8000) != 0 ? -1.F : 1.F);
}

uint16_t to_half(float value) {
  if (std::isnan(value)) return 0x7fff;
  const int sign = std::signbit(value) ? 0x8000 : 0;
  const float size = std::fabs(value);
  if (size >= 65520) return sign | 0x7c00;
  const int exponent = size < 0x1p-14F ? -14 : std::ilogb(size);
  return sign |
         (((exponent + 14) << 10) + static_cast<int>(std::rint(std::ldexp(size, 10 - exponent))));
}

bool Handle::is_usable() const {
  if (context != current_context()) violation("a handle was used outside its context");
  CUstream found = stream != nullptr ? find_stream(stream) : nullptr;
  if (found == nullptr || found->context != context)
    violation("a handle has no stream of its context");
  return context->sticky == CUDA_SUCCESS;
}

void Handle::queue(std::vector<std::pair<const void*, size_t>> memory, Work work) const {
  stream->add([owner = context, memory = std::move(memory), work = std::move(work)] {
    for (const auto& [first, size] : memory) {
      if (size > 0 && !is_on_device(owner, first, size)) owner->sticky = CUDA_ERROR_ILLEGAL_ADDRESS;
    }
    if (owner->sticky == CUDA_SUCCESS) work();
  });
}

}  // namespace stand_in

void CUstream_st::run_until(uint64_t count) {
  while (done < count) {
    if (context->sticky == CUDA_SUCCESS) pending.front()();
    pending.pop_front();
    ++done;
  }
}

// For tests: how often a function of the API has been called.
extern "C" long stand_in_calls(const char* function) {
  const std::scoped_lock lock(stand_in::mutex);
  const auto found = stand_in::calls.find(function);
  return found != stand_in::calls.end() ? found->second : 0;
}

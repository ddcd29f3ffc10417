#include "funcs/capture.h"

#include <utility>

#include "funcs/options.h"
#include "funcs/stream.h"

struct FrRecording {
  CUgraphExec graph = nullptr;
  ferrule::cuda::CaptureInfo info;
};

namespace ferrule::cuda {
namespace {

// Capture has a stream of its own, because other libraries may make the kernel stream wait at any
// time. It lives as long as the device, because the cuBLAS and cuDNN handles stay bound to it.
struct CaptureStream {
  static constexpr auto kSlot = FrDevice::kCaptureStream;
  // Non-blocking, or else no thread could use the legacy default stream during a capture.
  explicit CaptureStream(FrDevice& device) : stream(device.cache, CU_STREAM_NON_BLOCKING) {}

  FrStream stream;
};

// In the relaxed mode, kernels may still allocate and load modules, and so may other threads.
FrCode begin(FrDevice* device, FrStream** stream, FrError* error) {
  if (!options().graphs) return fr_fail(error, FR_UNSUPPORTED, "the option graphs is off");
  return on_device(device, error, [&] {
    FrStream& capturing = device->state<CaptureStream>().stream;
    capturing.recording = CaptureInfo{.checks = {}, .tf32 = options().tf32, .resources = {}};
    check(cu().capture_begin(capturing.handle, CU_STREAM_CAPTURE_MODE_RELAXED));
    *stream = &capturing;
  });
}

FrCode end(FrDevice* device, FrStream* stream, FrRecording** recording, FrError* error) {
  return on_device(device, error, [&] {
    CaptureInfo info = std::exchange(stream->recording, std::nullopt).value();
    CUgraph graph = nullptr;
    check(cu().capture_end(stream->handle, &graph));
    const std::unique_ptr<CUgraph_st, decltype(cu().graph_destroy)> held(graph, cu().graph_destroy);
    if (recording == nullptr) return;
    auto made = std::make_unique<FrRecording>(FrRecording{nullptr, std::move(info)});
    if (made->info.checks.size() > gpu::kErrorSlots) {
      throw Error(FR_UNSUPPORTED, "too many of its kernels check indices");
    }
    check(cu().graph_instantiate(&made->graph, graph, 0));
    *recording = made.release();
  });
}

FrCode replay(FrDevice* device, FrStream* stream, FrRecording* recording, uint64_t first_id,
              FrError* error) {
  if (!options().graphs || options().tf32 != recording->info.tf32) {
    return fr_fail(error, FR_UNSUPPORTED, "an option has changed");
  }
  return on_device(device, error, [&] {
    if (std::vector<IndexCheck> checks = recording->info.checks; !checks.empty()) {
      for (IndexCheck& index_check : checks) index_check.call_id += first_id;
      const uint32_t base = stream->reserve_error_slots(*device, checks);
      check(
          cu().set_words(device->state<IndexErrorRing>().base.address(), base, 1, stream->handle));
    }
    check(cu().graph_launch(recording->graph, stream->handle));
    options().has_launched_graph = true;
  });
}

void destroy(FrDevice* device, FrRecording* recording) {
  ignore_errors_on_device(device, [&] { cu().graph_exec_destroy(recording->graph); });
  delete recording;
}

}  // namespace

const FrCapture kCapture{FR_CAPTURE_SIZE, begin, end, replay, destroy};

}  // namespace ferrule::cuda

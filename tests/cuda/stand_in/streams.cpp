// Streams, events and graphs.
#include <map>
#include <thread>
#include <utility>

#include "driver.h"

using namespace stand_in;

struct CUevent_st {
  CUcontext context;
  std::shared_ptr<CUstream_st> stream;  // Null until it is recorded.
  uint64_t position = 0;
  bool was_queried = false;
};

struct CUgraphExec_st {
  CUcontext context;
  std::shared_ptr<const std::vector<Work>> nodes;
};

namespace {

auto& streams = *new std::map<CUstream, std::shared_ptr<CUstream_st>>;
auto& default_streams = *new std::map<std::pair<CUcontext, std::thread::id>, CUstream_st*>;
thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

CUstream new_stream(CUcontext context, CUstream_st::Kind kind) {
  const auto stream = std::make_shared<CUstream_st>(context, kind);
  streams[stream.get()] = stream;
  return stream.get();
}

}  // namespace

void CUstream_st::add(Work work) {
  if (capture) return capture->nodes.push_back(std::move(work));
  for (const auto& [handle, other] : streams) {
    const bool synchronizes_with =
        kind != other->kind && kind != kNonBlocking && other->kind != kNonBlocking;
    if (synchronizes_with && other->context == context && !other->pending.empty()) {
      pending.emplace_back(
          [first = other, position = other->queued()] { first->run_until(position); });
    }
  }
  pending.push_back(std::move(work));
}

bool stand_in::invalidates_a_capture() {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
  bool invalidates = false;
  for (const auto& [handle, stream] : streams) {
    CUgraph graph = stream->capture.get();
    if (graph == nullptr || graph->mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
    const bool are_global =
        graph->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && graph->mode == thread_mode;
    if (are_global || graph->thread == std::this_thread::get_id())
      invalidates = graph->is_invalidated = true;
  }
  return invalidates;
}

CUstream stand_in::find_stream(CUstream handle) {
  if (handle != nullptr && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD) {
    return streams.contains(handle) ? handle : nullptr;
  }
  const auto thread =
      handle == CU_STREAM_PER_THREAD ? std::this_thread::get_id() : std::thread::id();
  CUstream& stream = default_streams[{current_context(), thread}];
  const auto kind = handle == CU_STREAM_PER_THREAD ? CUstream_st::kBlocking : CUstream_st::kLegacy;
  if (stream == nullptr) stream = new_stream(current_context(), kind);
  return stream;
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  ENTER_CONTEXT();
  const bool blocks = flags != CU_STREAM_NON_BLOCKING;
  *stream = new_stream(context, blocks ? CUstream_st::kBlocking : CUstream_st::kNonBlocking);
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream handle) {
  ENTER_STREAM(handle);
  if (stream->capture) violation("a stream was destroyed while it was capturing");
  stream->run_until(stream->queued());
  streams.erase(stream);
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream handle) {
  ENTER_STREAM(handle);
  REQUIRE_SAFE();
  REQUIRE_NO_CAPTURE(stream);
  stream->run_until(stream->queued());
  return context->sticky;
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned flags) {
  ENTER_STREAM(handle);
  REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE);
  REQUIRE_NO_CAPTURE(stream);
  if (event->stream && event->stream->done < event->position) {
    stream->add(
        [other = event->stream, position = event->position] { other->run_until(position); });
  }
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  ENTER_CONTEXT();
  *event = new CUevent_st{context, nullptr};
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  ENTER_CONTEXT();
  delete event;
  return CUDA_SUCCESS;
}

// CUDA would allow it in a capture, but the event could then be neither queried nor waited for.
CUresult cuEventRecord(CUevent event, CUstream handle) {
  ENTER_STREAM(handle);
  REQUIRE(event->context == context, CUDA_ERROR_INVALID_HANDLE);
  REQUIRE_NO_CAPTURE(stream);
  *event = {context, stream->shared_from_this(), stream->queued()};
  return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
  ENTER_CONTEXT();
  REQUIRE_SAFE();
  if (event->stream) event->stream->run_until(event->position);
  return context->sticky;
}

// The first query always finds the work unfinished.
CUresult cuEventQuery(CUevent event) {
  ENTER_CONTEXT();
  REQUIRE_SAFE();
  if (!event->stream || event->stream->done >= event->position) return CUDA_SUCCESS;
  REQUIRE(std::exchange(event->was_queried, true), CUDA_ERROR_NOT_READY);
  event->stream->run_until(event->position);
  return context->sticky;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, thread_mode);
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  ENTER_STREAM(handle);
  REQUIRE(handle != nullptr && handle != CU_STREAM_LEGACY, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  REQUIRE(!stream->capture, CUDA_ERROR_ILLEGAL_STATE);
  if (stream->kind != CUstream_st::kNonBlocking)
    violation("capturing a blocking stream bars every thread from the legacy default one");
  stream->capture = std::make_unique<CUgraph_st>(CUgraph_st{context, {}, mode});
  return CUDA_SUCCESS;
}

// Even one that fails ends the capture.
CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  const Entry entry(__func__);
  CUstream stream = find_stream(handle);
  REQUIRE(stream != nullptr && stream->capture, CUDA_ERROR_ILLEGAL_STATE);
  std::unique_ptr<CUgraph_st> captured = std::move(stream->capture);
  *graph = nullptr;
  REQUIRE(entry.injected == 0, static_cast<CUresult>(entry.injected));
  REQUIRE(!captured->is_invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  *graph = captured.release();
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* made, CUgraph graph, unsigned long long) {
  ENTER_CONTEXT();
  REQUIRE(graph != nullptr && graph->context == context, CUDA_ERROR_INVALID_VALUE);
  *made = new CUgraphExec_st{context, std::make_shared<std::vector<Work>>(graph->nodes)};
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream handle) {
  ENTER_STREAM(handle);
  REQUIRE(graph->context == context, CUDA_ERROR_INVALID_VALUE);
  stream->add([context, held = std::weak_ptr(graph->nodes)] {
    const auto nodes = held.lock();
    if (!nodes) violation("a recording was destroyed before its replays were done");
    for (const Work& node : *nodes) {
      if (context->sticky == CUDA_SUCCESS) node();
    }
  });
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  ENTER(CUresult);
  delete graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec graph) {
  ENTER(CUresult);
  delete graph;
  return CUDA_SUCCESS;
}

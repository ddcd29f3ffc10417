/* The capture extension: record a run of launches once, and queue them all again with one call.
 *
 * A plugin offers it by returning an FrCapture table from FrPlugin.get_extension. It must also have
 * streams (streams.h). Nothing is captured without a copy kernel for FR_UINT8 that takes any
 * strides, and whose `supports` accepts the copies described below.
 *
 * The runtime captures a compiled function or model that has run a few times, if all its steps are
 * kernels and engine programs on one device. It gives those steps buffers that never change, and
 * launches each on the stream from `begin`. Around each replay it copies the arguments in and the
 * results out. An argument that the steps write to, such as a KV cache, is used in place instead.
 * Once its buffer is freed the recording is never replayed, but it may be destroyed only later. If
 * any part of capturing fails, the runtime goes on launching the steps one by one.
 *
 * Like the other calls that take a stream, begin, end and replay never overlap with those or with
 * each other on one device. No call takes another of its streams between begin and end, though
 * other calls, such as allocate and poll_event, may come then.
 */
#ifndef FERRULE_CAPTURE_H
#define FERRULE_CAPTURE_H

#include <ferrule/extension.h>

#define FR_CAPTURE_EXTENSION "ferrule.capture"
#define FR_CAPTURE_VERSION 1

#ifdef __cplusplus
extern "C" {
#endif

/* What was captured, such as a CUDA graph. The plugin defines it. */
typedef struct FrRecording FrRecording;

/* Every function is required. The table lives as long as the process. */
typedef struct FrCapture {
  uint32_t struct_size;

  /* Gives a stream that records its work and runs none of it. Only kernels and FrEngine.run get
   * this stream. Their FrCall.id counts from 0, and their scratch memory lasts as long as the
   * recording, though later launches may get it too. One that cannot be recorded, perhaps because
   * it waits for the device, returns FR_UNSUPPORTED. */
  FrCode (*begin)(FrDevice* device, FrStream** stream, FrError* error);

  /* Follows each begin that succeeded, on its thread, unless the device is lost first. It takes the
   * stream back even if it fails. `recording` is null if a launch failed: discard the work. */
  FrCode (*end)(FrDevice* device, FrStream* stream, FrRecording** recording, FrError* error);

  /* Queues the recorded work, in order, on the stream for kernels. Earlier replays may still be
   * queued. For FrRuntime.report_failure, each launch goes by its recorded id plus `first_id`.
   *
   * If the recording is out of date, as after an option has changed, queue nothing and return
   * FR_UNSUPPORTED. The runtime then drops it, and may capture again. */
  FrCode (*replay)(FrDevice* device, FrStream* stream, FrRecording* recording, uint64_t first_id,
                   FrError* error);

  /* Called once all its replays are done, unless the device is lost or closed first. The programs
   * that it runs are destroyed after it. */
  void (*destroy)(FrDevice* device, FrRecording* recording);
} FrCapture;
#define FR_CAPTURE_SIZE FR_SIZE_THROUGH(FrCapture, destroy)

#ifdef __cplusplus
}
#endif

#endif /* FERRULE_CAPTURE_H */

/* The streams extension: queue work and return at once.
 *
 * A plugin offers it by returning an FrStreams table from FrPlugin.get_extension. The runtime then
 * makes two streams on each device, one for kernels and one for copies, and orders them with
 * events. Work on one stream runs in the order in which it was queued.
 *
 * For one device, the calls that take a stream (kernels and copies included) never overlap.
 * poll_event and release_event may overlap with anything. No order holds between the two streams
 * but that of wait_event, and they need not run at the same time.
 */
#ifndef FERRULE_STREAMS_H
#define FERRULE_STREAMS_H

#include <ferrule/extension.h>

#define FR_STREAMS_EXTENSION "ferrule.streams"
#define FR_STREAMS_VERSION 1

#ifdef __cplusplus
extern "C" {
#endif

/* One point in one stream. The plugin defines it. */
typedef struct FrEvent FrEvent;

/* Every function is required. The table lives as long as the process. */
typedef struct FrStreams {
  uint32_t struct_size;

  /* Called just after the device is opened. The stream is the runtime's until destroy_stream. */
  FrCode (*create_stream)(FrDevice* device, FrStream** stream, FrError* error);

  /* Called at exit, or if the other cannot be made. It is idle, unless the device was lost. */
  void (*destroy_stream)(FrDevice* device, FrStream* stream);

  /* Makes an event that completes when all that is now queued on `stream` is done. */
  FrCode (*record_event)(FrDevice* device, FrStream* stream, FrEvent** event, FrError* error);

  /* Holds back all later work on `stream` until the event completes. The host does not wait. */
  FrCode (*wait_event)(FrDevice* device, FrStream* stream, FrEvent* event, FrError* error);

  /* FR_OK if the event is complete, FR_PENDING if not. It may first block for up to `timeout_ns`,
   * and need not: the runtime asks again, and stays interruptible in between.
   *
   * Any other code means that the device is lost, since nothing is known about the work. A queued
   * copy that fails is such a case. A kernel's failure that the device survives goes to
   * FrRuntime.report_failure instead. */
  FrCode (*poll_event)(FrDevice* device, FrEvent* event, int64_t timeout_ns, FrError* error);

  /* The runtime is done with the event. It may be incomplete, and waits on it still hold. Called
   * once for each event, unless the device is lost or closed first. */
  void (*release_event)(FrDevice* device, FrEvent* event);
} FrStreams;
#define FR_STREAMS_SIZE FR_SIZE_THROUGH(FrStreams, release_event)

#ifdef __cplusplus
}
#endif

#endif /* FERRULE_STREAMS_H */

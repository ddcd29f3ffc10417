// How the driver's functions start.
#pragma once

#include "machine.h"

// It needs a current context that has met no sticky error.
#define ENTER_CONTEXT()                                         \
  ENTER(CUresult);                                              \
  CUcontext context = stand_in::current_context();              \
  REQUIRE(context != nullptr, CUDA_ERROR_INVALID_CONTEXT);      \
  REQUIRE(context->users > 0, CUDA_ERROR_CONTEXT_IS_DESTROYED); \
  REQUIRE(context->sticky == CUDA_SUCCESS, context->sticky)

// It also needs a stream of that context.
#define ENTER_STREAM(handle)                                                           \
  ENTER_CONTEXT();                                                                     \
  CUstream stream = stand_in::find_stream(handle);                                     \
  REQUIRE(stream != nullptr && stream->context == context, CUDA_ERROR_INVALID_HANDLE); \
  REQUIRE(!stream->capture || !stream->capture->is_invalidated,                        \
          CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)

// For what a capture on any stream forbids, unless it or the calling thread is in the relaxed mode.
#define REQUIRE_SAFE() \
  REQUIRE(!stand_in::invalidates_a_capture(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)

// For what a capturing stream forbids. The attempt invalidates the capture.
#define REQUIRE_NO_CAPTURE(stream)                \
  if ((stream)->capture) {                        \
    (stream)->capture->is_invalidated = true;     \
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED; \
  }

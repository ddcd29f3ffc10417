/* The NPU simulator behind a ledger, with many devices, on each of which any one call can fail.
 *
 *   option fail    "DEVICE N CODE TELLING": that device's Nth call from now fails (see Telling)
 *   option audit   "DEVICE": always refused, with a message that describes the device's ledger
 *   AUDITED_OFFERS an environment variable that names the extensions to offer
 *
 * Underneath, all the devices are the simulator's first. */
#ifndef AUDITED_H
#define AUDITED_H

#include <ferrule/capture.h>
#include <ferrule/engine.h>

#include "ledger.h"

extern const FrPlugin* npu;
extern FrDevice* npu_device;

/* Where the simulator is to do work that the runtime asks for on `stream`, which may be null. */
FrStream* stream_for(FrStream* stream);

/* Gives `code`, but only once the work is done if `stream` is null. */
FrCode finish(const FrStream* stream, FrCode code, FrError* error);

void register_kernels(FrRegistry* registry);
const FrEngine* audited_engine(void);
extern const FrCapture audited_capture;

#endif

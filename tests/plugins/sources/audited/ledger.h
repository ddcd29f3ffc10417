/* What the runtime holds of one device, which of its work is known to be done, and the fault that
 * is in store for it. A call that the ABI forbids aborts the process. One thread may use it. */
#ifndef AUDITED_LEDGER_H
#define AUDITED_LEDGER_H

#include <ferrule/extension.h>

#define MOST_HELD 256

typedef enum Kind { BUFFER, EVENT, PROGRAM, RECORDING, KINDS } Kind;

/* How the runtime comes to hear of a fault: from the call itself, from FrRuntime.report_failure in
 * place of a launch, or from the next poll after a launch or a copy. */
typedef enum Telling { BY_CALL, BY_REPORT, BY_POLL } Telling;

typedef struct Held {
  Kind kind;
  uint64_t handle;
  long last_use[2]; /* A position in each stream. */
} Held;

struct Ledger {
  int is_open, is_lost, loses_next_poll;
  FrStream* streams[2];
  long queued[2], done[2];
  Held held[MOST_HELD];
  int held_count;
  int has_cache; /* Each launch fills an imaginary cache, which only empty_cache empties. */

  long calls_to_fault; /* 1 for the next call, and 0 for none. */
  FrCode code;
  Telling telling;
  const char* struck; /* The call that met the fault. */
};
typedef struct Ledger Ledger;

/* To the runtime, a ledger is the device. */
static inline Ledger* ledger_of(FrDevice* device) { return (Ledger*)device; }

void require(int condition, const char* otherwise);

/* Starts each call that can fail, and gives the code with which it must. */
FrCode enter(Ledger* ledger, const char* call, FrError* error);

/* Whether this launch or copy is to be left undone, and fail later. */
int fails_later(Ledger* ledger, const char* call, Telling telling);

void hold(Ledger* ledger, Kind kind, uint64_t handle);

/* Notes that work which uses it is queued on the stream. A null stream's work is done at once. */
void use(Ledger* ledger, Kind kind, uint64_t handle, const FrStream* stream);

void note_completion(Ledger* ledger, uint64_t event);
void give_back(Ledger* ledger, Kind kind, uint64_t handle);
void remove_stream(Ledger* ledger, const FrStream* stream);

/* Writes, as JSON, the call that was struck and how many things of each kind are held. */
void describe(const Ledger* ledger, FrError* target);

#endif

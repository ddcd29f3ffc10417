#include "ledger.h"

#include <stdio.h>
#include <stdlib.h>

void require(int condition, const char* otherwise) {
  if (condition) return;
  fprintf(stderr, "The runtime broke its contract: %s\n", otherwise);
  abort();
}

static int strikes(Ledger* ledger, const char* call, Telling telling) {
  if (telling != ledger->telling || ledger->calls_to_fault == 0) return 0;
  if (--ledger->calls_to_fault > 0) return 0;
  ledger->struck = call;
  return 1;
}

FrCode enter(Ledger* ledger, const char* call, FrError* error) {
  require(ledger->is_open, "it called a device that is closed");
  require(!ledger->is_lost, "it called a device that it knows to be lost");
  if (!strikes(ledger, call, BY_CALL)) return FR_OK;
  ledger->is_lost = ledger->code == FR_DEVICE_LOST;
  return fr_fail(error, ledger->code, "injected fault");
}

int fails_later(Ledger* ledger, const char* call, Telling telling) {
  if (!strikes(ledger, call, telling)) return 0;
  ledger->loses_next_poll = telling == BY_POLL;
  return 1;
}

static Held* find(Ledger* ledger, Kind kind, uint64_t handle) {
  Held* held = ledger->held;
  const Held* end = held + ledger->held_count;
  while (held < end && (held->kind != kind || held->handle != handle)) ++held;
  require(held < end, "it used a handle that this device has not given, or has taken back");
  return held;
}

static int lane_of(const Ledger* ledger, const FrStream* stream) {
  require(stream == ledger->streams[0] || stream == ledger->streams[1], "it used a foreign stream");
  return stream == ledger->streams[1];
}

void hold(Ledger* ledger, Kind kind, uint64_t handle) {
  require(ledger->held_count < MOST_HELD, "it holds more than any test needs");
  ledger->held[ledger->held_count++] = (Held){kind, handle, {0, 0}};
}

void use(Ledger* ledger, Kind kind, uint64_t handle, const FrStream* stream) {
  Held* held = find(ledger, kind, handle);
  if (stream == NULL) return;
  const int lane = lane_of(ledger, stream);
  held->last_use[lane] = kind == EVENT ? ledger->queued[lane] : ++ledger->queued[lane];
}

void note_completion(Ledger* ledger, uint64_t event) {
  const Held* held = find(ledger, EVENT, event);
  for (int lane = 0; lane < 2; ++lane) {
    if (held->last_use[lane] > ledger->done[lane]) ledger->done[lane] = held->last_use[lane];
  }
}

void give_back(Ledger* ledger, Kind kind, uint64_t handle) {
  require(ledger->is_open, "it released something of a device that is closed");
  Held* held = find(ledger, kind, handle);
  const int is_idle = held->last_use[0] <= ledger->done[0] && held->last_use[1] <= ledger->done[1];
  require(is_idle || kind == EVENT, "it released something that queued work may still use");
  *held = ledger->held[--ledger->held_count];
}

void remove_stream(Ledger* ledger, const FrStream* stream) {
  const int lane = lane_of(ledger, stream);
  require(ledger->done[lane] == ledger->queued[lane] || ledger->is_lost ||
              (ledger->struck != NULL && ledger->code == FR_DEVICE_LOST),
          "it destroyed a stream that may be busy");
  ledger->streams[lane] = NULL;
}

void describe(const Ledger* ledger, FrError* target) {
  int counts[KINDS] = {0};
  for (int index = 0; index < ledger->held_count; ++index) ++counts[ledger->held[index].kind];
  snprintf(target->message, sizeof target->message,
           "{\"struck\": \"%s\", \"buffers\": %d, \"events\": %d, \"programs\": %d, "
           "\"recordings\": %d, \"caches\": %d}",
           ledger->struck != NULL ? ledger->struck : "", counts[BUFFER], counts[EVENT],
           counts[PROGRAM], counts[RECORDING], ledger->has_cache);
}

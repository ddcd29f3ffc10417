#include <stdlib.h>
#include <string.h>

#include "qdq.h"

FrCode npu_plugin_init(const FrRuntime* runtime, const FrPlugin** plugin, FrError* error);

static const FrPlugin* npu;

int seeded(const char* fault) {
  const char* chosen = getenv("SEEDED_FAULT");
  return chosen != NULL && strcmp(chosen, fault) == 0;
}

static const void* get_extension(const char* name, uint32_t version) {
  return strcmp(name, FR_ENGINE_EXTENSION) == 0 ? &qdq_engine : npu->get_extension(name, version);
}

FrCode ferrule_plugin_init(const FrRuntime* runtime, const FrPlugin** plugin, FrError* error) {
  static FrPlugin table;
  const FrCode code = npu_plugin_init(runtime, &npu, error);
  table = *npu;
  table.get_extension = get_extension;
  *plugin = &table;
  return code;
}

#include "../level0.h"
#include "composites.h"

char* address_of(FrBuffer buffer) { return memory_of(buffer); }

FrCode ferrule_plugin_init(const FrRuntime* runtime, const FrPlugin** plugin, FrError* error) {
  (void)runtime, (void)error;
  table.register_kernels = fr_register_kernels;
  *plugin = &table;
  return FR_OK;
}

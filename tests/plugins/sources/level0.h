/* The six functions of level 0, over the C heap. Tests build their plugins around this table. */
#ifndef LEVEL0_H
#define LEVEL0_H

#include <ferrule/extension.h>
#include <stdlib.h>
#include <string.h>

/* Handles are addresses with these bits flipped. A host-addressable plugin sets it to 0. */
static FrBuffer disguise = ~(FrBuffer)0;

static char* memory_of(FrBuffer buffer) { return (char*)(uintptr_t)(buffer ^ disguise); }

static FrCode count_devices(int32_t* count, FrError* error) {
  (void)error;
  *count = 1;
  return FR_OK;
}

static FrCode open_device(int32_t index, FrDevice** device, FrError* error) {
  (void)index, (void)error;
  *device = NULL;
  return FR_OK;
}

static FrCode allocate(FrDevice* device, int64_t size, FrBuffer* buffer, FrError* error) {
  (void)device;
  void* memory = malloc((size_t)size);
  *buffer = (FrBuffer)(uintptr_t)memory ^ disguise;
  return memory != NULL ? FR_OK : fr_fail(error, FR_OUT_OF_MEMORY, "out of memory");
}

static void deallocate(FrDevice* device, FrBuffer buffer) {
  (void)device;
  free(memory_of(buffer));
}

static FrCode copy_to_device(FrDevice* device, FrStream* stream, FrBuffer buffer, int64_t offset,
                             const void* source, int64_t size, FrError* error) {
  (void)device, (void)stream, (void)error;
  memcpy(memory_of(buffer) + offset, source, (size_t)size);
  return FR_OK;
}

static FrCode copy_to_host(FrDevice* device, FrStream* stream, FrBuffer buffer, int64_t offset,
                           void* target, int64_t size, FrError* error) {
  (void)device, (void)stream, (void)error;
  memcpy(target, memory_of(buffer) + offset, (size_t)size);
  return FR_OK;
}

static FrPlugin table = {
    .struct_size = FR_PLUGIN_SIZE,
    .abi_major = FR_ABI_MAJOR,
    .abi_minor = FR_ABI_MINOR,
    .count_devices = count_devices,
    .open_device = open_device,
    .allocate = allocate,
    .deallocate = deallocate,
    .copy_to_device = copy_to_device,
    .copy_to_host = copy_to_host,
};

#endif

/* Level 0: the six functions that make a device. extension.h has the contract of each.
 *
 * The C heap stands in for the hardware. Replace each body with a call to your driver.
 */
#include <ferrule/extension.h>
#include <stdlib.h>
#include <string.h>

#include "funcs/launch.h"

/* Ferrule only passes this back, so keep in it whatever the driver needs. */
struct FrDevice {
  int32_t index;
};

static FrDevice devices[1];

static FrCode count_devices(int32_t* count, FrError* error) {
  (void)error;
  *count = (int32_t)(sizeof devices / sizeof devices[0]);
  return FR_OK;
}

static FrCode open_device(int32_t index, FrDevice** device, FrError* error) {
  (void)error;
  devices[index].index = index;
  *device = &devices[index];
  return FR_OK;
}

static FrCode allocate(FrDevice* device, int64_t size, FrBuffer* buffer, FrError* error) {
  (void)device;
  void* memory = malloc((size_t)size);
  if (memory == NULL) return fr_fail(error, FR_OUT_OF_MEMORY, "the device is full");
  *buffer = (FrBuffer)(uintptr_t)memory;
  return FR_OK;
}

static void deallocate(FrDevice* device, FrBuffer buffer) {
  (void)device;
  free(address_of(buffer, 0));
}

static FrCode copy_to_device(FrDevice* device, FrStream* stream, FrBuffer buffer, int64_t offset,
                             const void* source, int64_t size, FrError* error) {
  (void)device, (void)stream, (void)error;
  memcpy(address_of(buffer, offset), source, (size_t)size);
  return FR_OK;
}

static FrCode copy_to_host(FrDevice* device, FrStream* stream, FrBuffer buffer, int64_t offset,
                           void* target, int64_t size, FrError* error) {
  (void)device, (void)stream, (void)error;
  memcpy(target, address_of(buffer, offset), (size_t)size);
  return FR_OK;
}

static const FrPlugin table = {
    .struct_size = FR_PLUGIN_SIZE,
    .abi_major = FR_ABI_MAJOR,
    .abi_minor = FR_ABI_MINOR,
    .description = "acme (simulated in host memory)",

    .count_devices = count_devices,
    .open_device = open_device,
    .allocate = allocate,
    .deallocate = deallocate,
    .copy_to_device = copy_to_device,
    .copy_to_host = copy_to_host,

    .register_kernels = fr_register_kernels, /* The build generates it from kernels/. */
};

FR_EXPORT FrCode ferrule_plugin_init(const FrRuntime* runtime, const FrPlugin** plugin,
                                     FrError* error) {
  (void)runtime, (void)error;
  *plugin = &table;
  return FR_OK;
}

/* The devices and their memory. On real hardware these are calls into the vendor's driver. */
#ifndef NPU_MEMORY_H
#define NPU_MEMORY_H

#include <ferrule/extension.h>

FrCode npu_start_driver(FrError* error);

/* These fill the slots of FrPlugin with the same names. */
FrCode npu_count_devices(int32_t* count, FrError* error);
FrCode npu_open_device(int32_t index, FrDevice** device, FrError* error);
void npu_close_device(FrDevice* device);
FrCode npu_allocate(FrDevice* device, int64_t size, FrBuffer* buffer, FrError* error);
void npu_deallocate(FrDevice* device, FrBuffer buffer);
FrCode npu_total_memory(FrDevice* device, int64_t* size, FrError* error);

/* The bytes of memory that each device has. */
void npu_set_capacity(int64_t size);

/* The host address of a buffer's bytes. Like a memory controller, it rejects a range [begin, end)
 * that is outside the buffer, or a buffer of the other device, and returns NULL. */
char* npu_resolve(const FrDevice* device, FrBuffer buffer, int64_t begin, int64_t end);

#endif

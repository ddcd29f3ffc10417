/* Copies between the host and a device. These fill the slots of FrPlugin with the same names. */
#ifndef NPU_COPIES_H
#define NPU_COPIES_H

#include <ferrule/extension.h>

FrCode npu_copy_to_device(FrDevice* device, FrStream* stream, FrBuffer buffer, int64_t offset,
                          const void* source, int64_t size, FrError* error);
FrCode npu_copy_to_host(FrDevice* device, FrStream* stream, FrBuffer buffer, int64_t offset,
                        void* target, int64_t size, FrError* error);

#endif

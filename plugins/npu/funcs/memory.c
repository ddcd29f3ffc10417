#include "funcs/memory.h"

#include <stdlib.h>

#include "funcs/threads.h"

#define DEVICE_COUNT 2

/* The header of an allocation. Its bytes follow. */
typedef struct Allocation {
  const FrDevice* device;
  int64_t size;
  struct Allocation* previous;
  struct Allocation* next;
} Allocation;

struct FrDevice {
  int64_t used;
  Allocation allocations; /* The head of a circular list. */
};

static Monitor* driver_lock; /* Guards the devices and the capacity. */
static FrDevice devices[DEVICE_COUNT];
static int64_t capacity = (int64_t)4 << 30;

/* A handle is an address with every bit flipped, so host code that dereferences one crashes. */
static FrBuffer handle_of(Allocation* allocation) { return ~(FrBuffer)(uintptr_t)allocation; }
static Allocation* allocation_of(FrBuffer buffer) { return (Allocation*)(uintptr_t)~buffer; }

FrCode npu_start_driver(FrError* error) {
  driver_lock = monitor_create();
  return driver_lock != NULL ? FR_OK
                             : fr_fail(error, FR_OUT_OF_MEMORY, "the host is out of memory");
}

FrCode npu_count_devices(int32_t* count, FrError* error) {
  (void)error;
  *count = DEVICE_COUNT;
  return FR_OK;
}

FrCode npu_open_device(int32_t index, FrDevice** device, FrError* error) {
  (void)error;
  Allocation* head = &devices[index].allocations;
  head->previous = head->next = head;
  *device = &devices[index];
  return FR_OK;
}

void npu_close_device(FrDevice* device) {
  Allocation* allocation = device->allocations.next;
  while (allocation != &device->allocations) {
    Allocation* next = allocation->next;
    npu_deallocate(device, handle_of(allocation));
    allocation = next;
  }
}

FrCode npu_allocate(FrDevice* device, int64_t size, FrBuffer* buffer, FrError* error) {
  monitor_lock(driver_lock);
  const int fits = size <= capacity - device->used;
  Allocation* allocation = fits ? malloc(sizeof *allocation + (size_t)size) : NULL;
  if (allocation != NULL) {
    Allocation* head = &device->allocations;
    *allocation = (Allocation){device, size, head, head->next};
    head->next->previous = allocation;
    head->next = allocation;
    device->used += size;
    *buffer = handle_of(allocation);
  }
  monitor_unlock(driver_lock);
  return allocation != NULL ? FR_OK : fr_fail(error, FR_OUT_OF_MEMORY, "out of device memory");
}

void npu_deallocate(FrDevice* device, FrBuffer buffer) {
  Allocation* allocation = allocation_of(buffer);
  monitor_lock(driver_lock);
  allocation->previous->next = allocation->next;
  allocation->next->previous = allocation->previous;
  device->used -= allocation->size;
  monitor_unlock(driver_lock);
  free(allocation);
}

FrCode npu_total_memory(FrDevice* device, int64_t* size, FrError* error) {
  (void)device;
  (void)error;
  monitor_lock(driver_lock);
  *size = capacity;
  monitor_unlock(driver_lock);
  return FR_OK;
}

void npu_set_capacity(int64_t size) {
  monitor_lock(driver_lock);
  capacity = size;
  monitor_unlock(driver_lock);
}

char* npu_resolve(const FrDevice* device, FrBuffer buffer, int64_t begin, int64_t end) {
  Allocation* allocation = allocation_of(buffer);
  if (allocation->device != device || begin < 0 || end > allocation->size) return NULL;
  return (char*)(allocation + 1);
}

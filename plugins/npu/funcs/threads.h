/* Portable threads and locks, for POSIX and Windows. Creation returns NULL on failure. */
#ifndef NPU_THREADS_H
#define NPU_THREADS_H

#include <stdint.h>

/* A mutex with a condition variable. */
typedef struct Monitor Monitor;

Monitor* monitor_create(void);
void monitor_destroy(Monitor* monitor);
void monitor_lock(Monitor* monitor);
void monitor_unlock(Monitor* monitor);
void monitor_wake_all(Monitor* monitor);

/* Unlocks until woken or timed out, then locks again. Spurious wake-ups are possible. */
void monitor_wait(Monitor* monitor, int64_t timeout_ns);
#define FOREVER (-1)

typedef struct Thread Thread;

Thread* thread_start(void (*run)(void*), void* argument);
void thread_join(Thread* thread); /* Also frees it. */

#endif

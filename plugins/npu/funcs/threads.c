#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier): POSIX asks for it. */

#include "funcs/threads.h"

#include <stdlib.h>

#ifdef _WIN32
#include <windows.h>

struct Monitor {
  SRWLOCK mutex;
  CONDITION_VARIABLE changed;
};

struct Thread {
  HANDLE handle;
  void (*run)(void*);
  void* argument;
};

Monitor* monitor_create(void) { return calloc(1, sizeof(Monitor)); }
void monitor_destroy(Monitor* monitor) { free(monitor); }
void monitor_lock(Monitor* monitor) { AcquireSRWLockExclusive(&monitor->mutex); }
void monitor_unlock(Monitor* monitor) { ReleaseSRWLockExclusive(&monitor->mutex); }
void monitor_wake_all(Monitor* monitor) { WakeAllConditionVariable(&monitor->changed); }

void monitor_wait(Monitor* monitor, int64_t timeout_ns) {
  /* Rounded up, or a short wait would spin. One of over 24 days ends early. */
  const int64_t whole = (timeout_ns / 1000000) + (timeout_ns % 1000000 > 0);
  const DWORD ms = timeout_ns == FOREVER ? INFINITE : (DWORD)(whole < MAXLONG ? whole : MAXLONG);
  SleepConditionVariableSRW(&monitor->changed, &monitor->mutex, ms, 0);
}

static DWORD WINAPI enter(void* thread) {
  ((Thread*)thread)->run(((Thread*)thread)->argument);
  return 0;
}

static int spawn(Thread* thread) {
  thread->handle = CreateThread(NULL, 0, enter, thread, 0, NULL);
  return thread->handle != NULL;
}

void thread_join(Thread* thread) {
  WaitForSingleObject(thread->handle, INFINITE);
  CloseHandle(thread->handle);
  free(thread);
}

#else
#include <pthread.h>
#include <time.h>

struct Monitor {
  pthread_mutex_t mutex;
  pthread_cond_t changed;
};

struct Thread {
  pthread_t handle;
  void (*run)(void*);
  void* argument;
};

Monitor* monitor_create(void) {
  Monitor* monitor = malloc(sizeof *monitor);
  if (monitor == NULL) return NULL;
  pthread_mutex_init(&monitor->mutex, NULL);
  pthread_cond_init(&monitor->changed, NULL);
  return monitor;
}

void monitor_destroy(Monitor* monitor) {
  pthread_cond_destroy(&monitor->changed);
  pthread_mutex_destroy(&monitor->mutex);
  free(monitor);
}

void monitor_lock(Monitor* monitor) { pthread_mutex_lock(&monitor->mutex); }
void monitor_unlock(Monitor* monitor) { pthread_mutex_unlock(&monitor->mutex); }
void monitor_wake_all(Monitor* monitor) { pthread_cond_broadcast(&monitor->changed); }

void monitor_wait(Monitor* monitor, int64_t timeout_ns) {
  if (timeout_ns == FOREVER) {
    pthread_cond_wait(&monitor->changed, &monitor->mutex);
    return;
  }
  struct timespec deadline;
  clock_gettime(CLOCK_REALTIME, &deadline);
  const int64_t ns = deadline.tv_nsec + timeout_ns;
  deadline.tv_sec += ns / 1000000000;
  deadline.tv_nsec = ns % 1000000000;
  pthread_cond_timedwait(&monitor->changed, &monitor->mutex, &deadline);
}

static void* enter(void* thread) {
  ((Thread*)thread)->run(((Thread*)thread)->argument);
  return NULL;
}

static int spawn(Thread* thread) {
  return pthread_create(&thread->handle, NULL, enter, thread) == 0;
}

void thread_join(Thread* thread) {
  pthread_join(thread->handle, NULL);
  free(thread);
}

#endif

Thread* thread_start(void (*run)(void*), void* argument) {
  Thread* thread = malloc(sizeof *thread);
  if (thread == NULL) return NULL;
  thread->run = run;
  thread->argument = argument;
  if (spawn(thread)) return thread;
  free(thread);
  return NULL;
}

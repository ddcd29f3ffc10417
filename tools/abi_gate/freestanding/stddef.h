/* Stands in for the system's header, so that the result depends on the target and not the host. */
#pragma once

typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;

#define NULL 0
#define offsetof(type, field) __builtin_offsetof(type, field)

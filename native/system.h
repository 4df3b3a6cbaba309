/* What the runtime asks of an operating system beyond POSIX. linux.c answers for Linux. */
#ifndef TVMFRONT_SYSTEM_H
#define TVMFRONT_SYSTEM_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The cores this process may keep busy. `root` goes before paths, and is "" except in tests. */
int32_t tvf_usable_cores(const char *root);
/* Lets new threads use all the process's cores, even if OpenMP has bound their creator to one. */
void tvf_unbind_threads(const pthread_t *, int32_t count);
void tvf_name_thread(pthread_t, const char *name);
void tvf_prefer_huge_pages(void *memory, size_t bytes);
/* From a clock that is quick to read, and may lag by a few of them. */
int64_t tvf_rough_milliseconds(void);
/* Whether an Arm CPU has "neon" or "dotprod". */
bool tvf_arm_has(const char *feature);
/* The GPU drivers' libraries, for dlopen. */
extern const char tvf_cuda_library[], tvf_opencl_library[], tvf_vulkan_library[];

#endif

/* The CPU as a device, so that code written for device arrays and events runs on it too. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "device.h"

static tvf_problem count(int32_t *devices) {
    *devices = 1;
    return NULL;
}

static tvf_problem describe(int32_t index, tvf_device_info *info) {
    strcpy(info->name, "the CPU");
    info->memory_bytes = info->max_allocation =
        (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    return NULL;
}

static tvf_problem open_queue(int32_t index, void **queue) {
    static char nothing;
    *queue = &nothing;
    return NULL;
}

static tvf_problem allocate(void *queue, int64_t bytes, void **memory) {
    return posix_memalign(memory, 64, (size_t)bytes) ? "the system refused" : NULL;
}

static void release(void *queue, void *memory) { free(memory); }

static tvf_problem write_memory(void *queue, void *memory, const void *host, int64_t bytes) {
    memmove(memory, host, (size_t)bytes);
    return NULL;
}

static tvf_problem copy(void *queue, void *to, void *from, int64_t bytes) {
    return write_memory(queue, to, from, bytes);
}

static tvf_problem flush(void *queue, bool wait) { return NULL; }

static tvf_problem record(void *queue, void **event) {
    if (!(*event = malloc(sizeof(struct timespec)))) return "the host is out of memory";
    clock_gettime(CLOCK_MONOTONIC, *event);
    return NULL;
}

static tvf_problem reached(void *queue, void *event, bool wait, bool *done) {
    *done = true;
    return NULL;
}

static tvf_problem elapsed(void *queue, void *start, void *end, double *seconds) {
    const struct timespec *a = start, *b = end;
    *seconds = (double)(b->tv_sec - a->tv_sec) + 1e-9 * (double)(b->tv_nsec - a->tv_nsec);
    return NULL;
}

const tvf_driver tvf_host_driver = {.has_addresses = true,
                                    .count = count,
                                    .describe = describe,
                                    .open = open_queue,
                                    .allocate = allocate,
                                    .release = release,
                                    .write = write_memory,
                                    .read = copy,
                                    .copy = copy,
                                    .flush = flush,
                                    .record = record,
                                    .reached = reached,
                                    .elapsed = elapsed,
                                    .forget = release};

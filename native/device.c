/* A device's lock and its pool of memory. The queue is in order, so a buffer is free for the next
   piece of work as soon as the last one that uses it has been queued. */
#define _GNU_SOURCE
#include "device.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SMALLEST_BUFFER = 256, MOST_DRIVERS = 8 };

static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
/* How many forks away from the first process this one is, and where each driver was loaded. */
static uint32_t process;
static struct {
    const tvf_driver *driver;
    uint32_t process;
} loaded[MOST_DRIVERS];

static const char FORKED[] = "its driver was started before this process was forked, and drivers "
                             "do not survive a fork; use multiprocessing's \"spawn\" method";

static void note_fork(void) {
    pthread_mutex_init(&loading, NULL);
    process++;
}

__attribute__((constructor)) static void handle_forks(void) {
    pthread_atfork(NULL, NULL, note_fork);
}

tvf_problem tvf_describe_problem(const char *format, ...) {
    static _Thread_local char kept[1024];
    char text[sizeof kept]; /* An argument may be the previous problem. */
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    return strcpy(kept, text);
}

tvf_problem tvf_count_devices(const tvf_driver *driver, int32_t *devices) {
    pthread_mutex_lock(&loading);
    int n = 0;
    while (loaded[n].driver && loaded[n].driver != driver) n++;
    tvf_problem problem =
        loaded[n].driver && loaded[n].process != process ? FORKED : driver->count(devices);
    if (!problem) loaded[n].driver = driver, loaded[n].process = process;
    pthread_mutex_unlock(&loading);
    return problem;
}

static void make_lock(tvf_device *device) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    /* A plug-in's Python code can free an array in the middle of a call. */
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&device->lock, &attributes);
    pthread_mutexattr_destroy(&attributes);
    device->process = process;
}

tvf_device *tvf_new_device(const tvf_driver *driver, int32_t index, const tvf_device_info *info) {
    tvf_device *device = calloc(1, sizeof *device);
    if (!device) return NULL;
    device->driver = driver, device->index = index, device->info = *info;
    make_lock(device);
    return device;
}

tvf_problem tvf_lock(tvf_device *device) {
    if (device->process != process) {
        if (device->driver != &tvf_host_driver) return FORKED;
        make_lock(device);
    }
    pthread_mutex_lock(&device->lock);
    tvf_problem problem =
        device->queue ? NULL : device->driver->open(device->index, &device->queue);
    if (problem) tvf_unlock(device);
    return problem;
}

void tvf_unlock(tvf_device *device) { pthread_mutex_unlock(&device->lock); }

/* Sizes go up in eighths of a power of two, so at most an eighth is wasted. */
static int size_class(int64_t bytes, int64_t *rounded) {
    uint64_t last = (uint64_t)(bytes < SMALLEST_BUFFER ? SMALLEST_BUFFER : bytes) - 1;
    int shift = 60 - __builtin_clzll(last);
    *rounded = (int64_t)((last >> shift) + 1) << shift;
    return 8 * shift + (int)(last >> shift & 7);
}

static void destroy(tvf_device *device, tvf_buffer *buffer) {
    device->driver->release(device->queue, buffer->memory);
    free(buffer);
}

void tvf_empty_pool(tvf_device *device) {
    for (int n = 0; n < TVF_SIZE_CLASSES; n++)
        for (tvf_buffer *old; (old = device->idle[n]);) {
            device->idle[n] = old->next;
            device->idle_bytes -= old->bytes;
            destroy(device, old);
        }
}

void tvf_delete_device(tvf_device *device) {
    if (device->queue) {
        device->driver->flush(device->queue, true);
        if (device->status) destroy(device, device->status);
        tvf_empty_pool(device);
        device->driver->close(device->index, device->queue);
    }
    pthread_mutex_destroy(&device->lock);
    free(device);
}

static tvf_problem poison(tvf_device *device, tvf_buffer *buffer) {
    char *bytes = malloc((size_t)buffer->bytes);
    if (!bytes) return NULL;
    memset(bytes, 0xA5, (size_t)buffer->bytes);
    tvf_problem problem =
        device->driver->write(device->queue, buffer->memory, bytes, buffer->bytes);
    if (!problem) problem = device->driver->flush(device->queue, true);
    free(bytes);
    return problem;
}

static tvf_problem create(tvf_device *device, tvf_buffer *fresh) {
    /* Some drivers promise any amount, and fail when it is touched. */
    int64_t room = device->info.memory_bytes - device->used_bytes - fresh->bytes;
    if (room < 0) return "that is more than it has left";
    if (room < device->idle_bytes) tvf_empty_pool(device);
    if (!device->driver->allocate(device->queue, fresh->bytes, &fresh->memory)) return NULL;
    tvf_empty_pool(device);
    return device->driver->allocate(device->queue, fresh->bytes, &fresh->memory);
}

tvf_problem tvf_take_buffer(tvf_device *device, int64_t wanted, tvf_buffer **found) {
    int64_t most = device->info.max_allocation, bytes;
    if (wanted > most)
        return tvf_describe_problem("out of memory: cannot allocate %" PRId64
                                    " bytes, since one array on it is limited to %" PRId64,
                                    wanted, most);
    tvf_buffer **idle = &device->idle[size_class(wanted, &bytes)],
               *buffer = tvf_paranoid ? NULL : *idle;
    if (buffer) {
        *idle = buffer->next;
        device->idle_bytes -= buffer->bytes;
    } else {
        if (!(buffer = calloc(1, sizeof *buffer))) return "the host is out of memory";
        buffer->bytes = tvf_paranoid   ? (wanted ? (wanted + 3) & -4 : 8)
                        : bytes < most ? bytes
                                       : most;
        tvf_problem problem = create(device, buffer);
        if (problem) {
            free(buffer);
            return tvf_describe_problem("out of memory: cannot allocate %" PRId64
                                        " bytes, with %" PRId64 " of %" PRId64 " in use (%s)",
                                        wanted, device->used_bytes, device->info.memory_bytes,
                                        problem);
        }
        if (tvf_paranoid && (problem = poison(device, buffer))) {
            destroy(device, buffer);
            return problem;
        }
    }
    device->used_bytes += buffer->bytes;
    *found = buffer;
    return NULL;
}

void tvf_return_buffer(tvf_device *device, tvf_buffer *buffer, bool reusable) {
    int64_t rounded;
    tvf_buffer **idle = &device->idle[size_class(buffer->bytes, &rounded)];
    bool whole = buffer->bytes == rounded || buffer->bytes == device->info.max_allocation;
    device->used_bytes -= buffer->bytes;
    if (!reusable || !whole || device->idle_bytes + buffer->bytes > device->info.memory_bytes / 4) {
        destroy(device, buffer);
        return;
    }
    buffer->next = *idle;
    *idle = buffer;
    device->idle_bytes += buffer->bytes;
}

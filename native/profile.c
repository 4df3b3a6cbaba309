/* The log that a kernel writes when it has been built for profiling. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

#include "runtime.h"

static tvf_note_row *rows;
static int64_t room;
static _Atomic int64_t used;

int64_t tvf_use_log(tvf_note_row *log, int64_t capacity) {
    rows = log, room = capacity;
    return atomic_exchange(&used, 0);
}

int32_t tvf_note(tvf_call *call, int64_t kind, int64_t subject, int64_t value) {
    (void)call;
    int64_t n = atomic_fetch_add_explicit(&used, 1, memory_order_relaxed);
    if (n >= room) return 0;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    int64_t nanoseconds = now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
    rows[n] = (tvf_note_row){nanoseconds, (int64_t)pthread_self(), kind, subject, value};
    return 0;
}

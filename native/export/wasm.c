/* Stands in for pool.c, workspace.c and lifetime.c in WebAssembly, which has one thread. */
#include <inttypes.h>
#include <stdlib.h>

#include "entry.h"

enum { ALIGNMENT = 64 };

/* Comes ALIGNMENT bytes before its memory. */
typedef struct block {
    struct block *next;
    uint64_t number;
} block;

static block *used; /* the latest first */
static uint64_t allocations;

void tvf_enter(bool alone) { tvf_own_error()->status = TVF_OK; }

void tvf_leave(void) {}

int32_t tvf_thread_count(void) { return 1; }

int32_t tvf_share(tvf_task task, void *context, int64_t count, int64_t work) {
    return count > 0 ? task(context, 0, count) : 0;
}

int32_t tvf_place(tvf_task task, void *context, int64_t count, const int64_t *tiles) {
    for (int64_t n = 0; n < count; n++)
        if (task(context, n, n + 1)) return 1;
    return 0;
}

void *tvf_allocate(tvf_call *call, int64_t bytes) {
    size_t total = ((size_t)(bytes < 1 ? 1 : bytes) + 2 * ALIGNMENT - 1) & -(size_t)ALIGNMENT;
    block *fresh = bytes > INT32_MAX ? NULL : aligned_alloc(ALIGNMENT, total);
    if (!fresh) {
        tvf_set_error(call, TVF_NO_MEMORY, "cannot allocate %" PRId64 " bytes", bytes);
        return NULL;
    }
    *fresh = (block){used, allocations++};
    used = fresh;
    return (char *)fresh + ALIGNMENT;
}

int32_t tvf_release(tvf_call *call, void *memory) {
    block **link = &used, *old = (block *)((char *)memory - ALIGNMENT);
    while (*link != old) link = &(*link)->next;
    *link = old->next;
    free(old);
    return 0;
}

uint64_t tvf_workspace_mark(void) { return allocations; }

void tvf_release_since(uint64_t mark) {
    while (used && used->number >= mark) tvf_release(NULL, (char *)used + ALIGNMENT);
}

/* wasi-libc's snprintf brings in stderr, which is never used. With these in place of the host's
   functions, the module imports nothing. */
enum { NOT_SUPPORTED = 52 };
#define WASI(name) int32_t __imported_wasi_snapshot_preview1_##name
WASI(fd_close)(int32_t file) { return NOT_SUPPORTED; }
WASI(fd_seek)(int32_t file, int64_t offset, int32_t whence, int32_t to) { return NOT_SUPPORTED; }
WASI(fd_write)(int32_t file, int32_t parts, int32_t count, int32_t to) { return NOT_SUPPORTED; }

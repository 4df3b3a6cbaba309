/* Temporary memory. Each thread keeps its blocks between calls, so a warm call never allocates. */
#define _GNU_SOURCE
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime.h"
#include "system.h"

#define ALIGNMENT 64
#define HUGE_PAGE (INT64_C(2) << 20)
/* What one thread may keep while it is not using it. */
#define MOST_KEPT_BYTES (INT64_C(1) << 30)

typedef struct block {
    struct block *next;
    char *memory;
    int64_t bytes;
    uint64_t number;
    char *mapping; /* NULL if it came from malloc */
    size_t mapped_bytes;
} block;

typedef struct workspace {
    block *used, *idle; /* the latest first */
    int64_t idle_bytes;
    uint64_t allocations;
    struct workspace *next;
    bool is_listed;
} workspace;

static _Thread_local workspace mine;
/* Every thread that has had a block. Once the key is gone, or if there was none, none is added. */
static pthread_mutex_t listing = PTHREAD_MUTEX_INITIALIZER;
static workspace *listed;
static pthread_key_t at_thread_exit;
static bool has_key;

static void destroy(block *old) {
    if (old->mapping) munmap(old->mapping, old->mapped_bytes);
    else free(old->memory);
    free(old);
}

static void drop_idle(workspace *own, int64_t smaller_than) {
    for (block **link = &own->idle, *old; (old = *link);) {
        if (old->bytes >= smaller_than) {
            link = &old->next;
            continue;
        }
        *link = old->next;
        own->idle_bytes -= old->bytes;
        destroy(old);
    }
}

static void enlist(workspace *own) {
    pthread_mutex_lock(&listing);
    if (has_key && !own->is_listed && !pthread_setspecific(at_thread_exit, own)) {
        own->next = listed, own->is_listed = true;
        listed = own;
    }
    pthread_mutex_unlock(&listing);
}

static void unlist(workspace **link) {
    workspace *old = *link;
    *link = old->next;
    old->is_listed = false;
    drop_idle(old, INT64_MAX);
}

static void end_thread(void *own) {
    pthread_mutex_lock(&listing);
    workspace **link = &listed;
    while (*link && *link != own) link = &(*link)->next;
    if (*link) unlist(link);
    pthread_mutex_unlock(&listing);
}

void tvf_drop_workspaces(void) {
    pthread_mutex_lock(&listing);
    if (has_key) pthread_key_delete(at_thread_exit);
    has_key = false;
    while (listed) unlist(&listed);
    pthread_mutex_unlock(&listing);
}

/* A child has only the thread that forked. */
static void forget_other_threads(void) {
    pthread_mutex_init(&listing, NULL);
    listed = has_key ? pthread_getspecific(at_thread_exit) : NULL;
    if (listed) listed->next = NULL;
}

__attribute__((constructor)) static void handle_thread_exits(void) {
    has_key = !pthread_key_create(&at_thread_exit, end_thread);
    pthread_atfork(NULL, NULL, forget_other_threads);
}

static void map(block *fresh, int64_t slack) {
    fresh->mapped_bytes = (size_t)(fresh->bytes + slack);
    void *pages =
        mmap(NULL, fresh->mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    fresh->mapping = pages == MAP_FAILED ? NULL : pages;
}

static char *round_up(char *address, int64_t unit) {
    return address + (-(uintptr_t)address & (uintptr_t)(unit - 1));
}

static block *create(int64_t bytes) {
    block *fresh = calloc(1, sizeof *fresh);
    if (!fresh) return NULL;
    fresh->bytes = bytes;
    if (tvf_paranoid) {
        int64_t page = sysconf(_SC_PAGESIZE);
        map(fresh, 2 * page);
        if (fresh->mapping) {
            char *guard = round_up(fresh->mapping + bytes, page);
            mprotect(guard, (size_t)page, PROT_NONE);
            fresh->memory = memset(guard - bytes, 0xA5, (size_t)bytes);
        }
    } else if (bytes >= HUGE_PAGE) {
        map(fresh, HUGE_PAGE);
        if (fresh->mapping) {
            fresh->memory = round_up(fresh->mapping, HUGE_PAGE);
            tvf_prefer_huge_pages(fresh->memory, (size_t)bytes);
        }
    } else {
        fresh->memory = aligned_alloc(ALIGNMENT, (size_t)bytes);
    }
    if (fresh->memory) return fresh;
    free(fresh);
    return NULL;
}

static block *take_idle(workspace *own, int64_t bytes) {
    block **best = NULL;
    for (block **link = &own->idle; *link; link = &(*link)->next)
        if ((*link)->bytes >= bytes && (!best || (*link)->bytes < (*best)->bytes)) best = link;
    if (!best) return NULL;
    block *found = *best;
    *best = found->next;
    own->idle_bytes -= found->bytes;
    return found;
}

void *tvf_allocate(tvf_call *call, int64_t wanted) {
    workspace *own = &mine;
    int64_t unit = tvf_paranoid ? 8 : ALIGNMENT;
    int64_t bytes = wanted < unit           ? unit
                    : wanted > TVF_MAX_SIZE ? TVF_MAX_SIZE
                                            : (wanted + unit - 1) & -unit;
    block *found = tvf_paranoid ? NULL : take_idle(own, bytes);
    if (!found) {
        /* The new block serves whatever the smaller ones did. */
        drop_idle(own, bytes);
        enlist(own);
        found = wanted > TVF_MAX_SIZE ? NULL : create(bytes);
    }
    if (!found) {
        tvf_set_error(call, TVF_NO_MEMORY,
                      "cannot allocate %" PRId64
                      " bytes for an intermediate or a copy of a strided "
                      "array; compute_at and compute_inline make intermediates smaller",
                      wanted);
        return NULL;
    }
    found->number = own->allocations++;
    found->next = own->used;
    own->used = found;
    return found->memory;
}

static void give_back(workspace *own, block **link) {
    block *old = *link;
    *link = old->next;
    if (tvf_paranoid || own->idle_bytes + old->bytes > MOST_KEPT_BYTES) {
        destroy(old);
        return;
    }
    old->next = own->idle;
    own->idle = old;
    own->idle_bytes += old->bytes;
}

int32_t tvf_release(tvf_call *call, void *memory) {
    (void)call;
    workspace *own = &mine;
    block **link = &own->used;
    while ((*link)->memory != memory) link = &(*link)->next;
    give_back(own, link);
    return 0;
}

uint64_t tvf_workspace_mark(void) { return mine.allocations; }

void tvf_release_since(uint64_t mark) {
    workspace *own = &mine;
    while (own->used && own->used->number >= mark) give_back(own, &own->used);
}

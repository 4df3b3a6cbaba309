/* Keeps calls apart from changes to the thread pool, and leaves nothing behind at dlclose. */
#define _GNU_SOURCE
#include <pthread.h>

#include "entry.h"

/* Otherwise overlapping calls could keep a writer out for ever. */
#ifdef PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP
#define UNLOCKED PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP
#else
#define UNLOCKED PTHREAD_RWLOCK_INITIALIZER
#endif

static pthread_rwlock_t calls = UNLOCKED;

void tvf_enter(bool alone) {
    (alone ? pthread_rwlock_wrlock : pthread_rwlock_rdlock)(&calls);
    tvf_own_error()->status = TVF_OK;
}

void tvf_leave(void) { pthread_rwlock_unlock(&calls); }

int tvf_set_threads(int count) {
    if (count < 0 || count > TVF_MOST_THREADS)
        return tvf_refuse(TVF_BAD_CALL, tvf_library_name,
                          "the thread count must be from 1 to 1024, or 0 for the default, not %d",
                          count);
    tvf_enter(true);
    tvf_stop_threads();
    tvf_choose_thread_count(count);
    tvf_leave();
    return TVF_OK;
}

static void forget_calls(void) { calls = (pthread_rwlock_t)UNLOCKED; }

__attribute__((constructor)) static void handle_forks(void) {
    pthread_atfork(NULL, NULL, forget_calls);
}

/* This also runs at exit, when another thread may be in a call, or may yet start one. */
__attribute__((destructor)) static void unload(void) {
    if (pthread_rwlock_trywrlock(&calls)) return;
    if (tvf_close_device) tvf_close_device();
    tvf_stop_threads();
    tvf_drop_workspaces();
    tvf_leave();
}

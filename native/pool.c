/* The thread pool.
 *
 * A caller posts its loop and starts on it at once; workers join whichever posted loop has the
 * fewest helpers. So a call never waits for a worker to wake, and concurrent callers share the
 * pool. Workers spin briefly between loops, then sleep. No thread is pinned to a core.
 * A tile map is the exception to the sharing: each of its iterations waits for its own thread. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "runtime.h"
#include "system.h"

enum {
    STACK_BYTES = 8 << 20,
    SPIN_NANOSECONDS = 200 * 1000,
    /* In cycles. Below this, handing over the work costs about as much as doing it. */
    LEAST_SHARED_WORK = 20 * 1000,
    MOST_STRETCHES = 16,
};

bool tvf_paranoid;

/* The iterations that are left of a part of a loop. Each has a cache line to itself. */
typedef struct {
    _Alignas(64) _Atomic int64_t next;
    int64_t end;
} stretch;

typedef struct job {
    tvf_task task;
    void *context;
    int64_t count, least_part, shares;
    stretch *stretches;
    int32_t stretch_count;
    _Atomic bool all_taken;
    _Atomic int32_t helpers, failed;
    struct job *later;
    /* Of a tile map. The lock guards `awaited`: the workers that have yet to start their tiles. */
    const int64_t *tiles;
    int32_t threads;
    bool *awaited;
} job;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t posted, finished;
    job *jobs;
    _Atomic uint32_t postings;
    int32_t workers, sleepers;
    bool started, stopping;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER,
          .posted = PTHREAD_COND_INITIALIZER,
          .finished = PTHREAD_COND_INITIALIZER};

static pthread_t worker_threads[TVF_MOST_THREADS];
static _Atomic int32_t thread_count;
static int32_t chosen_count;

void tvf_choose_thread_count(int32_t count) { thread_count = chosen_count = count; }

/* joblib and Dask set this in their workers. It may list a count for each level of nesting. It is
 * not our variable, so what is not a count is ignored. */
static long openmp_thread_count(void) {
    const char *setting = getenv("OMP_NUM_THREADS");
    if (!setting) return 0;
    char *end;
    long count = strtol(setting, &end, 10);
    end += strspn(end, " \t");
    return count > 0 && (!*end || *end == ',') ? count : 0;
}

int32_t tvf_thread_count(void) {
    int32_t count = atomic_load_explicit(&thread_count, memory_order_relaxed);
    if (count) return count;
    const char *setting = getenv("TVMFRONT_NUM_THREADS");
    if (setting && *setting) {
        char *end;
        long wanted = strtol(setting, &end, 10);
        count = *end || wanted < 1 || wanted > TVF_MOST_THREADS ? 0 : (int32_t)wanted;
    } else {
        long wanted = openmp_thread_count();
        if (!wanted) wanted = tvf_usable_cores("");
        count = wanted > TVF_MOST_THREADS ? TVF_MOST_THREADS : (int32_t)wanted;
    }
    return thread_count = count;
}

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* The lock is held only for moments, so sleeping on it would cost more than waiting. */
static void lock_pool(void) {
    for (int n = 0; n < 200; n++, relax())
        if (pthread_mutex_trylock(&pool.lock) == 0) return;
    pthread_mutex_lock(&pool.lock);
}

/* Waits a moment, and says whether there is time left to spin. */
static bool spin(int64_t since) {
    for (int n = 0; n < 16; n++) relax();
    int64_t spent = nanoseconds() - since;
    if (spent > SPIN_NANOSECONDS / 10)
        sched_yield(); /* The thread we wait for may need this core. */
    return spent < SPIN_NANOSECONDS;
}

/* Parts shrink as a stretch runs out, so that threads finish together. */
static void work_on_stretch(job *loop, stretch *own) {
    int64_t begin = own->next;
    while (begin < own->end && !loop->failed) {
        int64_t left = own->end - begin, part = left / loop->shares;
        if (part < loop->least_part) part = left < loop->least_part ? left : loop->least_part;
        if (!atomic_compare_exchange_weak(&own->next, &begin, begin + part)) continue;
        if (loop->task(loop->context, begin, begin + part)) loop->failed = 1;
        begin = own->next;
    }
}

/* A thread starts each loop at the same place, so what it wrote in one is in its cache for the
 * next. Then it helps with the other stretches. */
static void work_on(job *loop, int32_t thread) {
    for (int32_t n = 0; n < loop->stretch_count; n++)
        work_on_stretch(loop, &loop->stretches[(thread + n) % loop->stretch_count]);
    loop->all_taken = true;
}

static void work_on_own_tiles(job *map, int32_t thread) {
    for (int64_t n = 0; n < map->count && !map->failed; n++)
        if (map->tiles[n] % map->threads == thread && map->task(map->context, n, n + 1))
            map->failed = 1;
}

static job *neediest_job(int32_t thread) {
    job *best = NULL;
    for (job *loop = pool.jobs; loop; loop = loop->later) {
        if (loop->tiles) {
            if (thread < loop->threads && loop->awaited[thread]) return loop;
        } else if (!loop->all_taken && (!best || loop->helpers < best->helpers)) {
            best = loop;
        }
    }
    return best;
}

/* Called, and returns, with the lock held. */
static void await_posting(void) {
    uint32_t seen = pool.postings;
    pthread_mutex_unlock(&pool.lock);
    for (int64_t since = nanoseconds(); pool.postings == seen && spin(since);) {}
    lock_pool();
    pool.sleepers++;
    while (pool.postings == seen) pthread_cond_wait(&pool.posted, &pool.lock);
    pool.sleepers--;
}

static _Thread_local bool is_worker;

bool tvf_is_worker(void) { return is_worker; }

static void *worker(void *number) {
    is_worker = true;
    int32_t thread = (int32_t)(intptr_t)number;
    lock_pool();
    while (!pool.stopping) {
        job *loop = neediest_job(thread);
        if (!loop) {
            await_posting();
            continue;
        }
        if (loop->tiles) loop->awaited[thread] = false; /* It is counted already. */
        else loop->helpers++;
        pthread_mutex_unlock(&pool.lock);
        if (loop->tiles) work_on_own_tiles(loop, thread);
        else work_on(loop, thread);
        bool last = --loop->helpers == 0; /* From here on the job may be gone. */
        lock_pool();
        if (last) pthread_cond_broadcast(&pool.finished);
    }
    pthread_mutex_unlock(&pool.lock);
    return NULL;
}

void tvf_stop_threads(void) {
    lock_pool();
    pool.stopping = true;
    pool.postings++;
    pthread_cond_broadcast(&pool.posted);
    pthread_mutex_unlock(&pool.lock);
    while (pool.workers) pthread_join(worker_threads[--pool.workers], NULL);
    pool.started = pool.stopping = false;
}

/* A child has none of the threads, and one of them may have held the lock. */
static void forget_pool(void) {
    pthread_mutex_init(&pool.lock, NULL);
    pthread_cond_init(&pool.posted, NULL);
    pthread_cond_init(&pool.finished, NULL);
    pool.jobs = NULL;
    pool.workers = pool.sleepers = 0;
    pool.started = pool.stopping = false;
    thread_count = chosen_count;
}

__attribute__((constructor)) static void handle_forks(void) {
    pthread_atfork(NULL, NULL, forget_pool);
}

/* If the system refuses threads, the caller does more of the work itself. */
static void start_workers(int32_t wanted) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    for (; pool.workers < wanted; pool.workers++) {
        void *number = (void *)(intptr_t)(pool.workers + 1);
        if (pthread_create(&worker_threads[pool.workers], &attributes, worker, number)) break;
        tvf_name_thread(worker_threads[pool.workers], "tvmfront");
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
    tvf_unbind_threads(worker_threads, pool.workers);
    pool.started = true;
}

static void assign_tiles(job *map) {
    map->threads = pool.workers + 1;
    memset(map->awaited, 0, (size_t)map->threads);
    for (int64_t n = 0; n < map->count; n++) {
        int64_t thread = map->tiles[n] % map->threads;
        map->helpers += thread && !map->awaited[thread];
        map->awaited[thread] = true;
    }
}

static void post(job *loop, int32_t threads) {
    lock_pool();
    if (!pool.started) start_workers(threads - 1);
    if (loop->tiles) assign_tiles(loop);
    loop->later = pool.jobs;
    pool.jobs = loop;
    pool.postings++;
    int64_t sleepers = pool.sleepers;
    int64_t useful = loop->tiles ? sleepers * loop->helpers : (loop->count - 1) / loop->least_part;
    pthread_mutex_unlock(&pool.lock);
    if (useful >= sleepers && sleepers) pthread_cond_broadcast(&pool.posted);
    else
        for (int64_t n = 0; n < useful && n < sleepers; n++) pthread_cond_signal(&pool.posted);
}

static void withdraw(job *loop) {
    lock_pool();
    job **link = &pool.jobs;
    while (*link != loop) link = &(*link)->later;
    *link = loop->later;
    pthread_mutex_unlock(&pool.lock);
}

static void await_helpers(job *loop) {
    for (int64_t since = nanoseconds(); loop->helpers && spin(since);) {}
    if (!loop->helpers) return;
    lock_pool();
    while (loop->helpers) pthread_cond_wait(&pool.finished, &pool.lock);
    pthread_mutex_unlock(&pool.lock);
}

int32_t tvf_share(tvf_task task, void *context, int64_t count, int64_t work) {
    if (count <= 0) return 0;
    if (tvf_paranoid) work = INT64_MAX;
    int32_t threads = count > 1 && work >= LEAST_SHARED_WORK ? tvf_thread_count() : 1;
    if (threads <= 1) return task(context, 0, count);
    stretch stretches[MOST_STRETCHES];
    job loop = {.task = task, .context = context, .count = count, .stretches = stretches};
    int32_t parts = loop.stretch_count = threads < MOST_STRETCHES ? threads : MOST_STRETCHES;
    loop.shares = 2 * ((threads + parts - 1) / parts);
    for (int64_t n = 0, begin = 0; n < parts; begin = stretches[n++].end) {
        atomic_init(&stretches[n].next, begin);
        stretches[n].end = begin + count / parts + (n < count % parts);
    }
    loop.least_part = 1 + count / (work / (LEAST_SHARED_WORK / 8));
    post(&loop, threads);
    if (tvf_paranoid) sched_yield();
    work_on(&loop, 0);
    withdraw(&loop);
    await_helpers(&loop);
    return loop.failed;
}

int32_t tvf_place(tvf_task task, void *context, int64_t count, const int64_t *tiles) {
    bool awaited[TVF_MOST_THREADS];
    job map = {.task = task, .context = context, .count = count, .tiles = tiles, .awaited = awaited};
    post(&map, tvf_thread_count());
    work_on_own_tiles(&map, 0);
    await_helpers(&map);
    withdraw(&map);
    return map.failed;
}

/* Devices: what a driver supplies, and what the runtime builds on it. */
#ifndef TVMFRONT_DEVICE_H
#define TVMFRONT_DEVICE_H

#include <pthread.h>

#include "runtime.h"

/* What went wrong, or NULL. It lasts until this thread's next problem. */
typedef const char *tvf_problem;
tvf_problem tvf_describe_problem(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define TVF_TRY(call)                \
    do {                             \
        tvf_problem found_ = (call); \
        if (found_) return found_;   \
    } while (0)

typedef struct {
    char name[256], arch[16];
    char features[256]; /* names from tvmfront/base/target.py, each followed by a space */
    int64_t max_threads, max_block[3], max_grid[3], shared_bytes, max_buffers;
    int64_t memory_bytes, max_allocation;
    int64_t multiprocessors; /* 0 unless schedules depend on it */
    bool is_software;
} tvf_device_info;

/* A queue runs its work in order. The runtime never calls one queue from two threads at once. */
typedef struct tvf_driver {
    /* Whether handles on memory are addresses, so that two buffers can overlap in part. */
    bool has_addresses;
    /* Loads the system's library, the first time. The most capable device comes first. */
    tvf_problem (*count)(int32_t *devices);
    tvf_problem (*describe)(int32_t index, tvf_device_info *);
    tvf_problem (*open)(int32_t index, void **queue);
    /* For an exported library that is unloaded: undo `open`, then `count`. `stop` may be NULL. */
    void (*close)(int32_t index, void *queue);
    void (*stop)(void);

    tvf_problem (*allocate)(void *queue, int64_t bytes, void **memory);
    /* Queued work may still be using it. */
    void (*release)(void *queue, void *memory);
    /* The host's memory is in use until the queue has got past the copy. */
    tvf_problem (*write)(void *queue, void *memory, const void *host, int64_t bytes);
    tvf_problem (*read)(void *queue, void *host, void *memory, int64_t bytes);
    tvf_problem (*copy)(void *queue, void *to, void *from, int64_t bytes);

    tvf_problem (*load)(void *queue, const tvf_device_code *, void **module);
    void (*unload)(void *queue, const tvf_device_code *, void *module);
    tvf_problem (*launch)(void *queue, void *module, int64_t number, const tvf_device_function *,
                          const int64_t *grid, const int64_t *arguments);
    /* Starts what has been queued, and with `wait`, sees it through. */
    tvf_problem (*flush)(void *queue, bool wait);

    tvf_problem (*record)(void *queue, void **event);
    tvf_problem (*reached)(void *queue, void *event, bool wait, bool *done);
    /* Between two events that have been reached. */
    tvf_problem (*elapsed)(void *queue, void *start, void *end, double *seconds);
    void (*forget)(void *queue, void *event);

    /* Only where other libraries have streams too. `stream` is the queue's own. */
    intptr_t (*stream)(void *queue);
    /* Sends the queue's work there, until it is given its own again. */
    void (*use_stream)(void *queue, intptr_t stream);
    /* What `second` gets from now on follows what `first` has so far. */
    tvf_problem (*order)(void *queue, intptr_t first, intptr_t second);
    tvf_problem (*wait_for_all)(void *queue);

    /* Only where the host can watch memory that a kernel writes. It has one address for both. */
    tvf_problem (*allocate_visible)(void *queue, int64_t bytes, void **memory);
    void (*release_visible)(void *queue, void *memory);
} tvf_driver;

/* What every GPU's driver has, under the names that its file gives them. */
#define TVF_GPU_FUNCTIONS                                                                       \
    .count = count, .describe = describe, .open = open_queue, .close = close_queue,             \
    .allocate = allocate, .release = release, .write = write_memory, .read = read_memory,       \
    .copy = copy, .load = load, .unload = unload, .launch = launch, .flush = flush,             \
    .record = record, .reached = reached, .elapsed = elapsed, .forget = forget

extern const tvf_driver tvf_host_driver, tvf_opencl_driver, tvf_vulkan_driver, tvf_cuda_driver;

/* device.c. Each of these needs the device's lock, apart from those that make and take it. */
typedef struct tvf_buffer {
    void *memory;
    int64_t bytes;
    struct tvf_buffer *next;
} tvf_buffer;

enum { TVF_SIZE_CLASSES = 8 * 64 };

typedef struct {
    const tvf_driver *driver;
    void *queue; /* NULL until the first lock */
    int32_t index;
    uint32_t process;
    tvf_device_info info;
    pthread_mutex_t lock;
    tvf_buffer *idle[TVF_SIZE_CLASSES];
    int64_t used_bytes, idle_bytes;
    tvf_buffer *status; /* where checks report in a call that waits; zeros between launches */
    /* The modules whose checks may have failed in other calls, and the first such failure. */
    struct tvf_module *watched;
    tvf_error late;
    /* Whether work has gone to other libraries' streams: ever, and since the last wait for all. */
    bool had_guests, guests_are_busy;
} tvf_device;

/* Call a driver's `count` through this, which is safe from several threads and after a fork. */
tvf_problem tvf_count_devices(const tvf_driver *, int32_t *devices);
/* In Python, a device lasts as long as the process. */
tvf_device *tvf_new_device(const tvf_driver *, int32_t index, const tvf_device_info *);
/* Its modules and buffers must be gone, and no other thread may be using it. */
void tvf_delete_device(tvf_device *);
/* Takes the lock only if there is no problem. A thread may take it again. */
tvf_problem tvf_lock(tvf_device *);
void tvf_unlock(tvf_device *);
tvf_problem tvf_take_buffer(tvf_device *, int64_t bytes, tvf_buffer **);
/* With `reusable`, only the device's own queue may still be using it. */
void tvf_return_buffer(tvf_device *, tvf_buffer *, bool reusable);
void tvf_empty_pool(tvf_device *);

/* device_call.c. These take the lock. */
typedef struct tvf_module tvf_module;
tvf_problem tvf_load_module(tvf_device *, const tvf_kernel *, tvf_module **);
void tvf_unload_module(tvf_module *);
/* `tvf_run` on a device. It waits for the work if `wait` is set or an array is on the host.
   Otherwise a failed check is reported by a later call, or by `tvf_take_late_failure`. */
tvf_status tvf_run_module(tvf_module *, const tvf_array *, int64_t *frame, bool wait, tvf_error *);

/* Another library, on whose CUDA stream a call runs. */
typedef struct {
    intptr_t stream;
    /* For intermediates, in the order of that stream. If these are NULL, the pool serves. */
    void *(*allocate)(void *context, int64_t bytes);
    void (*release)(void *context, void *memory);
    void *context;
    /* Whether it has arrays of the device's own queue. With those, or with memory from the pool,
       the call follows the queue's earlier work and comes before its later work. */
    bool joins_queue;
} tvf_guest;
/* `tvf_run_module`, which this is if the guest is NULL. */
tvf_status tvf_run_as_guest(tvf_module *, const tvf_array *, int64_t *frame, bool wait,
                            const tvf_guest *, tvf_error *);

/* device_checks.c. These need the lock. */
/* Waits for the queue, and for all that has been launched on other streams. */
tvf_problem tvf_wait(tvf_device *);
/* Moves to `error` the failure of a call that did not wait. Without `may_wait` it waits only once
   it has seen a failure, and so may miss one. */
tvf_status tvf_take_late_failure(tvf_device *, bool may_wait, tvf_error *);

#endif

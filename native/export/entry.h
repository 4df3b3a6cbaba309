/* What the functions in an exported library's header are made of. */
#ifndef TVMFRONT_ENTRY_H
#define TVMFRONT_ENTRY_H

#include <stddef.h>

#include "runtime.h"
#include "tvmfront_dlpack.h"

/* A kernel's code for one target, and what a machine must have to run it. */
typedef struct {
    const char *target;
    const tvf_kernel *kernel;
    const char *const *features; /* names from tvmfront/base/target.py, then NULL */
    int64_t workspace_bytes;     /* only if freestanding */
    /* Only for a GPU. */
    int32_t cuda_version;
    bool is_for_one_architecture; /* as code for sm_90a is */
    int64_t max_threads, max_block[3], max_grid[3], shared_bytes, max_buffers;
} tvf_build;

typedef struct tvf_entry tvf_entry;

/* The CPU, or the library's GPU. */
typedef struct {
    /* Sets `chosen`, and whatever else a run needs. */
    tvf_status (*prepare)(tvf_entry *);
    tvf_status (*run)(tvf_entry *, const tvf_array *, int64_t *frame, bool wait);
    /* Whether a kernel can use memory on this DLPack device, which is not the host. May be NULL. */
    bool (*is_home)(int32_t device_type, int32_t device_id);
} tvf_runner;

struct tvf_entry {
    const tvf_runner *runner;
    const tvf_build *builds; /* the best first */
    int32_t build_count;
    const tvf_build *_Atomic chosen;
    struct tvf_module *module;
    tvf_entry *next_loaded;
};

/* The generated part of the library defines this. */
extern const char tvf_library_name[];

/* entry.c. Each of `arguments` points to an array, a scalar, or as the name says. */
typedef tvf_status (*tvf_finder)(const tvf_kernel *, int32_t n, const void *argument, int64_t bytes,
                                 tvf_array *);
int tvf_call_with(tvf_finder, tvf_entry *, const void *const *arguments, const int64_t *sizes);
int tvf_call_dense(tvf_entry *, const void *const *arguments, const int64_t *sizes);
/* `sizes` has only those that no shape settles. */
int tvf_call_tensors(tvf_entry *, const void *const *arguments, const int64_t *sizes);
bool tvf_shapes_settle(const tvf_kernel *, int32_t size);
const char *tvf_chosen_target(tvf_entry *);
const char *tvf_last_error(void);
/* This thread's. */
tvf_error *tvf_own_error(void);
tvf_status tvf_refuse(tvf_status, const char *name, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
extern const tvf_runner tvf_cpu_runner;

/* ffi.c: TVM's calling convention. */
int tvf_call_packed(tvf_entry *, const void *values, int32_t count, void *result);

/* lifetime.c or wasm.c. Calls run between these two; with `alone`, no other does. */
void tvf_enter(bool alone);
void tvf_leave(void);
int tvf_set_threads(int count);

/* features.c. The first feature in the list that this CPU lacks, or NULL. */
const char *tvf_cpu_lacks(const char *const *features);
/* The first build that this CPU can run, or NULL. */
const tvf_build *tvf_build_for_cpu(const tvf_entry *);

/* gpu.c */
typedef struct tvf_resident tvf_resident;
extern const tvf_runner tvf_gpu_runner;
int tvf_call_resident(tvf_entry *, const void *const *arguments, const int64_t *sizes);
int tvf_select_device(int index);
const char *tvf_device_name(void);
int tvf_new_resident(tvf_resident **, size_t bytes);
int tvf_free_resident(tvf_resident *);
int tvf_copy_resident(const tvf_resident *, void *host, size_t bytes, bool to_device);
int tvf_wait_for_device(void);
/* Frees all that the library has on the device. Weak, since most libraries have none. */
void tvf_close_device(void) __attribute__((weak, visibility("hidden")));

/* freestanding.c, which also has its own tvf_last_error and tvf_chosen_target. */
int tvf_call_freestanding(tvf_entry *, const void *const *arguments, void *workspace, size_t bytes);

#endif

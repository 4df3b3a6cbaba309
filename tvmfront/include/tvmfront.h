/* The contract between compiled kernels and the runtime. Private to tvmfront.
 *
 * tv.load runs the code of libraries that earlier versions exported, so it must go on serving each
 * ABI version's `tvf_api`, frame and device functions. The other structures are free to change. */
#ifndef TVMFRONT_H
#define TVMFRONT_H

#include <stdint.h>

#define TVF_ABI_VERSION 1
#define TVF_MAX_RANK 16
#define TVF_MAX_SIZE (INT64_C(1) << 48)

/* One call in progress. Kernels only pass it back. */
typedef struct tvf_call tvf_call;

/* All that a kernel needs from outside, apart from libm. Members are only ever appended. */
typedef struct tvf_api {
    int64_t version;
    /* Runs the kernel's function number `task` over ranges that tile [0, count). `work` is a guess
       at the total in cycles. Returns nonzero if any part failed. */
    int32_t (*parallel_for)(tvf_call *, int64_t task, int64_t count, int64_t work, int64_t *frame);
    /* 64-byte aligned, with at least one readable element. NULL, with the error set, if none. */
    void *(*allocate)(tvf_call *, int64_t bytes);
    int32_t (*release)(tvf_call *, void *memory);
    /* Records that the check at `site` failed; the kernel then returns nonzero. */
    int32_t (*fail)(tvf_call *, int64_t site, int64_t index, int64_t extent);
    /* For a kernel that runs on a device, where a handle on its memory stands for each pointer. */
    void *(*device_allocate)(tvf_call *, int64_t bytes);
    int32_t (*device_release)(tvf_call *, void *memory);
    /* Queues a device function. `words` has the grid's three extents, then the arguments. */
    int32_t (*dispatch)(tvf_call *, int64_t function, const int64_t *words);
    /* Only a kernel that was built for profiling calls this, and such a one is never exported. */
    int32_t (*note)(tvf_call *, int64_t kind, int64_t subject, int64_t value);
    /* Runs `task` over [n, n + 1) for each n below `count`, on the thread that has tiles[n]. */
    int32_t (*on_tiles)(tvf_call *, int64_t task, int64_t count, const int64_t *tiles,
                        int64_t *frame);
    int32_t (*clock)(tvf_call *, int64_t *cycles);
    /* Long loops call this. Returns nonzero if the call must end: after Ctrl-C, or any failure. */
    int32_t (*poll)(tvf_call *);
    /* Waits for the device, and copies from the start of its `memory`. */
    int32_t (*fetch)(tvf_call *, void *host, int64_t memory, int64_t bytes);
} tvf_api;

/* A frame holds the sizes; then for each parameter its pointer or its value's bits, its dimensions,
   and its strides in elements; then a pointer to each constant. Function 0 checks the sizes and
   writes the dimensions, function 1 is the kernel, and the others, which have frames of their own,
   are groups of stages and bodies of parallel loops. */
typedef int32_t (*tvf_function)(const tvf_api *, tvf_call *, int64_t begin, int64_t end,
                                int64_t *frame);

typedef enum { TVF_INPUT, TVF_SCALAR, TVF_OUTPUT } tvf_role;

typedef struct {
    const char *name;
    const char *shape; /* as the user wrote it */
    int32_t role;
    int32_t dtype; /* a position in NAMES in tvmfront/base/dtypes.py */
    int32_t itemsize;
    int32_t rank;
    int32_t pitched; /* this many leading dimensions may have any stride; the rest are dense */
} tvf_parameter;

/* Dimension `dim` of `parameter` is `scale * size + offset`. */
typedef struct {
    int32_t size, parameter, dim;
    int64_t scale, offset;
} tvf_size_source;

typedef struct {
    const void *data; /* 64-byte aligned, and followed by zeros */
    int64_t bytes;
} tvf_blob;

/* How TMA sees a dense array. These are in a launch's words, and dimensions go innermost first. */
typedef struct {
    int64_t address, itemsize, rank, swizzle_bytes, shape[5], box[5];
} tvf_tensor_map;

/* Function n is named tvf_device_n. Its parameters are buffers, 64-bit words, then tensor maps. */
typedef struct {
    int32_t threads[3];
    int32_t buffer_count, word_count;
    /* Its last buffer is the runtime's: 32-bit words for site + 1, the index and the extent. */
    int32_t checked;
    /* Only on CUDA, and from library format 2. */
    int32_t dynamic_shared_bytes, map_count;
} tvf_device_function;

/* Reported in place of a site + 1 by a function whose loops the driver cut short. */
#define TVF_LOOPS_CUT_SHORT 0xFFFFFFFFu

typedef struct {
    const char *kind; /* opencl, vulkan or cuda */
    /* CUDA: alternatives, of which the first that loads is used. Vulkan: one for each function. */
    const tvf_blob *images;
    const char *source;
    int32_t image_count, function_count;
    const tvf_device_function *functions;
} tvf_device_code;

/* Made from metadata when Python loads a library. An exported one also has its own, for C. */
typedef struct {
    int64_t abi_version;
    const char *name;
    int32_t parameter_count, size_count, source_count, constant_count;
    int32_t index_site_count; /* sites below this check an index; the others check sizes */
    const tvf_parameter *parameters;
    const char *const *sizes;
    const tvf_size_source *sources;
    const tvf_blob *constants;
    const char *const *sites;
    const tvf_function *functions;
    const tvf_device_code *device_code; /* NULL for a CPU */
} tvf_kernel;

#endif

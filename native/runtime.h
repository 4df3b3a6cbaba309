/* The runtime: checks a call's arguments, and gives kernels threads and memory. */
#ifndef TVMFRONT_RUNTIME_H
#define TVMFRONT_RUNTIME_H

#include <stdbool.h>

#include "tvmfront.h"

/* Exported libraries return these numbers, so they never change. */
typedef enum {
    TVF_OK,
    TVF_BAD_CALL,
    TVF_BAD_INDEX,
    TVF_NO_MEMORY,
    TVF_DEVICE_FAILED,
    TVF_UNSUPPORTED,
    TVF_INTERRUPTED
} tvf_status;

/* What messages put before an output's name. */
#ifdef TVF_EXPORTED
#define TVF_OUT "output "
#else
#define TVF_OUT "out= for "
#endif

typedef struct {
    int32_t status; /* claimed atomically by the first failure */
    int64_t site;   /* or -1 */
    char message[1024];
} tvf_error;

/* An array of the parameter's dtype, or a pointer to a scalar. */
typedef struct {
    char *data;
    const int64_t *shape;
    const int64_t *strides; /* in bytes */
    int32_t rank;           /* -1 for an output that does not exist yet */
    bool swapped;           /* not in this machine's byte order */
    bool on_device;         /* it is dense, and `data` is a handle on the device's memory */
    bool is_new;            /* an output that was made for this call, and so overlaps nothing */
} tvf_array;

struct tvf_call {
    const tvf_kernel *kernel;
    const int64_t *sizes;
    tvf_error *error;
    struct tvf_device_call *device; /* NULL on a CPU */
    int64_t polled_at;              /* in milliseconds */
};

/* arguments.c */
int64_t tvf_frame_words(const tvf_kernel *);
/* Where a parameter's words start in the frame. */
int64_t tvf_frame_offset(const tvf_kernel *, int32_t parameter);
/* On entry the frame starts with the sizes, -1 where not given. Solves them, checks every shape,
   and fills in the dimensions, from which the caller can make the missing outputs. */
tvf_status tvf_bind(const tvf_kernel *, const tvf_array *, int64_t *frame, tvf_error *);

/* call.c */
extern const tvf_api tvf_default_api;
/* Writes the strides that the kernel will use, and says whether they are the array's own. */
bool tvf_fits_in_place(const tvf_parameter *, int32_t pitched, const tvf_array *, int64_t *strides);
/* An output from `first` on, and after `n`, that shares memory with parameter `n`; or -1. */
int32_t tvf_overlapping_output(const tvf_call *, const tvf_array *, int32_t n, int32_t first,
                               bool by_address);
/* Refuses output `n` if it overlaps itself, or the output `other`, which is -1 for none. */
tvf_status tvf_check_output(tvf_call *, const tvf_array *, int32_t n, int32_t other);
/* Runs the kernel on a bound frame. Any strides, alignment and overlap are allowed. */
tvf_status tvf_run(const tvf_kernel *, const tvf_array *, int64_t *frame, tvf_error *);

/* Calls one of its functions, on a frame that the caller has filled. */
void tvf_run_function(const tvf_kernel *, int32_t function, int64_t *frame, tvf_error *);
/* The first output that may share memory with another array, or `parameter_count`. */
int32_t tvf_first_given_output(const tvf_kernel *, const tvf_array *);

/* errors.c */
tvf_status tvf_set_error(tvf_call *, tvf_status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
tvf_status tvf_set_size_error(tvf_call *, const char *text);
int32_t tvf_fail(tvf_call *, int64_t site, int64_t index, int64_t extent);
int32_t tvf_poll(tvf_call *);
/* If this is set, the thread that made a long call asks it, now and then, whether to stop. */
extern bool (*tvf_is_interrupted)(void);
#ifndef TVF_EXPORTED
/* A thread that sets this never asks. */
extern _Thread_local bool tvf_leaves_python_alone;
#endif

/* strided.c */
int64_t tvf_element_count(const tvf_array *);
bool tvf_may_overlap(const tvf_array *, int32_t itemsize, const tvf_array *,
                     int32_t other_itemsize);
bool tvf_may_overlap_itself(const tvf_array *, int32_t itemsize);
/* Copies between an array and dense memory of the same shape. */
void tvf_copy(const tvf_array *, int32_t itemsize, char *dense, bool to_dense);

/* pool.c */
typedef int32_t (*tvf_task)(void *context, int64_t begin, int64_t end);
int32_t tvf_share(tvf_task, void *context, int64_t count, int64_t work);
/* Iteration n runs on thread tiles[n] modulo the thread count. Thread 0 is the caller. */
int32_t tvf_place(tvf_task, void *context, int64_t count, const int64_t *tiles);
bool tvf_is_worker(void);
/* 0, with TVMFRONT_NUM_THREADS set to something that is not a count. */
int32_t tvf_thread_count(void);
enum { TVF_MOST_THREADS = 1024 };
/* No call may be in progress during these two. The next loop starts new threads. */
void tvf_stop_threads(void);
void tvf_choose_thread_count(int32_t count_or_zero);

/* profile.c */
typedef struct {
    int64_t nanoseconds, thread, kind, subject, value;
} tvf_note_row;
/* Returns how many rows were meant for the log before this one, even past its capacity. */
int64_t tvf_use_log(tvf_note_row *, int64_t capacity);
int32_t tvf_note(tvf_call *, int64_t kind, int64_t subject, int64_t value);

/* workspace.c */
void *tvf_allocate(tvf_call *, int64_t bytes);
int32_t tvf_release(tvf_call *, void *memory);
/* This thread's allocations are numbered; a failed function's are taken back by number. */
uint64_t tvf_workspace_mark(void);
void tvf_release_since(uint64_t mark);
/* Frees what every thread keeps, before the runtime is unloaded. No call may be in progress. */
void tvf_drop_workspaces(void);

/* For tests: share even the smallest loop, and give out poisoned memory that ends at a guard page.
 */
extern bool tvf_paranoid;

#endif

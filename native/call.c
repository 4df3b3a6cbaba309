/* Runs a kernel. An array that its code cannot use in place goes through a dense copy. */
#include <string.h>

#include "runtime.h"

typedef struct {
    tvf_call *call;
    tvf_function function;
    int64_t *frame;
} launch;

static int32_t run_part(void *context, int64_t begin, int64_t end) {
    launch *job = context;
    uint64_t mark = tvf_workspace_mark();
    int32_t failed = job->function(&tvf_default_api, job->call, begin, end, job->frame);
    if (failed) tvf_release_since(mark);
    return failed;
}

static int32_t parallel_for(tvf_call *call, int64_t task, int64_t count, int64_t work,
                            int64_t *frame) {
    launch job = {call, call->kernel->functions[task], frame};
    return tvf_share(run_part, &job, count, work);
}

static int32_t on_tiles(tvf_call *call, int64_t task, int64_t count, const int64_t *tiles,
                        int64_t *frame) {
    launch job = {call, call->kernel->functions[task], frame};
    return tvf_place(run_part, &job, count, tiles);
}

static int32_t read_clock(tvf_call *call, int64_t *cycles) {
#if defined(__x86_64__)
    *cycles = (int64_t)__builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    __asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(*cycles));
#endif
    return 0;
}

const tvf_api tvf_default_api = {.version = TVF_ABI_VERSION,
                                 .parallel_for = parallel_for,
                                 .on_tiles = on_tiles,
                                 .clock = read_clock,
                                 .poll = tvf_poll,
                                 .allocate = tvf_allocate,
                                 .release = tvf_release,
#ifndef TVF_EXPORTED
                                 .note = tvf_note,
#endif
                                 .fail = tvf_fail};

bool tvf_fits_in_place(const tvf_parameter *parameter, int32_t pitched, const tvf_array *array,
                       int64_t *strides) {
    int shift = __builtin_ctz((unsigned)parameter->itemsize);
    int64_t misaligned = (int64_t)(uintptr_t)array->data, dense = 1;
    bool fits = !array->swapped;
    for (int32_t dim = array->rank - 1; dim >= 0; dim--) {
        bool matters = array->shape[dim] > 1;
        strides[dim] = matters ? array->strides[dim] >> shift : dense;
        if (matters) misaligned |= array->strides[dim];
        if (dim >= pitched && strides[dim] != dense) fits = false;
        dense *= array->shape[dim];
    }
    return fits && !(misaligned & (parameter->itemsize - 1));
}

static void make_dense(const tvf_array *array, int64_t *strides) {
    int64_t dense = 1;
    for (int32_t dim = array->rank - 1; dim >= 0; dense *= array->shape[dim--])
        strides[dim] = dense;
}

int32_t tvf_first_given_output(const tvf_kernel *kernel, const tvf_array *arrays) {
    int32_t n = 0;
    while (n < kernel->parameter_count &&
           (kernel->parameters[n].role != TVF_OUTPUT || arrays[n].is_new))
        n++;
    return n;
}

int32_t tvf_overlapping_output(const tvf_call *call, const tvf_array *arrays, int32_t n,
                               int32_t first, bool by_address) {
    const tvf_parameter *parameters = call->kernel->parameters;
    for (int32_t other = call->kernel->parameter_count - 1; other > n && other >= first; other--) {
        if (call->device && arrays[other].on_device != arrays[n].on_device) continue;
        if (by_address ? tvf_may_overlap(&arrays[n], parameters[n].itemsize, &arrays[other],
                                         parameters[other].itemsize)
                       : arrays[n].data == arrays[other].data)
            return other;
    }
    return -1;
}

tvf_status tvf_check_output(tvf_call *call, const tvf_array *arrays, int32_t n, int32_t other) {
    const tvf_parameter *parameters = call->kernel->parameters;
    if (other >= 0)
        return tvf_set_error(call, TVF_BAD_CALL,
                             "the arrays in " TVF_OUT "%s and %s overlap; give each its own memory",
                             parameters[n].name, parameters[other].name);
    if (!arrays[n].on_device && tvf_may_overlap_itself(&arrays[n], parameters[n].itemsize))
        return tvf_set_error(call, TVF_BAD_CALL,
                             "elements of " TVF_OUT "%s share memory, as in a broadcast array; "
                             "pass an ordinary array",
                             parameters[n].name);
    return TVF_OK;
}

static tvf_status fill_frame(tvf_call *call, const tvf_array *arrays, int64_t *frame,
                             char **copies) {
    /* Masked loads fall back on element 0, so even an empty array needs one. */
    static const int64_t nothing[8];
    const tvf_kernel *kernel = call->kernel;
    int64_t *words = frame + kernel->size_count;
    int32_t first = tvf_first_given_output(kernel, arrays);
    for (int32_t n = 0; n < kernel->parameter_count; words += 1 + 2 * arrays[n++].rank) {
        const tvf_parameter *parameter = &kernel->parameters[n];
        const tvf_array *array = &arrays[n];
        int64_t *strides = words + 1 + array->rank, count = tvf_element_count(array);
        copies[n] = NULL;
        words[0] = 0;
        if (parameter->role == TVF_SCALAR) {
            memcpy(words, array->data, (size_t)parameter->itemsize);
            continue;
        }
        if (count == 0) {
            memset(strides, 0, sizeof *strides * (size_t)array->rank);
            words[0] = (int64_t)(uintptr_t)nothing;
            continue;
        }
        int32_t overlapped = tvf_overlapping_output(call, arrays, n, first, true);
        bool is_output = parameter->role == TVF_OUTPUT;
        if (is_output && tvf_check_output(call, arrays, n, overlapped)) return TVF_BAD_CALL;
        if (overlapped >= 0 || !tvf_fits_in_place(parameter, parameter->pitched, array, strides)) {
            if (!(copies[n] = tvf_allocate(call, count * parameter->itemsize)))
                return TVF_NO_MEMORY;
            if (!is_output) tvf_copy(array, parameter->itemsize, copies[n], true);
            make_dense(array, strides);
        }
        words[0] = (int64_t)(uintptr_t)(copies[n] ? copies[n] : array->data);
    }
    for (int32_t n = 0; n < kernel->constant_count; n++)
        words[n] = (int64_t)(uintptr_t)kernel->constants[n].data;
    return TVF_OK;
}

tvf_status tvf_run(const tvf_kernel *kernel, const tvf_array *arrays, int64_t *frame,
                   tvf_error *error) {
    tvf_call call = {kernel, frame, error, NULL, 0};
    char *copies[kernel->parameter_count];
    uint64_t mark = tvf_workspace_mark();
    error->status = TVF_OK;
    if (!fill_frame(&call, arrays, frame, copies) &&
        !kernel->functions[1](&tvf_default_api, &call, 0, 0, frame))
        for (int32_t n = 0; n < kernel->parameter_count; n++)
            if (copies[n] && kernel->parameters[n].role == TVF_OUTPUT)
                tvf_copy(&arrays[n], kernel->parameters[n].itemsize, copies[n], false);
    tvf_release_since(mark);
    return (tvf_status)error->status;
}

void tvf_run_function(const tvf_kernel *kernel, int32_t function, int64_t *frame,
                      tvf_error *error) {
    tvf_call call = {kernel, frame, error, NULL, 0};
    error->status = TVF_OK;
    run_part(&(launch){&call, kernel->functions[function], frame}, 0, 0);
}

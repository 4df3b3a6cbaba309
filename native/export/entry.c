/* Turns a C caller's pointers or DLTensors into the runtime's arrays, and keeps its error. */
#include "entry.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

enum { DL_CUDA_HOST = 3 };
/* Far more than any array has, and far enough from overflow for sums of them. */
#define MOST_BYTES (sizeof(void *) < 8 ? INT32_MAX : INT64_C(1) << 56)

/* In the order of NAMES in tvmfront/base/dtypes.py. */
static const struct {
    char name[9];
    uint8_t dlpack_code;
} dtypes[] = {{"bool", 6},     {"int8", 0},    {"int16", 0},  {"int32", 0},  {"int64", 0},
              {"uint8", 1},    {"uint16", 1},  {"uint32", 1}, {"uint64", 1}, {"float16", 2},
              {"bfloat16", 4}, {"float32", 2}, {"float64", 2}};

static _Thread_local tvf_error own_error;

tvf_error *tvf_own_error(void) { return &own_error; }

const char *tvf_last_error(void) { return own_error.status ? own_error.message : ""; }

tvf_status tvf_refuse(tvf_status status, const char *name, const char *format, ...) {
    char *message = own_error.message;
    int used = snprintf(message, sizeof own_error.message, "%.256s: ", name);
    va_list args;
    va_start(args, format);
    vsnprintf(message + used, sizeof own_error.message - (size_t)used, format, args);
    va_end(args);
    return own_error.status = status;
}

#define BAD_ARGUMENT(format, ...) \
    tvf_refuse(TVF_BAD_CALL, kernel->name, "%s " format, kernel->parameters[n].name, ##__VA_ARGS__)

static tvf_status prepare_cpu(tvf_entry *entry) {
    const tvf_build *last = &entry->builds[entry->build_count - 1];
    if (!tvf_thread_count())
        return tvf_refuse(TVF_BAD_CALL, last->kernel->name,
                          "TVMFRONT_NUM_THREADS must be from 1 to 1024");
    entry->chosen = tvf_build_for_cpu(entry);
    if (entry->chosen) return TVF_OK;
    return tvf_refuse(TVF_UNSUPPORTED, last->kernel->name,
                      "this CPU cannot run the library's code for %s: it lacks %s", last->target,
                      tvf_cpu_lacks(last->features));
}

static tvf_status run_on_cpu(tvf_entry *entry, const tvf_array *arrays, int64_t *frame, bool wait) {
    return tvf_run(entry->chosen->kernel, arrays, frame, &own_error);
}

const tvf_runner tvf_cpu_runner = {.prepare = prepare_cpu, .run = run_on_cpu};

/* Must be followed by tvf_leave, whatever it returns. */
static tvf_status begin(tvf_entry *entry) {
    tvf_enter(false);
    return entry->chosen ? TVF_OK : entry->runner->prepare(entry);
}

const char *tvf_chosen_target(tvf_entry *entry) {
    const char *target = begin(entry) ? NULL : entry->chosen->target;
    tvf_leave();
    return target;
}

static tvf_status set_size(const tvf_kernel *kernel, int64_t *frame, int32_t n, int64_t size) {
    frame[n] = size;
    if (size >= 0 && size <= TVF_MAX_SIZE) return TVF_OK;
    return tvf_refuse(TVF_BAD_CALL, kernel->name, "size %s must be from 0 to 2**48, not %" PRId64,
                      kernel->sizes[n], size);
}

/* Writes row-major strides. */
static tvf_status lay_out(const tvf_kernel *kernel, int32_t n, const int64_t *shape,
                          int64_t *strides, int64_t *bytes) {
    const tvf_parameter *parameter = &kernel->parameters[n];
    *bytes = parameter->itemsize;
    for (int32_t dim = 0; dim < parameter->rank; dim++)
        if (!shape[dim]) *bytes = 0;
    for (int32_t dim = parameter->rank - 1; dim >= 0; dim--) {
        strides[dim] = *bytes;
        if (__builtin_mul_overflow(*bytes, shape[dim], bytes) || *bytes > MOST_BYTES)
            return BAD_ARGUMENT("has shape %s, which at these sizes cannot fit in memory",
                                parameter->shape);
    }
    return TVF_OK;
}

static tvf_status call_dense(tvf_finder find, tvf_entry *entry, const void *const *arguments,
                             const int64_t *sizes) {
    const tvf_kernel *kernel = entry->chosen->kernel;
    int64_t words = tvf_frame_words(kernel), frame[words], strides[words];
    tvf_array arrays[kernel->parameter_count];
    for (int32_t n = 0; n < kernel->size_count; n++)
        if (set_size(kernel, frame, n, sizes[n])) return TVF_BAD_CALL;
    for (int32_t n = 0; n < kernel->parameter_count; n++) arrays[n].rank = -1;
    if (tvf_bind(kernel, arrays, frame, &own_error)) return own_error.status;
    int64_t at = kernel->size_count + 1, bytes;
    for (int32_t n = 0; n < kernel->parameter_count; at += 1 + 2 * arrays[n++].rank) {
        arrays[n] = (tvf_array){.data = (char *)arguments[n],
                                .shape = frame + at,
                                .strides = strides + at,
                                .rank = kernel->parameters[n].rank};
        if (kernel->parameters[n].role == TVF_SCALAR) continue;
        if (lay_out(kernel, n, frame + at, strides + at, &bytes)) return TVF_BAD_CALL;
        if (bytes && !arguments[n]) return BAD_ARGUMENT("is NULL");
        if (bytes && find && find(kernel, n, arguments[n], bytes, &arrays[n]))
            return own_error.status;
    }
    return entry->runner->run(entry, arrays, frame, false);
}

int tvf_call_with(tvf_finder find, tvf_entry *entry, const void *const *arguments,
                  const int64_t *sizes) {
    tvf_status status = begin(entry) ?: call_dense(find, entry, arguments, sizes);
    tvf_leave();
    return status;
}

int tvf_call_dense(tvf_entry *entry, const void *const *arguments, const int64_t *sizes) {
    return tvf_call_with(NULL, entry, arguments, sizes);
}

static tvf_status check_tensor(const tvf_kernel *kernel, int32_t n, const tvf_dl_tensor *tensor) {
    const tvf_parameter *parameter = &kernel->parameters[n];
    if (!tensor) return BAD_ARGUMENT("is NULL");
    if (tensor->code != dtypes[parameter->dtype].dlpack_code ||
        tensor->bits != 8 * parameter->itemsize || tensor->lanes != 1)
        return BAD_ARGUMENT("must be %s, but its DLPack type has code %d, %d bits and %d lanes",
                            dtypes[parameter->dtype].name, tensor->code, tensor->bits,
                            tensor->lanes);
    if (tensor->ndim != parameter->rank)
        return BAD_ARGUMENT("has %d dimensions, but its shape must be %s", (int)tensor->ndim,
                            parameter->shape);
    if (tensor->ndim && !tensor->shape) return BAD_ARGUMENT("has NULL for its shape");
    for (int32_t dim = 0; dim < tensor->ndim; dim++)
        if (tensor->shape[dim] < 0 || tensor->shape[dim] > TVF_MAX_SIZE)
            return BAD_ARGUMENT("has a dimension of %" PRId64 "; it must be from 0 to 2**48",
                                tensor->shape[dim]);
    return TVF_OK;
}

static tvf_status describe_tensor(tvf_entry *entry, int32_t n, const tvf_dl_tensor *tensor,
                                  tvf_array *array, int64_t *strides) {
    const tvf_kernel *kernel = entry->chosen->kernel;
    int64_t itemsize = kernel->parameters[n].itemsize, bytes;
    if (check_tensor(kernel, n, tensor) || lay_out(kernel, n, tensor->shape, strides, &bytes))
        return TVF_BAD_CALL;
    *array = (tvf_array){.shape = tensor->shape, .strides = strides, .rank = tensor->ndim};
    if (!bytes) return TVF_OK;
    if (!tensor->data) return BAD_ARGUMENT("has NULL for its data");
    array->data = (char *)tensor->data + tensor->byte_offset;
    array->on_device = tensor->device_type != TVF_DL_CPU && tensor->device_type != DL_CUDA_HOST;
    if (array->on_device &&
        !(entry->runner->is_home && entry->runner->is_home(tensor->device_type, tensor->device_id)))
        return BAD_ARGUMENT("is on DLPack device (%d, %d), which this kernel cannot use",
                            (int)tensor->device_type, (int)tensor->device_id);
    bool dense = (uintptr_t)array->data % (uintptr_t)itemsize == 0;
    for (int32_t dim = 0; tensor->strides && dim < tensor->ndim; dim++) {
        if (tensor->shape[dim] == 1) continue;
        int64_t stride = tensor->strides[dim], most = MOST_BYTES / itemsize / tensor->shape[dim];
        if (stride > most || stride < -most)
            return BAD_ARGUMENT("has a stride of %" PRId64 ", which cannot fit in memory", stride);
        dense &= strides[dim] == stride * itemsize;
        strides[dim] = stride * itemsize;
    }
    if (array->on_device && !dense)
        return BAD_ARGUMENT("is on the device, so it must be dense, row-major and aligned");
    return TVF_OK;
}

bool tvf_shapes_settle(const tvf_kernel *kernel, int32_t size) {
    for (int32_t n = 0; n < kernel->source_count; n++)
        if (kernel->sources[n].size == size) return true;
    return false;
}

static tvf_status call_tensors(tvf_entry *entry, const void *const *arguments,
                               const int64_t *sizes) {
    const tvf_kernel *kernel = entry->chosen->kernel;
    int64_t words = tvf_frame_words(kernel), frame[words], strides[words], *unused = strides;
    tvf_array arrays[kernel->parameter_count];
    for (int32_t n = 0; n < kernel->size_count; n++)
        if (tvf_shapes_settle(kernel, n)) frame[n] = -1;
        else if (set_size(kernel, frame, n, *sizes++)) return TVF_BAD_CALL;
    for (int32_t n = 0; n < kernel->parameter_count; unused += arrays[n++].rank)
        if (kernel->parameters[n].role == TVF_SCALAR)
            arrays[n] = (tvf_array){.data = (char *)arguments[n]};
        else if (describe_tensor(entry, n, arguments[n], &arrays[n], unused)) return TVF_BAD_CALL;
    /* Waits, since the owner of a tensor on the device cannot see our queue. */
    return tvf_bind(kernel, arrays, frame, &own_error)
               ?: entry->runner->run(entry, arrays, frame, true);
}

int tvf_call_tensors(tvf_entry *entry, const void *const *arguments, const int64_t *sizes) {
    tvf_status status = begin(entry) ?: call_tensors(entry, arguments, sizes);
    tvf_leave();
    return status;
}

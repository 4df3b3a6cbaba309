/* Runs a kernel on XLA's buffers. Leading dimensions beyond the kernel's own are from jax.vmap. */
#include "xla.h"

#include <stdlib.h>
#include <string.h>

#include "device_call.h"

/* The beginnings of the structures in xla/ffi/api/c_api.h, which only ever grow at their ends. */
#define HEAD     \
    size_t size; \
    struct extension *extensions
enum { METADATA = 1, ARRAY = 1, INT64 = 5, INVALID_ARGUMENT = 3, EXHAUSTED = 8, INTERNAL = 13 };

typedef struct {
    HEAD;
    int major, minor;
} version;

typedef struct {
    size_t size;
    version version;
    uint32_t traits;
} metadata;

typedef struct extension {
    size_t size;
    int type;
    struct extension *next;
    metadata *metadata;
} extension;

typedef struct {
    HEAD;
    const char *message;
    int code;
} error_request;

typedef struct {
    HEAD;
    void *context;
    union {
        intptr_t stream;
        int32_t ordinal;
    };
} question;

typedef struct {
    HEAD;
    version version;
    const void *internal;
    void *(*create_error)(error_request *);
    void (*unused[3])(void);
    void *(*get_stream)(question *);
    void (*more_unused[12])(void);
    void *(*get_ordinal)(question *);
} xla_api;

typedef struct {
    HEAD;
    int dtype;
    char *data;
    int64_t rank, *dims;
} buffer;

typedef struct {
    HEAD;
    int64_t count;
    int *types;
    buffer **items;
} buffers;

typedef struct {
    int dtype;
    size_t count;
    const int64_t *items;
} array_attribute;

typedef struct {
    HEAD;
    const xla_api *api;
    void *context;
    int stage;
    buffers arguments, results;
    struct {
        HEAD;
        int64_t count;
        int *types;
        void *names;
        array_attribute **items;
    } attributes;
} call_frame;

typedef struct entry {
    int64_t key;
    const tvf_kernel *kernel;
    tvf_module *module;
    struct entry *next;
} entry;

static entry *entries[256];

bool tvf_xla_add(int64_t key, const tvf_kernel *kernel, tvf_module *module) {
    entry *made = malloc(sizeof *made), **first = &entries[(uint8_t)key];
    if (!made) return false;
    *made = (entry){key, kernel, module, *first};
    __atomic_store_n(first, made, __ATOMIC_RELEASE);
    return true;
}

static const entry *find(const call_frame *call) {
    if (call->attributes.count != 1 || call->attributes.types[0] != ARRAY) return NULL;
    const array_attribute *words = call->attributes.items[0];
    if (words->dtype != INT64 || !words->count) return NULL;
    const entry *found = __atomic_load_n(&entries[(uint8_t)words->items[0]], __ATOMIC_ACQUIRE);
    while (found && found->key != words->items[0]) found = found->next;
    return found && words->count == 1u + found->kernel->size_count ? found : NULL;
}

static const buffer *buffer_of(const call_frame *call, int64_t n) {
    int64_t inputs = call->arguments.count;
    return n < inputs ? call->arguments.items[n] : call->results.items[n - inputs];
}

/* Item `index` of the `batch`. A leading dimension of 1 is an argument that is not mapped. */
static tvf_array item_of(const buffer *whole, const tvf_parameter *parameter, const buffer *batch,
                         int64_t index, int64_t *strides) {
    int64_t leading = whole->rank - parameter->rank, bytes = parameter->itemsize, offset = 0;
    for (int64_t dim = whole->rank - 1; dim >= 0; bytes *= whole->dims[dim--]) {
        if (dim >= leading) {
            strides[dim - leading] = bytes;
            continue;
        }
        if (whole->dims[dim] > 1) offset += index % batch->dims[dim] * bytes;
        index /= batch->dims[dim];
    }
    return (tvf_array){.data = whole->data + offset,
                       .shape = whole->dims + leading,
                       .strides = strides,
                       .rank = parameter->rank,
                       .is_new = parameter->role == TVF_OUTPUT};
}

/* XLA's threads flush denormals to zero. Kernels do not, nor may a pool that one of them starts. */
static uint64_t exchange_float_mode(const uint64_t *wanted) {
    uint64_t mode = 0;
#if defined(__x86_64__)
    mode = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr((unsigned)(wanted ? *wanted : mode & ~0x8040u));
#elif defined(__aarch64__)
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    __asm__ volatile("msr fpcr, %0" : : "r"(wanted ? *wanted : mode & ~(UINT64_C(1) << 24)));
#endif
    return mode;
}

static void *failure(const call_frame *call, int code, const char *message) {
    return call->api->create_error(&(error_request){sizeof(error_request), NULL, message, code});
}

/* XLA keeps numbers on the device too, and a launch needs them on the host. */
static tvf_problem fetch_scalars(tvf_module *module, intptr_t stream, tvf_array *arrays,
                                 int64_t *values) {
    tvf_device *device = module->device;
    const tvf_driver *driver = device->driver;
    for (int32_t n = 0; n < module->kernel->parameter_count; n++) {
        const tvf_parameter *parameter = &module->kernel->parameters[n];
        if (parameter->role != TVF_SCALAR) {
            /* An empty buffer has no address, so the runtime must give it one. */
            arrays[n].on_device = tvf_element_count(&arrays[n]) > 0;
            continue;
        }
        TVF_TRY(tvf_lock(device));
        driver->use_stream(device->queue, stream);
        tvf_problem problem =
            driver->read(device->queue, &values[n], arrays[n].data, parameter->itemsize)
                ?: driver->flush(device->queue, true);
        driver->use_stream(device->queue, driver->stream(device->queue));
        tvf_unlock(device);
        TVF_TRY(problem);
        arrays[n].data = (char *)&values[n];
    }
    return NULL;
}

/* Without a guest, the buffers are in the host's memory. */
static void *run(const call_frame *call, const entry *found, const tvf_guest *guest) {
    const tvf_kernel *kernel = found->kernel;
    const buffer *batch = call->results.items[0];
    int64_t count = kernel->parameter_count, words = tvf_frame_words(kernel), items = 1;
    int64_t leading = batch->rank - kernel->parameters[call->arguments.count].rank;
    for (int64_t dim = 0; dim < leading; dim++) items *= batch->dims[dim];
    tvf_array *arrays = malloc(count * sizeof *arrays + (2 * words + count) * sizeof words);
    if (!arrays) return failure(call, EXHAUSTED, "the host is out of memory");
    int64_t *frame = (int64_t *)(arrays + count);
    tvf_error error;
    tvf_problem problem = NULL;
    error.status = TVF_OK;
    for (int64_t index = 0; index < items && !error.status; index++) {
        int64_t *strides = frame + words;
        for (int64_t n = 0; n < count; strides += arrays[n++].rank)
            arrays[n] = item_of(buffer_of(call, n), &kernel->parameters[n], batch, index, strides);
        memcpy(frame, call->attributes.items[0]->items + 1, kernel->size_count * sizeof *frame);
        if (tvf_bind(kernel, arrays, frame, &error)) break;
        if (guest && (problem = fetch_scalars(found->module, guest->stream, arrays, strides))) break;
        if (found->module)
            tvf_run_as_guest(found->module, arrays, frame, !guest, guest, &error);
        else
            tvf_run(kernel, arrays, frame, &error);
    }
    free(arrays);
    if (problem) return failure(call, INTERNAL, problem);
    if (!error.status) return NULL;
    return failure(call, error.status == TVF_NO_MEMORY ? EXHAUSTED : INVALID_ARGUMENT,
                   error.message);
}

static void *run_on_cuda(const call_frame *call, const entry *found) {
    enum { DEFAULT_STREAM = 1 };
    question where = {sizeof where, NULL, call->context, {0}}, when = where;
    void *problem = call->api->get_ordinal(&where) ?: call->api->get_stream(&when);
    if (problem) return problem;
    const tvf_device *device = found->module ? found->module->device : NULL;
    if (!device || device->driver != &tvf_cuda_driver || device->index != where.ordinal)
        return failure(call, INVALID_ARGUMENT,
                       tvf_describe_problem("%s: its arrays are on cuda:%d; build it for that target",
                                            found->kernel->name, where.ordinal));
    return run(call, found, &(tvf_guest){.stream = when.stream ?: DEFAULT_STREAM});
}

static void *handle(const call_frame *call, bool on_cuda) {
    if (call->extensions && call->extensions->type == METADATA) {
        call->extensions->metadata->version = (version){sizeof(version), NULL, 0, 1};
        call->extensions->metadata->traits = 0;
        return NULL;
    }
    const entry *found = find(call);
    if (!found)
        return failure(call, INVALID_ARGUMENT,
                       "this process does not have the kernel; trace its tv.jax_function here");
    uint64_t mode = exchange_float_mode(NULL);
    tvf_leaves_python_alone = true;
    void *problem = on_cuda ? run_on_cuda(call, found) : run(call, found, NULL);
    tvf_leaves_python_alone = false;
    exchange_float_mode(&mode);
    return problem;
}

void *tvf_xla_on_cpu(void *call) { return handle(call, false); }

void *tvf_xla_on_cuda(void *call) { return handle(call, true); }

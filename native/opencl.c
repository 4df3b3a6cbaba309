/* OpenCL 1.2, through the system's ICD loader. The declarations are ours, so no headers are needed.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device.h"
#include "system.h"

typedef void *handle;

#define FUNCTIONS(X)                                                                           \
    X(int32_t, GetPlatformIDs, uint32_t, handle *, uint32_t *)                                 \
    X(int32_t, GetDeviceIDs, handle, uint64_t, uint32_t, handle *, uint32_t *)                 \
    X(int32_t, GetDeviceInfo, handle, uint32_t, size_t, void *, size_t *)                      \
    X(handle, CreateContext, const intptr_t *, uint32_t, const handle *, void *, void *,       \
      int32_t *)                                                                               \
    X(int32_t, ReleaseCommandQueue, handle)                                                    \
    X(int32_t, ReleaseContext, handle)                                                         \
    X(handle, CreateCommandQueue, handle, handle, uint64_t, int32_t *)                         \
    X(handle, CreateBuffer, handle, uint64_t, size_t, void *, int32_t *)                       \
    X(int32_t, ReleaseMemObject, handle)                                                       \
    X(int32_t, EnqueueWriteBuffer, handle, handle, uint32_t, size_t, size_t, const void *,     \
      uint32_t, const handle *, handle *)                                                      \
    X(int32_t, EnqueueReadBuffer, handle, handle, uint32_t, size_t, size_t, void *, uint32_t,  \
      const handle *, handle *)                                                                \
    X(int32_t, EnqueueCopyBuffer, handle, handle, handle, size_t, size_t, size_t, uint32_t,    \
      const handle *, handle *)                                                                \
    X(int32_t, EnqueueFillBuffer, handle, handle, const void *, size_t, size_t, size_t,        \
      uint32_t, const handle *, handle *)                                                      \
    X(handle, CreateProgramWithSource, handle, uint32_t, const char *const *, const size_t *,  \
      int32_t *)                                                                               \
    X(int32_t, BuildProgram, handle, uint32_t, const handle *, const char *, void *, void *)   \
    X(int32_t, GetProgramBuildInfo, handle, handle, uint32_t, size_t, void *, size_t *)        \
    X(int32_t, ReleaseProgram, handle)                                                         \
    X(handle, CreateKernel, handle, const char *, int32_t *)                                   \
    X(int32_t, ReleaseKernel, handle)                                                          \
    X(int32_t, SetKernelArg, handle, uint32_t, size_t, const void *)                           \
    X(int32_t, EnqueueNDRangeKernel, handle, handle, uint32_t, const size_t *, const size_t *, \
      const size_t *, uint32_t, const handle *, handle *)                                      \
    X(int32_t, Flush, handle)                                                                  \
    X(int32_t, Finish, handle)                                                                 \
    X(int32_t, EnqueueMarkerWithWaitList, handle, uint32_t, const handle *, handle *)          \
    X(int32_t, WaitForEvents, uint32_t, const handle *)                                        \
    X(int32_t, GetEventInfo, handle, uint32_t, size_t, void *, size_t *)                       \
    X(int32_t, GetEventProfilingInfo, handle, uint32_t, size_t, void *, size_t *)              \
    X(int32_t, ReleaseEvent, handle)

#define MEMBER(result, name, ...) result (*name)(__VA_ARGS__);
static struct { FUNCTIONS(MEMBER) } cl;

enum {
    DEVICE_TYPE_CPU = 2,
    DEVICE_TYPE_GPU = 4,
    DEVICE_TYPE_ACCELERATOR = 8,
    DEVICE_TYPE = 0x1000,
    DEVICE_MAX_WORK_GROUP_SIZE = 0x1004,
    DEVICE_MAX_WORK_ITEM_SIZES = 0x1005,
    DEVICE_MAX_MEM_ALLOC_SIZE = 0x1010,
    DEVICE_MAX_PARAMETER_SIZE = 0x1017,
    DEVICE_SINGLE_FP_CONFIG = 0x101B,
    DEVICE_GLOBAL_MEM_SIZE = 0x101F,
    DEVICE_LOCAL_MEM_SIZE = 0x1023,
    DEVICE_NAME = 0x102B,
    DEVICE_VERSION = 0x102F,
    DEVICE_EXTENSIONS = 0x1030,
    FP_CORRECTLY_ROUNDED_DIVIDE_SQRT = 1 << 7,
    QUEUE_PROFILING_ENABLE = 2,
    MEM_READ_WRITE = 1,
    PROGRAM_BUILD_LOG = 0x1183,
    EVENT_COMMAND_EXECUTION_STATUS = 0x11D3,
    PROFILING_COMMAND_END = 0x1283,
    MOST_DEVICES = 64,
    KEPT_WORDS = 16,
    LEAST_LOCAL_BYTES = 32 << 10,
    DRIVERS_LOCAL_BYTES = 256,
};

static handle devices[MOST_DEVICES];
static uint32_t device_count;

typedef struct {
    handle device, context, commands;
    bool starts_at_once; /* A driver for a CPU needs no flush. */
    handle timed_word;   /* What an event fills, once there has been one. */
} queue;

/* A kernel keeps its arguments, so only the scalars that have changed are set again. */
typedef struct {
    handle kernel;
    bool was_launched;
    int64_t words[KEPT_WORDS];
} entry;

static tvf_problem checked(int32_t code, const char *action) {
    if (!code) return NULL;
    const char *meaning = code == -4 || code == -6 ? " (out of memory)"
                          : code == -5             ? " (out of memory or other resources)"
                          : code == -54 ? " (too many threads in a block for this kernel)"
                                        : "";
    return tvf_describe_problem("OpenCL could not %s: error %d%s", action, code, meaning);
}

static tvf_problem load_library(void) {
    void *library = dlopen(tvf_opencl_library, RTLD_NOW | RTLD_LOCAL);
    if (!library) return tvf_describe_problem("%s", dlerror());
#define LOAD(result, name, ...)                                    \
    if (!(*(void **)&cl.name = dlsym(RTLD_DEFAULT, "cl" #name)) && \
        !(*(void **)&cl.name = dlsym(library, "cl" #name)))        \
        return "libOpenCL lacks cl" #name ", so it is older than 1.2";
    FUNCTIONS(LOAD) /* The process's own come first, which is how debuggers take over. */
    return NULL;
}

static tvf_problem count(int32_t *found) {
    static const uint64_t preferred[] = {DEVICE_TYPE_GPU, DEVICE_TYPE_ACCELERATOR, DEVICE_TYPE_CPU};
    if (!device_count) {
        TVF_TRY(load_library());
        handle platforms[MOST_DEVICES], some[MOST_DEVICES];
        uint32_t platform_count = 0, listed;
        if (cl.GetPlatformIDs(MOST_DEVICES, platforms, &platform_count)) platform_count = 0;
        for (int type = 0; type < 3; type++)
            for (uint32_t p = 0; p < platform_count && p < MOST_DEVICES; p++) {
                if (cl.GetDeviceIDs(platforms[p], preferred[type], MOST_DEVICES, some, &listed))
                    continue;
                for (uint32_t n = 0; n < listed && n < MOST_DEVICES && device_count < MOST_DEVICES;
                     n++) {
                    uint32_t seen = 0; /* A device may claim several types. */
                    while (seen < device_count && devices[seen] != some[n]) seen++;
                    if (seen == device_count) devices[device_count++] = some[n];
                }
            }
    }
    *found = (int32_t)device_count;
    return device_count ? NULL : "libOpenCL finds no device";
}

static int64_t number(handle device, uint32_t property) {
    uint64_t value = 0;
    cl.GetDeviceInfo(device, property, sizeof value, &value, NULL);
    return (int64_t)value;
}

static tvf_problem describe(int32_t index, tvf_device_info *info) {
    handle device = devices[index];
    char extensions[16384] = "", version[1024] = "";
    size_t sizes[16] = {0};
    TVF_TRY(checked(cl.GetDeviceInfo(device, DEVICE_NAME, sizeof info->name, info->name, NULL),
                    "describe a device"));
    cl.GetDeviceInfo(device, DEVICE_EXTENSIONS, sizeof extensions - 1, extensions, NULL);
    cl.GetDeviceInfo(device, DEVICE_MAX_WORK_ITEM_SIZES, sizeof sizes, sizes, NULL);
    cl.GetDeviceInfo(device, DEVICE_VERSION, sizeof version - 1, version, NULL);
    strcpy(info->arch, "opencl");
    if (strcasestr(version, "pocl")) strcat(info->features, "pocl ");
    if (strstr(extensions, "cl_khr_fp64")) strcat(info->features, "float64 ");
    if (strstr(extensions, "cl_khr_int64_base_atomics")) strcat(info->features, "atomics64 ");
    for (int dim = 0; dim < 3; dim++) {
        info->max_block[dim] = (int64_t)sizes[dim];
        /* OpenCL states no limit, but drivers inherit CUDA's, or count threads in 32 bits. */
        info->max_grid[dim] = dim ? 65535 : 1 << 19;
    }
    info->max_threads = number(device, DEVICE_MAX_WORK_GROUP_SIZE);
    info->shared_bytes = number(device, DEVICE_LOCAL_MEM_SIZE);
    /* NVIDIA's driver takes a few of the bytes that it reports. */
    if (info->shared_bytes >= LEAST_LOCAL_BYTES + DRIVERS_LOCAL_BYTES)
        info->shared_bytes -= DRIVERS_LOCAL_BYTES;
    info->max_buffers = number(device, DEVICE_MAX_PARAMETER_SIZE) / 8 * 3 / 4;
    info->memory_bytes = number(device, DEVICE_GLOBAL_MEM_SIZE);
    info->max_allocation = number(device, DEVICE_MAX_MEM_ALLOC_SIZE);
    info->is_software = number(device, DEVICE_TYPE) & DEVICE_TYPE_CPU;
    return NULL;
}

static tvf_problem open_queue(int32_t index, void **opened) {
    queue q = {.device = devices[index]}, *kept;
    int32_t code;
    q.starts_at_once = number(q.device, DEVICE_TYPE) & DEVICE_TYPE_CPU;
    q.context = cl.CreateContext(NULL, 1, &q.device, NULL, NULL, &code);
    TVF_TRY(checked(code, "make a context"));
    q.commands = cl.CreateCommandQueue(q.context, q.device, 0, &code);
    if (code || !(kept = malloc(sizeof q))) {
        cl.ReleaseContext(q.context);
        return checked(code ? code : -6, "make a queue");
    }
    *kept = q;
    *opened = kept;
    return NULL;
}

static void close_queue(int32_t index, void *q) {
    if (((queue *)q)->timed_word) cl.ReleaseMemObject(((queue *)q)->timed_word);
    cl.ReleaseCommandQueue(((queue *)q)->commands);
    cl.ReleaseContext(((queue *)q)->context);
    free(q);
}

static tvf_problem allocate(void *q, int64_t bytes, void **memory) {
    int32_t code;
    *memory = cl.CreateBuffer(((queue *)q)->context, MEM_READ_WRITE, (size_t)bytes, NULL, &code);
    return checked(code, "allocate");
}

static void release(void *q, void *memory) { cl.ReleaseMemObject(memory); }

static tvf_problem write_memory(void *q, void *memory, const void *host, int64_t bytes) {
    return checked(cl.EnqueueWriteBuffer(((queue *)q)->commands, memory, false, 0, (size_t)bytes,
                                         host, 0, NULL, NULL),
                   "copy to the device");
}

static tvf_problem read_memory(void *q, void *host, void *memory, int64_t bytes) {
    return checked(cl.EnqueueReadBuffer(((queue *)q)->commands, memory, false, 0, (size_t)bytes,
                                        host, 0, NULL, NULL),
                   "copy from the device");
}

static tvf_problem copy(void *q, void *to, void *from, int64_t bytes) {
    return checked(
        cl.EnqueueCopyBuffer(((queue *)q)->commands, from, to, 0, 0, (size_t)bytes, 0, NULL, NULL),
        "copy");
}

static tvf_problem build(queue *q, handle program) {
    bool exact = number(q->device, DEVICE_SINGLE_FP_CONFIG) & FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
    int32_t code =
        cl.BuildProgram(program, 1, &q->device,
                        exact ? "-w -cl-fp32-correctly-rounded-divide-sqrt" : "-w", NULL, NULL);
    if (!code) return NULL;
    size_t bytes = 0;
    cl.GetProgramBuildInfo(program, q->device, PROGRAM_BUILD_LOG, 0, NULL, &bytes);
    char *log = calloc(1, bytes + 1);
    if (log) cl.GetProgramBuildInfo(program, q->device, PROGRAM_BUILD_LOG, bytes, log, NULL);
    tvf_problem problem = tvf_describe_problem(
        "its driver could not compile the kernel (error %d): %.600s", code, log ? log : "");
    free(log);
    return problem;
}

static void unload(void *q, const tvf_device_code *code, void *module) {
    entry *kernels = module;
    for (int32_t n = 0; n < code->function_count && kernels[n].kernel; n++)
        cl.ReleaseKernel(kernels[n].kernel);
    free(kernels);
}

static tvf_problem load(void *q, const tvf_device_code *code, void **module) {
    int32_t status;
    handle program =
        cl.CreateProgramWithSource(((queue *)q)->context, 1, &code->source, NULL, &status);
    TVF_TRY(checked(status, "take the kernel's source"));
    entry *kernels = calloc((size_t)code->function_count, sizeof *kernels);
    tvf_problem problem = kernels ? build(q, program) : "the host is out of memory";
    for (int32_t n = 0; !problem && n < code->function_count; n++) {
        char name[32];
        snprintf(name, sizeof name, "tvf_device_%d", n);
        kernels[n].kernel = cl.CreateKernel(program, name, &status);
        problem = checked(status, "make a kernel");
    }
    cl.ReleaseProgram(program); /* Its kernels keep it. */
    if (!problem) *module = kernels;
    else if (kernels) unload(q, code, kernels);
    return problem;
}

static tvf_problem launch(void *q, void *module, int64_t number,
                          const tvf_device_function *function, const int64_t *grid,
                          const int64_t *arguments) {
    entry *chosen = (entry *)module + number;
    handle kernel = chosen->kernel;
    bool remembers = chosen->was_launched;
    chosen->was_launched = false;
    for (int32_t n = 0; n < function->buffer_count + function->word_count; n++) {
        int32_t word = n - function->buffer_count;
        if (word >= 0 && word < KEPT_WORDS) {
            if (remembers && chosen->words[word] == arguments[n]) continue;
            chosen->words[word] = arguments[n];
        }
        TVF_TRY(checked(cl.SetKernelArg(kernel, (uint32_t)n, sizeof *arguments, &arguments[n]),
                        "pass an argument"));
    }
    chosen->was_launched = true;
    size_t local[3], global[3];
    for (int dim = 0; dim < 3; dim++) {
        local[dim] = (size_t)function->threads[dim];
        global[dim] = local[dim] * (size_t)grid[dim];
    }
    return checked(cl.EnqueueNDRangeKernel(((queue *)q)->commands, kernel, 3, NULL, global, local,
                                           0, NULL, NULL),
                   "launch the kernel");
}

static tvf_problem flush(void *q, bool wait) {
    if (!wait && ((queue *)q)->starts_at_once) return NULL;
    return checked((wait ? cl.Finish : cl.Flush)(((queue *)q)->commands), "run its queue");
}

/* Timing slows every launch, so it waits for the first event, and a new queue takes over. */
static tvf_problem start_timing(queue *q) {
    int32_t code;
    handle last,
        timed = cl.CreateCommandQueue(q->context, q->device, QUEUE_PROFILING_ENABLE, &code);
    TVF_TRY(checked(code, "make a queue"));
    if (!(code = cl.EnqueueMarkerWithWaitList(q->commands, 0, NULL, &last))) {
        code = cl.Flush(q->commands) ?: cl.EnqueueMarkerWithWaitList(timed, 1, &last, NULL);
        cl.ReleaseEvent(last);
    }
    cl.ReleaseCommandQueue(code ? timed : q->commands);
    TVF_TRY(checked(code, "make a queue"));
    q->commands = timed;
    return allocate(q, sizeof(int32_t), &q->timed_word);
}

/* A real command, since Intel's driver stamps a marker before the work ahead of it has ended. */
static tvf_problem record(void *opened, void **event) {
    static const int32_t zero;
    queue *q = opened;
    if (!q->timed_word) TVF_TRY(start_timing(q));
    TVF_TRY(checked(cl.EnqueueFillBuffer(q->commands, q->timed_word, &zero, sizeof zero, 0,
                                         sizeof zero, 0, NULL, event),
                    "record an event"));
    return checked(cl.Flush(q->commands), "run its queue");
}

static tvf_problem reached(void *q, void *event, bool wait, bool *done) {
    int32_t state;
    if (wait) TVF_TRY(checked(cl.WaitForEvents(1, &event), "wait for an event"));
    TVF_TRY(
        checked(cl.GetEventInfo(event, EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL),
                "query an event"));
    *done = state == 0;
    return checked(state < 0 ? state : 0, "run its queue");
}

static tvf_problem elapsed(void *q, void *start, void *end, double *seconds) {
    int64_t times[2];
    for (int n = 0; n < 2; n++)
        TVF_TRY(checked(cl.GetEventProfilingInfo(n ? end : start, PROFILING_COMMAND_END,
                                                 sizeof *times, &times[n], NULL),
                        "time an event"));
    *seconds = 1e-9 * (double)(times[1] - times[0]);
    return NULL;
}

static void forget(void *q, void *event) { cl.ReleaseEvent(event); }

const tvf_driver tvf_opencl_driver = {TVF_GPU_FUNCTIONS};

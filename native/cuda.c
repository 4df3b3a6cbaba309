/* CUDA, through the driver API, on the primary context that PyTorch and others also use. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda_api.h"
#include "device.h"
#include "system.h"

#define MEMBER(name, suffix, ...) unsigned (*name)(__VA_ARGS__);
static struct { TVF_CUDA_FUNCTIONS(MEMBER) } cu;
static int device_count;

typedef struct {
    CUcontext context;
    CUstream stream;
} queue;

typedef struct {
    CUmodule module;
    CUfunction functions[];
} loaded;

static tvf_problem checked(unsigned code, const char *action) {
    if (!code) return NULL;
    const char *name = NULL;
    cu.GetErrorName(code, &name);
    return tvf_describe_problem("CUDA could not %s: %s%s", action, name ? name : "an unknown error",
                                code == TVF_CUDA_ERROR_OUT_OF_MEMORY ? " (out of memory)" : "");
}

static unsigned leave(unsigned code) {
    CUcontext ours;
    cu.CtxPopCurrent(&ours);
    return code;
}

/* The caller's thread keeps whichever context it had. */
#define IN_CONTEXT(q, call) (cu.CtxPushCurrent(((queue *)(q))->context) ?: leave(cu.call))
#define STREAM(q) (((queue *)(q))->stream)

static tvf_problem count(int32_t *found) {
    if (!device_count) {
        void *library = dlopen(tvf_cuda_library, RTLD_NOW | RTLD_LOCAL);
        if (!library) return tvf_describe_problem("%s", dlerror());
#define LOAD(name, suffix, ...)                                     \
    if (!(*(void **)&cu.name = dlsym(library, "cu" #name #suffix))) \
        return "libcuda lacks cu" #name #suffix;
        TVF_CUDA_FUNCTIONS(LOAD)
        TVF_TRY(checked(cu.Init(0), "start"));
        TVF_TRY(checked(cu.DeviceGetCount(&device_count), "count devices"));
    }
    *found = device_count;
    return device_count ? NULL : "libcuda finds no device";
}

static int attribute(CUdevice device, unsigned which) {
    int value = 0;
    cu.DeviceGetAttribute(&value, which, device);
    return value;
}

static tvf_problem describe(int32_t index, tvf_device_info *info) {
    CUdevice device;
    size_t bytes;
    TVF_TRY(checked(cu.DeviceGet(&device, index), "find a device"));
    TVF_TRY(checked(cu.DeviceGetName(info->name, sizeof info->name, device), "describe a device"));
    TVF_TRY(checked(cu.DeviceTotalMem(&bytes, device), "describe a device"));
    snprintf(info->arch, sizeof info->arch, "sm_%d",
             10 * attribute(device, TVF_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                 attribute(device, TVF_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
    strcpy(info->features, "float64 atomics64 ");
    for (unsigned dim = 0; dim < 3; dim++) {
        info->max_block[dim] = attribute(device, TVF_CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X + dim);
        info->max_grid[dim] = attribute(device, TVF_CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X + dim);
    }
    info->max_threads = attribute(device, TVF_CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    info->shared_bytes = attribute(device, TVF_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK);
    info->max_buffers = 256; /* Half of the 4 KiB for parameters. */
    info->memory_bytes = info->max_allocation = (int64_t)bytes;
    return NULL;
}

static tvf_problem open_queue(int32_t index, void **opened) {
    CUdevice device;
    queue q, *kept;
    TVF_TRY(checked(cu.DeviceGet(&device, index), "find a device"));
    TVF_TRY(checked(cu.DevicePrimaryCtxRetain(&q.context, device), "open the device"));
    TVF_TRY(checked(IN_CONTEXT(&q, StreamCreate(&q.stream, TVF_CU_STREAM_NON_BLOCKING)),
                    "make a stream"));
    if (!(kept = malloc(sizeof q))) return "the host is out of memory";
    *kept = q;
    *opened = kept;
    return NULL;
}

static void close_queue(int32_t index, void *q) {
    CUdevice device;
    (void)IN_CONTEXT(q, StreamDestroy(STREAM(q)));
    if (!cu.DeviceGet(&device, index)) cu.DevicePrimaryCtxRelease(device);
    free(q);
}

static tvf_problem allocate(void *q, int64_t bytes, void **memory) {
    CUdeviceptr address = 0;
    unsigned code = IN_CONTEXT(q, MemAlloc(&address, (size_t)bytes));
    *memory = (void *)address;
    return checked(code, "allocate");
}

static void release(void *q, void *memory) {
    /* The whole context, since memory that was lent through DLPack is used on other streams. */
    if (!IN_CONTEXT(q, CtxSynchronize())) (void)IN_CONTEXT(q, MemFree((CUdeviceptr)memory));
}

static tvf_problem write_memory(void *q, void *memory, const void *host, int64_t bytes) {
    return checked(
        IN_CONTEXT(q, MemcpyHtoDAsync((CUdeviceptr)memory, host, (size_t)bytes, STREAM(q))),
        "copy to the device");
}

static tvf_problem read_memory(void *q, void *host, void *memory, int64_t bytes) {
    return checked(
        IN_CONTEXT(q, MemcpyDtoHAsync(host, (CUdeviceptr)memory, (size_t)bytes, STREAM(q))),
        "copy from the device");
}

static tvf_problem copy(void *q, void *to, void *from, int64_t bytes) {
    return checked(IN_CONTEXT(q, MemcpyDtoDAsync((CUdeviceptr)to, (CUdeviceptr)from, (size_t)bytes,
                                                 STREAM(q))),
                   "copy");
}

static void unload(void *q, const tvf_device_code *code, void *module) {
    if (((loaded *)module)->module) (void)IN_CONTEXT(q, ModuleUnload(((loaded *)module)->module));
    free(module);
}

static tvf_problem load(void *q, const tvf_device_code *code, void **module) {
    loaded *made = calloc(1, sizeof *made + (size_t)code->function_count * sizeof(CUfunction));
    if (!made) return "the host is out of memory";
    tvf_problem problem = "the kernel has no code for it";
    for (int32_t n = 0; problem && n < code->image_count; n++)
        problem = checked(IN_CONTEXT(q, ModuleLoadData(&made->module, code->images[n].data)),
                          "load the kernel");
    for (int32_t n = 0; !problem && n < code->function_count; n++) {
        char name[32];
        snprintf(name, sizeof name, "tvf_device_%d", n);
        problem = checked(IN_CONTEXT(q, ModuleGetFunction(&made->functions[n], made->module, name)),
                          "find the kernel");
    }
    if (problem) unload(q, code, made);
    else *module = made;
    return problem;
}

static tvf_problem launch(void *q, void *module, int64_t number,
                          const tvf_device_function *function, const int64_t *grid,
                          const int64_t *arguments) {
    int32_t total = function->buffer_count + function->word_count;
    const int32_t *threads = function->threads;
    void *pointers[total + 1];
    for (int32_t n = 0; n < total; n++) pointers[n] = (void *)&arguments[n];
    return checked(
        IN_CONTEXT(q, LaunchKernel(((loaded *)module)->functions[number], (unsigned)grid[0],
                                   (unsigned)grid[1], (unsigned)grid[2], (unsigned)threads[0],
                                   (unsigned)threads[1], (unsigned)threads[2], 0, STREAM(q),
                                   pointers, NULL)),
        "launch the kernel");
}

static tvf_problem flush(void *q, bool wait) {
    return wait ? checked(IN_CONTEXT(q, StreamSynchronize(STREAM(q))), "run its queue") : NULL;
}

static void forget(void *q, void *event) { (void)IN_CONTEXT(q, EventDestroy(event)); }

static tvf_problem record_with(void *q, void **event, unsigned flags) {
    CUevent made;
    TVF_TRY(checked(IN_CONTEXT(q, EventCreate(&made, flags)), "make an event"));
    tvf_problem problem = checked(IN_CONTEXT(q, EventRecord(made, STREAM(q))), "record an event");
    if (problem) forget(q, made);
    else *event = made;
    return problem;
}

static tvf_problem record(void *q, void **event) { return record_with(q, event, 0); }

static tvf_problem reached(void *q, void *event, bool wait, bool *done) {
    unsigned code =
        wait ? IN_CONTEXT(q, EventSynchronize(event)) : IN_CONTEXT(q, EventQuery(event));
    *done = !code;
    return code == TVF_CUDA_ERROR_NOT_READY ? NULL : checked(code, "run its queue");
}

static tvf_problem elapsed(void *q, void *start, void *end, double *seconds) {
    float milliseconds = 0;
    TVF_TRY(checked(IN_CONTEXT(q, EventElapsedTime(&milliseconds, start, end)), "time an event"));
    *seconds = 1e-3 * milliseconds;
    return NULL;
}

static intptr_t stream(void *q) { return (intptr_t)STREAM(q); }

static tvf_problem hand_over(void *q, intptr_t consumer) {
    void *event;
    TVF_TRY(record_with(q, &event, TVF_CU_EVENT_DISABLE_TIMING));
    unsigned code = IN_CONTEXT(q, StreamWaitEvent((CUstream)consumer, event, 0));
    forget(q, event);
    return checked(code, "make the other stream wait");
}

const tvf_driver tvf_cuda_driver = {TVF_GPU_FUNCTIONS, .has_addresses = true, .stream = stream,
                                    .hand_over = hand_over};

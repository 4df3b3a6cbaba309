/* CUDA, through the driver API, on the primary context that PyTorch and others also use. */
#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda_api.h"
#include "device.h"
#include "system.h"

#define MEMBER(name, suffix, ...) unsigned (*name)(__VA_ARGS__);
static struct { TVF_CUDA_FUNCTIONS(MEMBER) TVF_CUDA_12_FUNCTIONS(MEMBER) } cu;
static int device_count;

typedef struct {
    CUcontext context;
    CUstream own, stream;
} queue;

/* A launch that describes the same map as the last one need not encode it again. */
typedef struct {
    _Alignas(128) char encoded[128];
    tvf_tensor_map described;
} map;

typedef struct {
    CUfunction handle;
    map *maps;
} entry;

typedef struct {
    CUmodule module;
    entry functions[];
} loaded;

static tvf_problem checked(unsigned code, const char *action) {
    if (!code) return NULL;
    const char *name = NULL;
    cu.GetErrorName(code, &name);
    return tvf_describe_problem("CUDA could not %s: %s%s", action, name ? name : "an unknown error",
                                code == TVF_CUDA_ERROR_OUT_OF_MEMORY ? " (out of memory)" : "");
}

static bool is_current(queue *q) {
    CUcontext current = NULL;
    cu.CtxGetCurrent(&current);
    return current == q->context;
}

static unsigned leave(unsigned code) {
    CUcontext ours;
    cu.CtxPopCurrent(&ours);
    return code;
}

/* The caller's thread keeps whichever context it had. */
#define IN_CONTEXT(q, call) \
    (is_current(q) ? cu.call : cu.CtxPushCurrent(((queue *)(q))->context) ?: leave(cu.call))
#define STREAM(q) (((queue *)(q))->stream)

static tvf_problem count(int32_t *found) {
    if (!device_count) {
        void *library = dlopen(tvf_cuda_library, RTLD_NOW | RTLD_LOCAL);
        if (!library) return tvf_describe_problem("%s", dlerror());
#define LOAD(name, suffix, ...)                                     \
    if (!(*(void **)&cu.name = dlsym(library, "cu" #name #suffix))) \
        return "libcuda lacks cu" #name #suffix;
        TVF_CUDA_FUNCTIONS(LOAD)
#define LOAD_IF_THERE(name, suffix, ...) *(void **)&cu.name = dlsym(library, "cu" #name #suffix);
        TVF_CUDA_12_FUNCTIONS(LOAD_IF_THERE)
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
    int capability = 10 * attribute(device, TVF_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                     attribute(device, TVF_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    bool is_hopper = capability == 90 && cu.TensorMapEncodeTiled;
    snprintf(info->arch, sizeof info->arch, "sm_%d%s", capability, is_hopper ? "a" : "");
    strcpy(info->features, "float64 atomics64 ");
    for (unsigned dim = 0; dim < 3; dim++) {
        info->max_block[dim] = attribute(device, TVF_CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X + dim);
        info->max_grid[dim] = attribute(device, TVF_CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X + dim);
    }
    info->max_threads = attribute(device, TVF_CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    info->shared_bytes =
        attribute(device, is_hopper ? TVF_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
                                    : TVF_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK);
    if (is_hopper)
        info->multiprocessors = attribute(device, TVF_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    info->max_buffers = 256; /* Half of the 4 KiB for parameters. */
    info->memory_bytes = info->max_allocation = (int64_t)bytes;
    return NULL;
}

static tvf_problem open_queue(int32_t index, void **opened) {
    CUdevice device;
    queue q, *kept;
    TVF_TRY(checked(cu.DeviceGet(&device, index), "find a device"));
    TVF_TRY(checked(cu.DevicePrimaryCtxRetain(&q.context, device), "open the device"));
    TVF_TRY(
        checked(IN_CONTEXT(&q, StreamCreate(&q.own, TVF_CU_STREAM_NON_BLOCKING)), "make a stream"));
    q.stream = q.own;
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

/* Addresses are unified on every 64-bit system, so the device uses the host's own. */
static tvf_problem allocate_visible(void *q, int64_t bytes, void **memory) {
    return checked(
        IN_CONTEXT(q, MemHostAlloc(memory, (size_t)bytes, TVF_CU_MEMHOSTALLOC_DEVICEMAP)),
        "allocate pinned memory");
}

static void release_visible(void *q, void *memory) { (void)IN_CONTEXT(q, MemFreeHost(memory)); }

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
    loaded *old = module;
    if (old->module) (void)IN_CONTEXT(q, ModuleUnload(old->module));
    for (int32_t n = 0; n < code->function_count; n++) free(old->functions[n].maps);
    free(old);
}

/* The last image is PTX, whose opening comment names its compiler. */
static tvf_problem with_cure(tvf_problem problem, const tvf_device_code *code) {
    const char *release = strstr(code->images[code->image_count - 1].data, ", release ");
    int driver = 0, major = 0, minor = 0;
    cu.DriverGetVersion(&driver);
    if (!release || sscanf(release, ", release %d.%d", &major, &minor) != 2 ||
        1000 * major + 10 * minor <= driver)
        return problem;
    return tvf_describe_problem(
        "%s. The driver is for CUDA %d.%d, and the kernel's compiler for %d.%d; update the "
        "driver%s",
        problem, driver / 1000, driver % 1000 / 10, major, minor,
        major > 12 && driver / 1000 == 12
            ? ", or pip install nvidia-cuda-nvrtc-cu12 and build the kernel again"
            : "");
}

static tvf_problem find(void *q, loaded *made, int32_t number, const tvf_device_function *wanted) {
    entry *found = &made->functions[number];
    size_t map_bytes = (size_t)wanted->map_count * sizeof(map);
    char name[32];
    snprintf(name, sizeof name, "tvf_device_%d", number);
    TVF_TRY(checked(IN_CONTEXT(q, ModuleGetFunction(&found->handle, made->module, name)),
                    "find the kernel"));
    if (map_bytes) {
        if (!(found->maps = aligned_alloc(_Alignof(map), map_bytes)))
            return "the host is out of memory";
        memset(found->maps, 0, map_bytes);
    }
    if (!wanted->dynamic_shared_bytes) return NULL;
    unsigned most = TVF_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    return checked(
        IN_CONTEXT(q, FuncSetAttribute(found->handle, most, wanted->dynamic_shared_bytes)),
        "give the kernel its shared memory");
}

static tvf_problem load(void *q, const tvf_device_code *code, void **module) {
    loaded *made = calloc(1, sizeof *made + (size_t)code->function_count * sizeof(entry));
    if (!made) return "the host is out of memory";
    tvf_problem problem = "the kernel has no code for it";
    for (int32_t n = 0; problem && n < code->image_count; n++)
        problem = checked(IN_CONTEXT(q, ModuleLoadData(&made->module, code->images[n].data)),
                          "load the kernel");
    if (problem && code->image_count) problem = with_cure(problem, code);
    for (int32_t n = 0; !problem && n < code->function_count; n++)
        problem = find(q, made, n, &code->functions[n]);
    if (problem) unload(q, code, made);
    else *module = made;
    return problem;
}

static tvf_problem encode(void *q, map *kept, const tvf_tensor_map *wanted) {
    static const unsigned types[] = {[1] = TVF_CU_TENSOR_MAP_DATA_TYPE_UINT8,
                                     [2] = TVF_CU_TENSOR_MAP_DATA_TYPE_UINT16,
                                     [4] = TVF_CU_TENSOR_MAP_DATA_TYPE_UINT32,
                                     [8] = TVF_CU_TENSOR_MAP_DATA_TYPE_UINT64};
    static const unsigned swizzles[] = {[0] = TVF_CU_TENSOR_MAP_SWIZZLE_NONE,
                                        [32 / 32] = TVF_CU_TENSOR_MAP_SWIZZLE_32B,
                                        [64 / 32] = TVF_CU_TENSOR_MAP_SWIZZLE_64B,
                                        [128 / 32] = TVF_CU_TENSOR_MAP_SWIZZLE_128B};
    static const uint32_t steps[] = {1, 1, 1, 1, 1};
    if (!memcmp(&kept->described, wanted, sizeof *wanted)) return NULL;
    uint64_t shape[5], strides[5], stride = (uint64_t)wanted->itemsize;
    uint32_t box[5];
    for (int64_t dim = 0; dim < wanted->rank; dim++) {
        if (wanted->shape[dim] < 1 || wanted->shape[dim] > INT32_MAX)
            return tvf_describe_problem(
                "TMA takes arrays whose dimensions are from 1 to 2**31 - 1, not %" PRId64,
                wanted->shape[dim]);
        shape[dim] = (uint64_t)wanted->shape[dim], box[dim] = (uint32_t)wanted->box[dim];
        strides[dim] = stride *= shape[dim];
    }
    /* A vector too, since a store writes all of the 16 bytes that its end lies in. */
    if (strides[0] % 16)
        return tvf_describe_problem("TMA takes arrays whose rows are a multiple of 16 bytes, and "
                                    "one has rows of %" PRIu64 " elements, or %" PRIu64 " bytes",
                                    shape[0], strides[0]);
    if (wanted->address % 16)
        return "TMA takes arrays that start at a multiple of 16 bytes, and one does not; copy it";
    kept->described.rank = 0;
    TVF_TRY(checked(
        IN_CONTEXT(q, TensorMapEncodeTiled((tvf_cuda_map *)kept->encoded, types[wanted->itemsize],
                                           (uint32_t)wanted->rank, (void *)wanted->address, shape,
                                           strides, box, steps, TVF_CU_TENSOR_MAP_INTERLEAVE_NONE,
                                           swizzles[wanted->swizzle_bytes / 32],
                                           TVF_CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                           TVF_CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)),
        "make a tensor map"));
    kept->described = *wanted;
    return NULL;
}

static tvf_problem launch(void *q, void *module, int64_t number,
                          const tvf_device_function *function, const int64_t *grid,
                          const int64_t *arguments) {
    entry *chosen = &((loaded *)module)->functions[number];
    int32_t total = function->buffer_count + function->word_count;
    const int32_t *threads = function->threads;
    void *pointers[total + function->map_count + 1];
    for (int32_t n = 0; n < total; n++) pointers[n] = (void *)&arguments[n];
    for (int32_t n = 0; n < function->map_count; n++) {
        TVF_TRY(encode(q, &chosen->maps[n], (const tvf_tensor_map *)(arguments + total) + n));
        pointers[total + n] = chosen->maps[n].encoded;
    }
    return checked(
        IN_CONTEXT(q, LaunchKernel(chosen->handle, (unsigned)grid[0], (unsigned)grid[1],
                                   (unsigned)grid[2], (unsigned)threads[0], (unsigned)threads[1],
                                   (unsigned)threads[2], (unsigned)function->dynamic_shared_bytes,
                                   STREAM(q), pointers, NULL)),
        "launch the kernel");
}

static tvf_problem flush(void *q, bool wait) {
    return wait ? checked(IN_CONTEXT(q, StreamSynchronize(STREAM(q))), "run its queue") : NULL;
}

static void forget(void *q, void *event) { (void)IN_CONTEXT(q, EventDestroy(event)); }

static tvf_problem record_on(void *q, CUstream stream, void **event, unsigned flags) {
    CUevent made;
    TVF_TRY(checked(IN_CONTEXT(q, EventCreate(&made, flags)), "make an event"));
    tvf_problem problem = checked(IN_CONTEXT(q, EventRecord(made, stream)), "record an event");
    if (problem) forget(q, made);
    else *event = made;
    return problem;
}

static tvf_problem record(void *q, void **event) { return record_on(q, STREAM(q), event, 0); }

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

static intptr_t own_stream(void *q) { return (intptr_t)((queue *)q)->own; }

static void use_stream(void *q, intptr_t stream) { STREAM(q) = (CUstream)stream; }

static tvf_problem order(void *q, intptr_t first, intptr_t second) {
    void *event;
    if (first == second) return NULL;
    TVF_TRY(record_on(q, (CUstream)first, &event, TVF_CU_EVENT_DISABLE_TIMING));
    unsigned code = IN_CONTEXT(q, StreamWaitEvent((CUstream)second, event, 0));
    forget(q, event);
    return checked(code, "make one stream wait for another");
}

static tvf_problem wait_for_all(void *q) {
    return checked(IN_CONTEXT(q, CtxSynchronize()), "run its queue");
}

const tvf_driver tvf_cuda_driver = {TVF_GPU_FUNCTIONS,
                                    .has_addresses = true,
                                    .stream = own_stream,
                                    .use_stream = use_stream,
                                    .order = order,
                                    .wait_for_all = wait_for_all,
                                    .allocate_visible = allocate_visible,
                                    .release_visible = release_visible};

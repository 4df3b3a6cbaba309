// A libcuda for tests. It compiles a module's CUDA C for the CPU, runs threads in a shuffled order,
// puts off all work until someone waits for it, and enforces the API's documented limits. Its first
// device is an sm_80, and its second an sm_90.
#undef _FORTIFY_SOURCE // It would refuse a jump to another stack.
#include <cuda.h>
#include <dlfcn.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <deque>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <random>
#include <string>
#include <utility>
#include <vector>

#define TVF_DRIVER
#include "threads.h"

using Clock = std::chrono::steady_clock;

struct CUgraph_st {
    std::deque<std::function<void()>> work;
    bool is_spoiled = false;
};
struct CUstream_st {
    CUcontext context;
    std::deque<std::function<void()>> work;
    CUgraph capture = nullptr;

    void add(std::function<void()> next) { (capture ? capture->work : work).push_back(next); }
};
struct Recording {
    CUstream stream;
    bool done = false;
    Clock::time_point time;
};
struct CUevent_st {
    unsigned flags;
    std::shared_ptr<Recording> last;
};
struct CUfunc_st {
    void (*call)(const long long *);
    void (*poison_shared)();
    unsigned parameters, most_threads;
    bool has_barriers;
    CUcontext context;
    unsigned most_dynamic_bytes, tensor_maps;
    char *dynamic_shared;
    bool is_asynchronous;
};
struct CUmod_st {
    void *library;
    std::map<std::string, CUfunc_st> functions;
};
struct CUctx_st {
    int capability;
    CUstream default_stream;
    CUctx_st(int capability) : capability(capability), default_stream(new CUstream_st{this}) {}
};

namespace {
constexpr size_t MEMORY = 1 << 30, STACK = 64 << 10;
constexpr unsigned MOST_THREADS = 1024, BLOCK[] = {1024, 1024, 64};
constexpr unsigned GRID[] = {2147483647, 65535, 65535};

std::recursive_mutex &lock = *new std::recursive_mutex;
bool started;
CUresult failure; // As on a real device, a failed kernel spoils the context.
CUctx_st primaries[] = {{80}, {90}};
thread_local CUcontext contexts[16];
thread_local int context_depth;
auto &streams = *new std::vector{primaries[0].default_stream, primaries[1].default_stream};
struct Allocation {
    size_t bytes;
    CUcontext context; // Null for pinned and for managed memory, which every device can use.
};
auto &allocations = *new std::map<CUdeviceptr, Allocation>;
std::string *calls;
size_t allocated;
std::minstd_rand shuffler;

#define REQUIRE(condition, error) \
    if (!(condition)) return CUDA_ERROR_##error
#define STARTED                 \
    std::lock_guard held(lock); \
    note(__func__);             \
    REQUIRE(started, NOT_INITIALIZED)
#define IN_CONTEXT                               \
    STARTED;                                     \
    REQUIRE(context_depth > 0, INVALID_CONTEXT); \
    if (failure) return failure

// No stream may be capturing, as none may in the global mode that PyTorch and CuPy use.
#define NOT_CAPTURING REQUIRE(!spoil_captures(), STREAM_CAPTURE_UNSUPPORTED)

void note(const char *function) {
    if (calls) calls->append(function).append(" ");
}

CUcontext current() { return contexts[context_depth]; }

CUstream named(CUstream stream) {
    return (uintptr_t)stream <= 2 ? current()->default_stream : stream;
}

bool spoil_captures() {
    bool any = false;
    for (CUstream stream : streams)
        if (stream->capture) any = stream->capture->is_spoiled = true;
    return any;
}

void run(CUstream stream, const bool *until = nullptr) {
    while (!stream->work.empty() && !(until && *until)) {
        auto next = std::move(stream->work.front());
        stream->work.pop_front();
        next();
    }
}

const Allocation *is_allocated(CUdeviceptr address, size_t bytes) {
    auto found = allocations.upper_bound(address);
    if (found-- == allocations.begin()) return nullptr;
    return address + bytes <= found->first + found->second.bytes ? &found->second : nullptr;
}

CUresult queue_copy(CUstream stream, void *to, const void *from, size_t bytes) {
    named(stream)->add([=] { memcpy(to, from, bytes); });
    return CUDA_SUCCESS;
}

struct Copy {
    void *to;
    const void *from;
    int bytes, group;
};

// A context only starts a fiber. Later turns are jumps, which need no system call.
struct Fiber {
    ucontext_t context;
    jmp_buf paused;
    int waiting_at; // The barrier's line, or 0 before it has started and once it has returned.
    std::deque<Copy> copies;
    int groups;
};
jmp_buf scheduler;
Fiber fibers[MOST_THREADS], *running;

void pause_at(int line) {
    running->waiting_at = line;
    if (!_setjmp(running->paused)) _longjmp(scheduler, 1);
}

__attribute__((noinline)) void take_turn() {
    if (_setjmp(scheduler)) return;
    if (running->waiting_at) _longjmp(running->paused, 1);
    setcontext(&running->context);
}

void require(bool condition) {
    if (!condition) failure = CUDA_ERROR_LAUNCH_FAILED;
}

// A copy may land at any time up to its wait. So it spoils its destination at once, and lands last.
void start_copy(void *to, const void *from, int bytes) {
    memset(to, 0xFF, bytes);
    running->copies.push_back({to, from, bytes, running->groups});
}

void wait_for_copies(int groups_left) {
    auto &copies = running->copies;
    for (; !copies.empty() && copies[0].group < running->groups - groups_left; copies.pop_front())
        memcpy(copies[0].to, copies[0].from, copies[0].bytes);
}

tvf_host_api host = {{}, {}, pause_at, require, start_copy, [] { running->groups++; }, wait_for_copies};
void (*fiber_call)(const long long *);
const long long *fiber_arguments;

void start_fibers(unsigned count) {
    static char *stacks = (char *)mmap(nullptr, MOST_THREADS * STACK, PROT_READ | PROT_WRITE,
                                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (unsigned n = 0; n < count; n++) {
        ucontext_t &context = fibers[n].context;
        if (!context.uc_stack.ss_sp) getcontext(&context);
        context.uc_stack = {stacks + n * STACK, 0, STACK};
        fibers[n].waiting_at = fibers[n].groups = 0, fibers[n].copies.clear();
        makecontext(
            &context, [] { fiber_call(fiber_arguments), pause_at(0); }, 0);
    }
}

tvf_dim3 position(size_t n, tvf_dim3 shape) {
    return {unsigned(n % shape.x), unsigned(n / shape.x % shape.y),
            unsigned(n / shape.x / shape.y)};
}

void run_block(const CUfunc_st &function, tvf_dim3 shape, const long long *arguments) {
    std::vector<unsigned> order(shape.x * shape.y * shape.z);
    std::iota(order.begin(), order.end(), 0);
    function.poison_shared();
    fiber_call = function.call, fiber_arguments = arguments;
    if (function.has_barriers) start_fibers(order.size());
    auto run_each = [&](std::vector<unsigned> &threads) {
        std::shuffle(threads.begin(), threads.end(), shuffler);
        for (unsigned n : threads) {
            host.thread = position(n, shape), host.number = n, running = &fibers[n];
            if (function.has_barriers) take_turn();
            else function.call(arguments), running->waiting_at = 0;
        }
    };
    auto require_together = [](const std::vector<unsigned> &threads) {
        for (unsigned n : threads) require(fibers[n].waiting_at == fibers[threads[0]].waiting_at);
    };
    do {
        run_each(order);
        // Each warp in turn goes on alone, for as long as only its own barriers hold it.
        for (unsigned n : order)
            while (fibers[n].waiting_at < 0 && !failure) {
                std::vector<unsigned> warp(32);
                std::iota(warp.begin(), warp.end(), n / 32 * 32);
                require(warp.back() < order.size()), require_together(warp);
                if (!failure) run_each(warp);
            }
        require_together(order);
    } while (fibers[0].waiting_at && !failure);
}

#include "sectors.h"

// tvmfront's libraries keep the source after the images.
std::string source_after(const char *image) {
    const char marker[] = "// CUDA C from tvmfront";
    while (strncmp(image, marker, sizeof marker - 1)) image++;
    return image;
}

#include "hopper_unit.h"

CUresult compile(CUmodule module, std::string source) {
    std::string calls, bounds = "__launch_bounds__(";
    for (size_t at = 0; (at = source.find(bounds, at)) != source.npos;) {
        size_t name = source.find("tvf_device_", at += bounds.size()),
               open = source.find('(', name);
        size_t close = source.find(')', open), end = source.find(bounds, at);
        std::string title = source.substr(name, open - name);
        CUfunc_st &function = module->functions[title];
        function.context = current();
        function.most_threads = atoi(&source[at]);
        function.parameters = (close > open + 1) + std::count(&source[open], &source[close], ',');
        function.has_barriers = source.find("_barrier()", at) < end;
        function.has_barriers |= source.find("tvf_exchange(", at) < end;
        for (size_t map = open; (map = source.find("tvf_tensor_map", map + 1)) < close;)
            function.tensor_maps++;
        for (const char *word : {"tvf_mbarrier", "tvf_tma", "tvf_wgmma", "tvf_async", "_registers("})
            function.is_asynchronous |= source.find(word, at) < end;
        REQUIRE(8 * function.parameters + 120 * function.tensor_maps <= 4096, INVALID_IMAGE);
        calls += "extern \"C\" void call_" + title + "(tvf_argument *a) { " + title + "(";
        for (unsigned n = 0; n < function.parameters; n++)
            calls += (n ? ", a[" : "a[") + std::to_string(n) + "]";
        calls += "); }\n";
    }
    std::string folder = std::filesystem::temp_directory_path() / "fake-cuda-XXXXXX";
    REQUIRE(mkdtemp(folder.data()), OPERATING_SYSTEM);
    std::string headers = "#include \"" THREADS_H "\"\n";
    if (source.find("tvf_dynamic_array") != source.npos || source.find("_registers(") != source.npos)
        headers += "#include \"" HOPPER_H "\"\n";
    std::ofstream(folder + "/kernel.cpp") << headers << source << calls;
    // An index outside a shared or local array, or a misaligned wide access, traps.
    std::string command =
        "cd '" + folder +
        "' && c++ -std=c++17 -w -pipe -shared -fPIC -nostdlib -fno-strict-aliasing -ffp-contract=off "
        "-fsanitize=bounds,alignment -fsanitize-undefined-trap-on-error kernel.cpp -o kernel.so "
        "-lm -lgcc" + sectors::flags();
    if (!system(command.c_str()))
        module->library = dlopen((folder + "/kernel.so").c_str(), RTLD_NOW);
    std::filesystem::remove_all(folder);
    REQUIRE(module->library, INVALID_IMAGE);
    *(tvf_host_api **)dlsym(module->library, "tvf_host") = &host;
    if (auto unit = (tvf_hopper_unit **)dlsym(module->library, "tvf_hopper")) *unit = &hopper;
    for (auto &[title, function] : module->functions) {
        function.dynamic_shared = (char *)dlsym(module->library, "tvf_dynamic_shared");
        *(void **)&function.call = dlsym(module->library, ("call_" + title).c_str());
        *(void **)&function.poison_shared = dlsym(module->library, "tvf_poison_shared");
    }
    return CUDA_SUCCESS;
}
} // namespace

#include "graphs.h"
#include "versions.h"

// For tests: the names of the functions that were called since the last time.
extern "C" const char *take_calls(bool keep_noting) {
    std::lock_guard held(lock);
    static std::string taken;
    taken = calls ? *calls : "";
    delete calls;
    calls = keep_noting ? new std::string : nullptr;
    return taken.c_str();
}

CUresult cuInit(unsigned flags) {
    REQUIRE(flags == 0, INVALID_VALUE);
    started = true;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
    static thread_local char text[32];
    snprintf(text, sizeof text, "CUDA error %d", error);
    *name = text;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    STARTED;
    return *count = 2, CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int index) {
    STARTED;
    REQUIRE(index == 0 || index == 1, INVALID_DEVICE);
    return *device = index, CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int room, CUdevice) {
    return snprintf(name, room, "test driver"), CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice) { return *bytes = MEMORY, CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
    const std::map<int, unsigned> known = {
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, MOST_THREADS},
        {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, BLOCK[0]},
        {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, BLOCK[1]},
        {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, BLOCK[2]},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, GRID[0]},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, GRID[1]},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, GRID[2]},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 48 << 10},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, (device ? 227 : 163) << 10},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device ? 132 : 108},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, primaries[device].capability / 10},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0},
    };
    REQUIRE(known.count(which), INVALID_VALUE);
    return *value = known.at(which), CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    STARTED;
    return *context = &primaries[device], CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) {
    STARTED;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    STARTED;
    return *context = current(), CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    STARTED;
    REQUIRE(context == &primaries[0] || context == &primaries[1], INVALID_CONTEXT);
    return contexts[++context_depth] = context, CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    STARTED;
    REQUIRE(context_depth > 0, INVALID_CONTEXT);
    return *context = contexts[context_depth--], CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
    IN_CONTEXT;
    NOT_CAPTURING;
    for (CUstream stream : streams)
        if (stream->context == current()) run(stream);
    return failure;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    IN_CONTEXT;
    REQUIRE(flags == CU_STREAM_NON_BLOCKING, NOT_SUPPORTED);
    return streams.push_back(*stream = new CUstream_st{current()}), CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
    IN_CONTEXT;
    auto found = std::find(streams.begin(), streams.end(), stream);
    REQUIRE(found != streams.end(), INVALID_HANDLE);
    run(stream);
    return streams.erase(found), delete stream, CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    IN_CONTEXT;
    NOT_CAPTURING;
    return run(named(stream)), failure;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
    IN_CONTEXT;
    // A capture that reaches another stream must come back from it, which is not imitated.
    if (named(stream)->capture) NOT_CAPTURING;
    if (auto last = event->last)
        named(stream)->work.push_back([last] { run(last->stream, &last->done); });
    return CUDA_SUCCESS;
}

// Each allocation ends at a page that cannot be touched.
CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    IN_CONTEXT;
    NOT_CAPTURING;
    REQUIRE(bytes > 0, INVALID_VALUE);
    REQUIRE(bytes <= MEMORY - allocated, OUT_OF_MEMORY);
    size_t page = getpagesize(), usable = (bytes + page - 1) / page * page;
    char *start =
        (char *)mmap(nullptr, usable + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(start != MAP_FAILED && !mprotect(start, usable, PROT_READ | PROT_WRITE), OUT_OF_MEMORY);
    *address = (CUdeviceptr)(start + usable - bytes);
    allocations[*address] = {bytes, current()}, allocated += bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned) {
    IN_CONTEXT;
    CUresult result = cuMemAlloc(address, bytes);
    if (!result) allocations[*address].context = nullptr;
    return result;
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
    REQUIRE(flags == CU_MEMHOSTALLOC_DEVICEMAP, NOT_SUPPORTED);
    return cuMemAllocManaged((CUdeviceptr *)address, bytes, 0);
}

CUresult cuMemFreeHost(void *address) { return cuMemFree((CUdeviceptr)address); }

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute which, CUdeviceptr address) {
    STARTED;
    const Allocation *found = is_allocated(address, 1);
    REQUIRE(found && which == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, INVALID_VALUE);
    return *(int *)value = found->context == &primaries[1], CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    IN_CONTEXT;
    NOT_CAPTURING;
    REQUIRE(allocations.count(address), INVALID_VALUE);
    size_t page = getpagesize(), bytes = allocations[address].bytes;
    munmap((void *)(address - address % page), address % page + bytes + page);
    allocated -= bytes;
    return allocations.erase(address), CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    IN_CONTEXT;
    REQUIRE(is_allocated(to, bytes), INVALID_VALUE);
    return queue_copy(stream, (void *)to, from, bytes);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    IN_CONTEXT;
    REQUIRE(is_allocated(from, bytes), INVALID_VALUE);
    queue_copy(stream, to, (void *)from, bytes);
    // A copy to memory that is not pinned returns only once it has finished.
    return is_allocated((CUdeviceptr)to, bytes) ? CUDA_SUCCESS : cuStreamSynchronize(stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    IN_CONTEXT;
    REQUIRE(is_allocated(to, bytes) && is_allocated(from, bytes), INVALID_VALUE);
    REQUIRE(to + bytes <= from || from + bytes <= to, INVALID_VALUE);
    return queue_copy(stream, (void *)to, (void *)from, bytes);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    IN_CONTEXT;
    if (CUresult refusal = check_versions((const char *)image)) return refusal;
    auto made = std::make_unique<CUmod_st>();
    CUresult result = compile(made.get(), source_after((const char *)image));
    if (!result) *module = made.release();
    return result;
}

CUresult cuModuleUnload(CUmodule module) {
    IN_CONTEXT;
    dlclose(module->library);
    return delete module, CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    IN_CONTEXT;
    REQUIRE(module->functions.count(name), NOT_FOUND);
    return *function = &module->functions[name], CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
    IN_CONTEXT;
    REQUIRE(which == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, NOT_SUPPORTED);
    REQUIRE(value >= 0 && value <= (current()->capability == 90 ? 227 : 163) << 10, INVALID_VALUE);
    return function->most_dynamic_bytes = value, CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared_bytes, CUstream stream,
                        void **parameters, void **extra) {
    IN_CONTEXT;
    REQUIRE(gx - 1 < GRID[0] && gy - 1 < GRID[1] && gz - 1 < GRID[2], INVALID_VALUE);
    REQUIRE(bx - 1 < BLOCK[0] && by - 1 < BLOCK[1] && bz - 1 < BLOCK[2], INVALID_VALUE);
    REQUIRE(bx * by * bz <= std::min(MOST_THREADS, function->most_threads), INVALID_VALUE);
    REQUIRE(!extra, NOT_SUPPORTED);
    REQUIRE(shared_bytes <= std::max(48u << 10, function->most_dynamic_bytes), INVALID_VALUE);
    std::vector<long long> arguments(function->parameters);
    for (size_t n = 0; n < arguments.size(); n++) arguments[n] = *(long long *)parameters[n];
    auto maps = std::make_shared<std::deque<TensorMap>>();
    for (size_t n = arguments.size() - function->tensor_maps; n < arguments.size(); n++)
        arguments[n] = (long long)&maps->emplace_back(*(TensorMap *)parameters[n]);
    REQUIRE(function->context == current() && named(stream)->context == current(), INVALID_HANDLE);
    for (long long word : arguments) // No device has been given access to the other's memory.
        if (const Allocation *found = is_allocated(word, 1))
            REQUIRE(!found->context || found->context == current(), ILLEGAL_ADDRESS);
    named(stream)->add([=, kept = maps] {
        if (!sectors::start_launch((size_t)gx * gy * gz, bx * by * bz)) return;
        hopper.use_memory(function->dynamic_shared, shared_bytes);
        std::vector<size_t> order((size_t)gx * gy * gz);
        std::iota(order.begin(), order.end(), 0);
        std::shuffle(order.begin(), order.end(), shuffler);
        for (size_t n : order) {
            host.block = position(n, {gx, gy, gz});
            if (failure) break;
            if (function->is_asynchronous) hopper.run_block(*function, {bx, by, bz}, arguments.data());
            else run_block(*function, {bx, by, bz}, arguments.data());
            sectors::end_block();
        }
    });
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    IN_CONTEXT;
    return *event = new CUevent_st{flags}, CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    IN_CONTEXT;
    if (named(stream)->capture) NOT_CAPTURING;
    auto last = event->last = std::make_shared<Recording>(Recording{named(stream)});
    last->stream->work.push_back([last] { last->done = true, last->time = Clock::now(); });
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
    IN_CONTEXT;
    NOT_CAPTURING;
    if (event->last) run(event->last->stream, &event->last->done);
    return failure;
}

// Each query lets one more piece of work finish.
CUresult cuEventQuery(CUevent event) {
    IN_CONTEXT;
    NOT_CAPTURING;
    if (!event->last || event->last->done) return CUDA_SUCCESS;
    auto &work = event->last->stream->work;
    auto next = std::move(work.front());
    work.pop_front();
    return next(), CUDA_ERROR_NOT_READY;
}

// The name that every driver has; cuda.h would choose a later one.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    IN_CONTEXT;
    REQUIRE(start->last && end->last && !((start->flags | end->flags) & CU_EVENT_DISABLE_TIMING),
            INVALID_HANDLE);
    REQUIRE(start->last->done && end->last->done, NOT_READY);
    *milliseconds =
        std::chrono::duration<float, std::milli>(end->last->time - start->last->time).count();
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    IN_CONTEXT;
    return delete event, CUDA_SUCCESS;
}

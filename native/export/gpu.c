/* A library's one GPU: opening it, choosing code for it, and the arrays that stay on it. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device.h"
#include "entry.h"

/* The generated part of the library defines this. */
extern const tvf_driver *const tvf_library_driver;

struct tvf_resident {
    tvf_buffer *buffer;
    size_t bytes;
    tvf_resident *next;
};

static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
static tvf_device *_Atomic device;
static int32_t selected;
static bool exiting;
/* The device's lock guards these. */
static tvf_entry *loaded;
static tvf_resident *residents;

static tvf_status report(const char *name, tvf_problem problem) {
    if (!problem) return TVF_OK;
    return tvf_refuse(TVF_DEVICE_FAILED, name, "on %s: %s", device->info.name, problem);
}

/* Drivers shut down in exit handlers of their own, which crash on work that is still queued. At
   dlclose this runs after the destructor, and so finds no device. */
static void before_exit(void) {
    exiting = true;
    if (!device || tvf_lock(device)) return;
    device->driver->flush(device->queue, true);
    tvf_unlock(device);
}

static tvf_problem open_selected(void) {
    int32_t count;
    tvf_device_info info = {0};
    TVF_TRY(tvf_count_devices(tvf_library_driver, &count));
    TVF_TRY(tvf_library_driver->describe(selected, &info));
    if (!(device = tvf_new_device(tvf_library_driver, selected, &info)))
        return "the host is out of memory";
    atexit(before_exit);
    return NULL;
}

/* Opens the device if need be, and takes its lock unless that fails. */
static tvf_status lock(const char *name) {
    if (!device) {
        pthread_mutex_lock(&opening);
        tvf_problem problem = device ? NULL : open_selected();
        pthread_mutex_unlock(&opening);
        if (problem)
            return tvf_refuse(TVF_DEVICE_FAILED, name, "there is no device %d: %s", selected,
                              problem);
    }
    return report(name, tvf_lock(device));
}

static bool lists(const char *const *features, const char *wanted) {
    while (*features && strcmp(*features, wanted)) features++;
    return *features;
}

/* As `Target._lacks` does, but only the first thing. */
static tvf_problem lacks(const tvf_device_info *has, const tvf_build *needs) {
    static const char *const faulty[] = {"pocl", "lavapipe", NULL};
    if (needs->cuda_version && atoi(has->arch + strlen("sm_")) < needs->cuda_version)
        return tvf_describe_problem("sm_%d", needs->cuda_version);
    if (needs->is_for_one_architecture && strcmp(has->arch, needs->target)) return needs->target;
    for (const char *const *name = needs->features; *name; name++)
        if (!lists(faulty, *name) && !strstr(has->features, *name)) return *name;
    for (const char *const *name = faulty; *name; name++)
        if (strstr(has->features, *name) && !lists(needs->features, *name))
            return tvf_describe_problem("the workarounds that a target gets from the feature %s",
                                        *name);
#define LIMIT(name) \
    if (has->name < needs->name) return tvf_describe_problem(#name "=%" PRId64, needs->name);
    LIMIT(max_threads) LIMIT(shared_bytes) LIMIT(max_buffers);
    LIMIT(max_block[0]) LIMIT(max_block[1]) LIMIT(max_block[2]);
    LIMIT(max_grid[0]) LIMIT(max_grid[1]) LIMIT(max_grid[2]);
    return NULL;
}

static tvf_status load(tvf_entry *entry) {
    const tvf_build *build = entry->builds, *last = build + entry->build_count - 1;
    const char *name = build->kernel->name;
    tvf_problem missing;
    while ((missing = lacks(&device->info, build)) && build < last) build++;
    if (missing)
        return tvf_refuse(TVF_UNSUPPORTED, name,
                          "%s cannot run the library's code for %s: it lacks %s", device->info.name,
                          build->target, missing);
    if (report(name, tvf_load_module(device, build->kernel, &entry->module)))
        return TVF_DEVICE_FAILED;
    entry->next_loaded = loaded;
    loaded = entry;
    entry->chosen = build;
    return TVF_OK;
}

static tvf_status prepare(tvf_entry *entry) {
    if (lock(entry->builds->kernel->name)) return TVF_DEVICE_FAILED;
    tvf_status status = entry->chosen ? TVF_OK : load(entry);
    tvf_unlock(device);
    return status;
}

static tvf_status run(tvf_entry *entry, const tvf_array *arrays, int64_t *frame, bool wait) {
    /* PoCL's threads call dlopen for queued work, so waiting for that in dlclose would deadlock. */
    wait = wait || strstr(device->info.features, "pocl");
    return tvf_run_module(entry->module, arrays, frame, wait, tvf_own_error());
}

static bool is_home(int32_t device_type, int32_t device_id) {
    bool is_ours = device_type == TVF_DL_CUDA && device_id == device->index;
    return device->driver->stream && (is_ours || device_type == TVF_DL_CUDA_MANAGED);
}

const tvf_runner tvf_gpu_runner = {prepare, run, is_home};

/* Looked up, so that an array of another library's, or a freed one, is an error and no crash. */
static tvf_resident **link_to(const tvf_resident *array) {
    tvf_resident **link = &residents;
    while (*link && *link != array) link = &(*link)->next;
    return link;
}

static tvf_status check(const char *name, const char *subject, const tvf_resident *array,
                        uint64_t bytes) {
    if (!*link_to(array))
        return tvf_refuse(TVF_BAD_CALL, name, "%s is not a live array from %s_device_allocate",
                          subject, tvf_library_name);
    if (array->bytes >= bytes) return TVF_OK;
    return tvf_refuse(TVF_BAD_CALL, name, "%s has %zu bytes, and the call needs %" PRIu64, subject,
                      array->bytes, bytes);
}

static tvf_status find(const tvf_kernel *kernel, int32_t n, const void *argument, int64_t bytes,
                       tvf_array *array) {
    if (lock(kernel->name)) return TVF_DEVICE_FAILED;
    const tvf_resident *given = argument;
    tvf_status status = check(kernel->name, kernel->parameters[n].name, given, (uint64_t)bytes);
    if (!status) array->data = given->buffer->memory, array->on_device = true;
    tvf_unlock(device);
    return status;
}

int tvf_call_resident(tvf_entry *entry, const void *const *arguments, const int64_t *sizes) {
    return tvf_call_with(find, entry, arguments, sizes);
}

/* Returns `work`, which runs with the device open and locked. */
#define WITH_DEVICE(work)                       \
    tvf_enter(false);                           \
    tvf_status status = lock(tvf_library_name); \
    if (!status) {                              \
        status = (work);                        \
        tvf_unlock(device);                     \
    }                                           \
    tvf_leave();                                \
    return status

static tvf_status allocate(tvf_resident **made, size_t bytes) {
    if (!made) return tvf_refuse(TVF_BAD_CALL, tvf_library_name, "the place for the array is NULL");
    tvf_buffer *buffer;
    int64_t wanted = bytes > INT64_MAX ? INT64_MAX : (int64_t)bytes;
    if (report(tvf_library_name, tvf_take_buffer(device, wanted, &buffer)))
        return TVF_DEVICE_FAILED;
    if (!(*made = malloc(sizeof **made))) {
        tvf_return_buffer(device, buffer, true);
        return tvf_refuse(TVF_NO_MEMORY, tvf_library_name, "the host is out of memory");
    }
    **made = (tvf_resident){buffer, bytes, residents};
    residents = *made;
    return TVF_OK;
}

int tvf_new_resident(tvf_resident **made, size_t bytes) {
    if (made) *made = NULL;
    WITH_DEVICE(allocate(made, bytes));
}

static tvf_status release(tvf_resident *array) {
    if (check(tvf_library_name, "the array", array, 0)) return TVF_BAD_CALL;
    *link_to(array) = array->next;
    tvf_return_buffer(device, array->buffer, true);
    free(array);
    return TVF_OK;
}

int tvf_free_resident(tvf_resident *array) { WITH_DEVICE(array ? release(array) : TVF_OK); }

static tvf_status finish(void) {
    return report(tvf_library_name, device->driver->flush(device->queue, true));
}

static tvf_status copy(const tvf_resident *array, void *host, size_t bytes, bool to_device) {
    if (check(tvf_library_name, "the array", array, bytes)) return TVF_BAD_CALL;
    if (!bytes) return TVF_OK;
    if (!host) return tvf_refuse(TVF_BAD_CALL, tvf_library_name, "the host's memory is NULL");
    void *queue = device->queue, *memory = array->buffer->memory;
    tvf_problem problem = to_device ? device->driver->write(queue, memory, host, (int64_t)bytes)
                                    : device->driver->read(queue, host, memory, (int64_t)bytes);
    return report(tvf_library_name, problem) ?: finish();
}

int tvf_copy_resident(const tvf_resident *array, void *host, size_t bytes, bool to_device) {
    WITH_DEVICE(copy(array, host, bytes, to_device));
}

int tvf_wait_for_device(void) { WITH_DEVICE(finish()); }

static int try_device(void) { WITH_DEVICE(TVF_OK); }

const char *tvf_device_name(void) { return try_device() ? NULL : device->info.name; }

static void close_device(void) {
    if (!device) return;
    if (!tvf_lock(device)) {
        for (; loaded; loaded = loaded->next_loaded) {
            tvf_unload_module(loaded->module);
            loaded->chosen = NULL;
        }
        while (residents) release(residents);
        tvf_unlock(device);
    } else if (device->queue) {
        return; /* In a forked child, where the driver must not be touched. */
    }
    tvf_delete_device(device);
    device = NULL;
}

void tvf_close_device(void) {
    if (exiting) return;
    close_device();
    if (!device && tvf_library_driver->stop) tvf_library_driver->stop();
}

static tvf_status select_device(int index) {
    if (index < 0)
        return tvf_refuse(TVF_BAD_CALL, tvf_library_name, "devices count from 0, not %d", index);
    if (index == selected) return TVF_OK;
    int32_t count = 0;
    tvf_problem problem = tvf_count_devices(tvf_library_driver, &count);
    if (problem || index >= count)
        return tvf_refuse(TVF_DEVICE_FAILED, tvf_library_name, "there is no device %d: %s", index,
                          problem ?: tvf_describe_problem("the last is number %d", count - 1));
    if (residents)
        return tvf_refuse(TVF_BAD_CALL, tvf_library_name,
                          "free the arrays on device %d before selecting another", selected);
    close_device();
    selected = index;
    return TVF_OK;
}

int tvf_select_device(int index) {
    tvf_enter(true);
    tvf_status status = select_device(index);
    tvf_leave();
    return status ? (int)status : try_device();
}

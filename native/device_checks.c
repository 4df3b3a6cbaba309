/* How a check that fails on a device becomes an error. A call that waits anyway looks after each
   checked launch, so that nothing more runs. Any other leaves that to the next wait. */
#include <string.h>

#include "device_call.h"

enum { STATUS_WORDS = 5, STATUS_BYTES = STATUS_WORDS * sizeof(uint32_t) };

static tvf_problem clear(tvf_device *device, tvf_buffer *status) {
    static const uint32_t zeros[STATUS_WORDS];
    TVF_TRY(device->driver->write(device->queue, status->memory, zeros, sizeof zeros));
    return device->driver->flush(device->queue, true);
}

static tvf_problem create(tvf_device *device, tvf_buffer **status) {
    TVF_TRY(tvf_take_buffer(device, STATUS_BYTES, status));
    return clear(device, *status);
}

static tvf_problem take(tvf_device *device, tvf_buffer *status, uint32_t *words) {
    TVF_TRY(device->driver->read(device->queue, words, status->memory, STATUS_BYTES));
    TVF_TRY(device->driver->flush(device->queue, true));
    return words[0] ? clear(device, status) : NULL;
}

static int64_t joined(const uint32_t *halves) {
    return (int64_t)((uint64_t)halves[1] << 32 | halves[0]);
}

static int32_t explain(tvf_call *call, const uint32_t *status) {
    if (status[0] == TVF_LOOPS_CUT_SHORT)
        return tvf_report(call,
                          "this software driver ends a thread's loops after 65,535 iterations in "
                          "all; spread the work over more threads with bind or rfactor");
    return status[0] ? tvf_fail(call, status[0] - 1, joined(status + 1), joined(status + 3)) : 0;
}

tvf_problem tvf_prepare_checks(tvf_module *module) {
    tvf_device *device = module->device;
    const tvf_device_code *code = module->kernel->device_code;
    bool checks = false;
    for (int32_t n = 0; n < code->function_count; n++) checks |= code->functions[n].checked;
    if (!checks) return NULL;
    if (!device->status) TVF_TRY(create(device, &device->status));
    if (!device->driver->allocate_visible) return create(device, &module->status);
    void *memory;
    TVF_TRY(device->driver->allocate_visible(device->queue, STATUS_BYTES, &memory));
    module->visible_status = memset(memory, 0, STATUS_BYTES);
    return NULL;
}

static tvf_problem launch(tvf_module *module, int64_t number, const int64_t *words, void *status) {
    tvf_device *device = module->device;
    const tvf_device_function *function = &module->kernel->device_code->functions[number];
    size_t given = (size_t)function->buffer_count - 1;
    size_t rest = (size_t)function->word_count +
                  (size_t)function->map_count * (sizeof(tvf_tensor_map) / sizeof *words);
    int64_t arguments[given + 1 + rest];
    memcpy(arguments, words + 3, given * sizeof *words);
    arguments[given] = (int64_t)(intptr_t)status;
    memcpy(arguments + given + 1, words + 3 + given, rest * sizeof *words);
    return device->driver->launch(device->queue, module->code, number, function, words, arguments);
}

int32_t tvf_launch_checked(tvf_call *call, int64_t number, const int64_t *words) {
    tvf_module *module = call->device->module;
    tvf_device *device = module->device;
#ifndef TVF_EXPORTED /* The C interface promises that the call itself fails. */
    if (!call->device->waits) {
        if (!module->is_watched) module->next_watched = device->watched, device->watched = module;
        module->is_watched = true;
        void *status = module->status ? module->status->memory : module->visible_status;
        return tvf_report(call, launch(module, number, words, status));
    }
#endif
    uint32_t status[STATUS_WORDS];
    tvf_problem problem = launch(module, number, words, device->status->memory);
    return tvf_report(call, problem ?: take(device, device->status, status))
               ?: explain(call, status);
}

tvf_problem tvf_wait(tvf_device *device) {
    device->guests_are_busy = false;
    return device->had_guests ? device->driver->wait_for_all(device->queue)
                              : device->driver->flush(device->queue, true);
}

static void collect(tvf_module *module) {
    tvf_device *device = module->device;
    uint32_t status[STATUS_WORDS];
    int64_t unknown_sizes[module->kernel->size_count + 1];
    memset(unknown_sizes, -1, sizeof unknown_sizes);
    tvf_call call = {module->kernel, unknown_sizes, &device->late,
                     &(struct tvf_device_call){.module = module}, 0};
    if (tvf_report(&call, module->status ? take(device, module->status, status) : tvf_wait(device)))
        return;
    if (module->visible_status) {
        memcpy(status, module->visible_status, STATUS_BYTES);
        memset(module->visible_status, 0, STATUS_BYTES);
    }
    explain(&call, status);
}

static void stop_watching(tvf_module *module) {
    tvf_module **link = &module->device->watched;
    while (*link != module) link = &(*link)->next_watched;
    *link = module->next_watched;
    module->is_watched = false;
}

tvf_status tvf_take_late_failure(tvf_device *device, bool may_wait, tvf_error *error) {
    static const char when[] = "; a call that was only queued found this";
    for (tvf_module *module = device->watched, *next; module; module = next) {
        next = module->next_watched;
        /* These stay on the list, since a CUDA graph may launch them again at any time. */
        if (module->visible_status) {
            if (__atomic_load_n(module->visible_status, __ATOMIC_RELAXED)) collect(module);
        } else if (may_wait) {
            collect(module);
            stop_watching(module);
        }
    }
    if (!device->late.status) return TVF_OK;
    *error = device->late;
    error->site = -1;
    if (strlen(error->message) + sizeof when <= sizeof error->message) strcat(error->message, when);
    device->late.status = TVF_OK;
    return (tvf_status)error->status;
}

void tvf_finish_checks(tvf_module *module) {
    tvf_device *device = module->device;
    if (module->is_watched) collect(module), stop_watching(module);
    if (module->status) tvf_return_buffer(device, module->status, true);
    if (module->visible_status)
        device->driver->release_visible(device->queue, module->visible_status);
}

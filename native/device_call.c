/* Runs a kernel on a device: copies the host's arrays in and out, and serves its host code. */
#include <stdlib.h>
#include <string.h>

#include "device.h"

enum { STATUS_WORDS = 5 };

struct tvf_module {
    tvf_device *device;
    const tvf_kernel *kernel;
    void *code;
    tvf_buffer *constants[];
};

struct tvf_device_call {
    tvf_module *module;
    tvf_buffer *taken; /* returned when the call ends */
    bool uses_host_memory;
};

static int32_t report(tvf_call *call, tvf_problem problem) {
    if (!problem) return TVF_OK;
    return tvf_set_error(call, TVF_DEVICE_FAILED, "on %s: %s",
                         call->device->module->device->info.name, problem);
}

static void *device_allocate(tvf_call *call, int64_t bytes) {
    tvf_buffer *buffer;
    if (report(call, tvf_take_buffer(call->device->module->device, bytes, &buffer))) return NULL;
    buffer->next = call->device->taken;
    call->device->taken = buffer;
    return buffer->memory;
}

static int32_t device_release(tvf_call *call, void *memory) {
    tvf_buffer **link = &call->device->taken;
    while ((*link)->memory != memory) link = &(*link)->next;
    tvf_buffer *buffer = *link;
    *link = buffer->next;
    tvf_return_buffer(call->device->module->device, buffer, true);
    return 0;
}

static tvf_problem clear_status(tvf_device *device) {
    static const uint32_t zeros[STATUS_WORDS];
    return device->driver->write(device->queue, device->status->memory, zeros, sizeof zeros);
}

static tvf_problem launch_checked(tvf_module *module, int64_t number, const int64_t *words,
                                  uint32_t *status) {
    tvf_device *device = module->device;
    const tvf_device_function *function = &module->kernel->device_code->functions[number];
    if (!device->status) {
        TVF_TRY(tvf_take_buffer(device, STATUS_WORDS * sizeof *status, &device->status));
        TVF_TRY(clear_status(device));
    }
    int32_t given = function->buffer_count - 1;
    int64_t arguments[function->buffer_count + function->word_count];
    memcpy(arguments, words + 3, (size_t)given * sizeof *words);
    arguments[given] = (int64_t)(intptr_t)device->status->memory;
    memcpy(arguments + given + 1, words + 3 + given, (size_t)function->word_count * sizeof *words);
    TVF_TRY(
        device->driver->launch(device->queue, module->code, number, function, words, arguments));
    TVF_TRY(device->driver->read(device->queue, status, device->status->memory,
                                 STATUS_WORDS * sizeof *status));
    TVF_TRY(device->driver->flush(device->queue, true));
    return status[0] ? clear_status(device) : NULL;
}

static int64_t joined(const uint32_t *halves) {
    return (int64_t)((uint64_t)halves[1] << 32 | halves[0]);
}

static int32_t dispatch(tvf_call *call, int64_t number, const int64_t *words) {
    tvf_module *module = call->device->module;
    tvf_device *device = module->device;
    const tvf_device_function *function = &module->kernel->device_code->functions[number];
    if (words[0] <= 0 || words[1] <= 0 || words[2] <= 0) return 0;
    if (!function->checked)
        return report(call, device->driver->launch(device->queue, module->code, number, function,
                                                   words, words + 3));
    /* Waited for, so that the call raises, and nothing runs on what a failed function left. */
    uint32_t status[STATUS_WORDS];
    if (report(call, launch_checked(module, number, words, status))) return -1;
    if (status[0] == TVF_LOOPS_CUT_SHORT)
        return report(call, "this software driver ends a thread's loops after 65,535 iterations in "
                            "all; spread the work over more threads with bind or rfactor");
    return status[0] ? tvf_fail(call, status[0] - 1, joined(status + 1), joined(status + 3)) : 0;
}

static int32_t fetch(tvf_call *call, void *host, int64_t memory, int64_t bytes) {
    tvf_device *device = call->device->module->device;
    tvf_problem problem =
        device->driver->read(device->queue, host, (void *)(intptr_t)memory, bytes);
    return report(call, problem ? problem : device->driver->flush(device->queue, true));
}

#ifndef TVF_EXPORTED
static int32_t note_when_idle(tvf_call *call, int64_t kind, int64_t subject, int64_t value) {
    tvf_device *device = call->device->module->device;
    report(call, device->driver->flush(device->queue, true));
    return tvf_note(call, kind, subject, value);
}
#endif

static const tvf_api device_api = {.version = TVF_ABI_VERSION,
#ifndef TVF_EXPORTED
                                   .note = note_when_idle,
#endif
                                   .allocate = tvf_allocate,
                                   .release = tvf_release,
                                   .fail = tvf_fail,
                                   .poll = tvf_poll,
                                   .fetch = fetch,
                                   .device_allocate = device_allocate,
                                   .device_release = device_release,
                                   .dispatch = dispatch};

static tvf_problem load(tvf_module *module) {
    tvf_device *device = module->device;
    const tvf_kernel *kernel = module->kernel;
    if (kernel->device_code->function_count)
        TVF_TRY(device->driver->load(device->queue, kernel->device_code, &module->code));
    for (int32_t n = 0; n < kernel->constant_count; n++) {
        tvf_blob constant = kernel->constants[n];
        TVF_TRY(tvf_take_buffer(device, constant.bytes, &module->constants[n]));
        if (constant.bytes)
            TVF_TRY(device->driver->write(device->queue, module->constants[n]->memory,
                                          constant.data, constant.bytes));
    }
    return NULL;
}

tvf_problem tvf_load_module(tvf_device *device, const tvf_kernel *kernel, tvf_module **loaded) {
    TVF_TRY(tvf_lock(device));
    tvf_module *module =
        calloc(1, sizeof *module + (size_t)kernel->constant_count * sizeof(void *));
    tvf_problem problem = "the host is out of memory";
    if (module) {
        module->device = device, module->kernel = kernel;
        if ((problem = load(module))) tvf_unload_module(module);
        else *loaded = module;
    }
    tvf_unlock(device);
    return problem;
}

void tvf_unload_module(tvf_module *module) {
    tvf_device *device = module->device;
    if (!tvf_lock(device)) {
        device->driver->flush(device->queue, true);
        if (module->code)
            device->driver->unload(device->queue, module->kernel->device_code, module->code);
        for (int32_t n = 0; n < module->kernel->constant_count; n++)
            if (module->constants[n]) tvf_return_buffer(device, module->constants[n], true);
        tvf_unlock(device);
    }
    free(module);
}

/* Sets `words[0]` to memory that the device can use. `dense` gets any copy made on the host. */
static int32_t place(tvf_call *call, const tvf_array *arrays, int32_t n, int32_t first_given,
                     int64_t *words, char **dense) {
    const tvf_parameter *parameter = &call->kernel->parameters[n];
    const tvf_array *array = &arrays[n];
    tvf_device *device = call->device->module->device;
    int64_t bytes = tvf_element_count(array) * parameter->itemsize;
    bool is_output = parameter->role == TVF_OUTPUT;
    bool by_address = !array->on_device || device->driver->has_addresses;
    int32_t overlapped =
        bytes ? tvf_overlapping_output(call, arrays, n, first_given, by_address) : -1;
    if (is_output && bytes && tvf_check_output(call, arrays, n, overlapped)) return -1;
    void *memory = array->on_device && overlapped < 0 ? array->data : device_allocate(call, bytes);
    words[0] = (int64_t)(intptr_t)memory;
    if (call->error->status || !bytes) return call->error->status;
    if (array->on_device)
        return overlapped < 0
                   ? 0
                   : report(call, device->driver->copy(device->queue, memory, array->data, bytes));
    call->device->uses_host_memory = true;
    if (!tvf_fits_in_place(parameter, 0, array, words + 1 + array->rank)) {
        if (!(*dense = tvf_allocate(call, bytes))) return -1;
        if (!is_output) tvf_copy(array, parameter->itemsize, *dense, true);
    }
    return is_output ? 0
                     : report(call, device->driver->write(device->queue, memory,
                                                          *dense ? *dense : array->data, bytes));
}

static void queue_work(tvf_call *call, const tvf_array *arrays, int64_t *frame, char **dense) {
    const tvf_kernel *kernel = call->kernel;
    tvf_module *module = call->device->module;
    int64_t *words = frame + kernel->size_count;
    int32_t first_given = tvf_first_given_output(kernel, arrays);
    for (int32_t n = 0; n < kernel->parameter_count; words += 1 + 2 * arrays[n++].rank) {
        dense[n] = NULL;
        words[0] = 0;
        if (kernel->parameters[n].role == TVF_SCALAR)
            memcpy(words, arrays[n].data, (size_t)kernel->parameters[n].itemsize);
        else if (place(call, arrays, n, first_given, words, &dense[n])) return;
    }
    for (int32_t n = 0; n < kernel->constant_count; n++)
        words[n] = (int64_t)(intptr_t)module->constants[n]->memory;
    if (kernel->functions[1](&device_api, call, 0, 0, frame)) return;
    for (int32_t n = 0; n < kernel->parameter_count; n++) {
        if (kernel->parameters[n].role != TVF_OUTPUT || arrays[n].on_device) continue;
        int64_t bytes = tvf_element_count(&arrays[n]) * kernel->parameters[n].itemsize;
        void *memory = (void *)(intptr_t)frame[tvf_frame_offset(kernel, n)];
        char *host = dense[n] ? dense[n] : arrays[n].data;
        if (bytes &&
            report(call, module->device->driver->read(module->device->queue, host, memory, bytes)))
            return;
    }
}

tvf_status tvf_run_module(tvf_module *module, const tvf_array *arrays, int64_t *frame, bool wait,
                          tvf_error *error) {
    const tvf_kernel *kernel = module->kernel;
    tvf_device *device = module->device;
    struct tvf_device_call state = {.module = module};
    tvf_call call = {kernel, frame, error, &state, 0};
    char *dense[module->kernel->parameter_count];
    error->status = TVF_OK;
    if (report(&call, tvf_lock(device))) return TVF_DEVICE_FAILED;
    uint64_t mark = tvf_workspace_mark();
    queue_work(&call, arrays, frame, dense);
    report(&call, device->driver->flush(device->queue, wait || state.uses_host_memory));
    while (state.taken) device_release(&call, state.taken->memory);
    tvf_unlock(device);
    for (int32_t n = 0; n < kernel->parameter_count && !error->status; n++)
        if (dense[n] && kernel->parameters[n].role == TVF_OUTPUT)
            tvf_copy(&arrays[n], kernel->parameters[n].itemsize, dense[n], false);
    tvf_release_since(mark);
    return (tvf_status)error->status;
}

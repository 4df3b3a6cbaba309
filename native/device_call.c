/* Runs a kernel on a device: copies the host's arrays in and out, and serves its host code. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "device_call.h"

int32_t tvf_report(tvf_call *call, tvf_problem problem) {
    if (!problem) return TVF_OK;
    return tvf_set_error(call, TVF_DEVICE_FAILED, "on %s: %s",
                         call->device->module->device->info.name, problem);
}

static void use_guests_stream(struct tvf_device_call *state, bool theirs) {
    tvf_device *device = state->module->device;
    if (state->guest)
        device->driver->use_stream(device->queue, theirs ? state->guest->stream
                                                         : device->driver->stream(device->queue));
}

static tvf_problem join_queue(struct tvf_device_call *state) {
    tvf_device *device = state->module->device;
    if (!state->guest || state->has_joined) return NULL;
    state->has_joined = true;
    return device->driver->order(device->queue, device->driver->stream(device->queue),
                                 state->guest->stream);
}

/* A guest's allocator may run any code, and that may use the device's own queue. */
static tvf_problem take_from_guest(struct tvf_device_call *state, int64_t bytes,
                                   tvf_buffer **buffer) {
    if (!(*buffer = calloc(1, sizeof **buffer))) return "the host is out of memory";
    use_guests_stream(state, false);
    (*buffer)->memory = state->guest->allocate(state->guest->context, bytes < 8 ? 8 : bytes);
    use_guests_stream(state, true);
    if ((*buffer)->memory) return NULL;
    free(*buffer);
    return tvf_describe_problem(
        "out of memory: the library that owns the arrays cannot allocate %" PRId64 " bytes", bytes);
}

static void *device_allocate(tvf_call *call, int64_t bytes) {
    struct tvf_device_call *state = call->device;
    tvf_buffer *buffer = NULL;
    if (tvf_report(call, state->guest && state->guest->allocate
                             ? take_from_guest(state, bytes, &buffer)
                             : join_queue(state)
                                   ?: tvf_take_buffer(state->module->device, bytes, &buffer)))
        return NULL;
    buffer->next = state->taken;
    state->taken = buffer;
    return buffer->memory;
}

static int32_t device_release(tvf_call *call, void *memory) {
    struct tvf_device_call *state = call->device;
    tvf_buffer **link = &state->taken;
    while ((*link)->memory != memory) link = &(*link)->next;
    tvf_buffer *buffer = *link;
    *link = buffer->next;
    if (state->guest && state->guest->allocate) {
        use_guests_stream(state, false);
        state->guest->release(state->guest->context, memory);
        use_guests_stream(state, true);
        free(buffer);
    } else {
        tvf_return_buffer(state->module->device, buffer, true);
    }
    return 0;
}

static int32_t dispatch(tvf_call *call, int64_t number, const int64_t *words) {
    tvf_module *module = call->device->module;
    tvf_device *device = module->device;
    const tvf_device_function *function = &module->kernel->device_code->functions[number];
    if (words[0] <= 0 || words[1] <= 0 || words[2] <= 0) return 0;
    if (function->checked) return tvf_launch_checked(call, number, words);
    return tvf_report(call, device->driver->launch(device->queue, module->code, number, function,
                                                   words, words + 3));
}

static int32_t fetch(tvf_call *call, void *host, int64_t memory, int64_t bytes) {
    tvf_device *device = call->device->module->device;
    tvf_problem problem =
        device->driver->read(device->queue, host, (void *)(intptr_t)memory, bytes);
    return tvf_report(call, problem ?: device->driver->flush(device->queue, true))
               ?: (int32_t)tvf_take_late_failure(device, true, call->error);
}

#ifndef TVF_EXPORTED
static int32_t note_when_idle(tvf_call *call, int64_t kind, int64_t subject, int64_t value) {
    tvf_device *device = call->device->module->device;
    tvf_report(call, device->driver->flush(device->queue, true));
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
    TVF_TRY(tvf_prepare_checks(module));
    /* A guest's stream does not follow the queue. */
    return device->driver->flush(device->queue, kernel->constant_count && device->driver->stream);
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
        tvf_wait(device);
        tvf_finish_checks(module);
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
    if (array->on_device && overlapped < 0) return 0;
    if (array->on_device)
        return tvf_report(call, device->driver->copy(device->queue, memory, array->data, bytes));
    call->device->waits = true;
    if (!tvf_fits_in_place(parameter, 0, array, words + 1 + array->rank)) {
        if (!(*dense = tvf_allocate(call, bytes))) return -1;
        if (!is_output) tvf_copy(array, parameter->itemsize, *dense, true);
    }
    if (is_output) return 0;
    return tvf_report(call,
                      device->driver->write(device->queue, memory, *dense ?: array->data, bytes));
}

static void queue_work(tvf_call *call, const tvf_array *arrays, int64_t *frame, char **dense) {
    const tvf_kernel *kernel = call->kernel;
    tvf_module *module = call->device->module;
    tvf_device *device = module->device;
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
        if (bytes && tvf_report(call, device->driver->read(device->queue, host, memory, bytes)))
            return;
    }
}

static void run(tvf_call *call, const tvf_array *arrays, int64_t *frame, char **dense) {
    struct tvf_device_call *state = call->device;
    tvf_device *device = state->module->device;
    const tvf_guest *guest = state->guest;
    if (guest) device->had_guests = device->guests_are_busy = true;
    if (guest && guest->joins_queue && tvf_report(call, join_queue(state))) return;
    use_guests_stream(state, true);
    queue_work(call, arrays, frame, dense);
    tvf_report(call, device->driver->flush(device->queue, state->waits));
    while (state->taken) device_release(call, state->taken->memory);
    use_guests_stream(state, false);
    if (state->has_joined)
        tvf_report(call, device->driver->order(device->queue, guest->stream,
                                               device->driver->stream(device->queue)));
    if (state->waits && !call->error->status) tvf_take_late_failure(device, true, call->error);
}

tvf_status tvf_run_as_guest(tvf_module *module, const tvf_array *arrays, int64_t *frame, bool wait,
                            const tvf_guest *guest, tvf_error *error) {
    const tvf_kernel *kernel = module->kernel;
    struct tvf_device_call state = {.module = module, .guest = guest, .waits = wait};
    tvf_call call = {kernel, frame, error, &state, 0};
    char *dense[kernel->parameter_count];
    error->status = TVF_OK;
    if (tvf_report(&call, tvf_lock(module->device))) return TVF_DEVICE_FAILED;
    uint64_t mark = tvf_workspace_mark();
    if (!tvf_take_late_failure(module->device, false, error)) run(&call, arrays, frame, dense);
    tvf_unlock(module->device);
    for (int32_t n = 0; n < kernel->parameter_count && !error->status; n++)
        if (dense[n] && kernel->parameters[n].role == TVF_OUTPUT)
            tvf_copy(&arrays[n], kernel->parameters[n].itemsize, dense[n], false);
    tvf_release_since(mark);
    return (tvf_status)error->status;
}

tvf_status tvf_run_module(tvf_module *module, const tvf_array *arrays, int64_t *frame, bool wait,
                          tvf_error *error) {
    return tvf_run_as_guest(module, arrays, frame, wait, NULL, error);
}

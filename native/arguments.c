/* Finds a call's sizes from its arrays, and checks every shape against them. */
#include <inttypes.h>
#include <stdio.h>

#include "runtime.h"

enum { SHAPE_TEXT = 22 * TVF_MAX_RANK + 8 };

int64_t tvf_frame_offset(const tvf_kernel *kernel, int32_t parameter) {
    int64_t offset = kernel->size_count;
    for (int32_t n = 0; n < parameter; n++) offset += 1 + 2 * kernel->parameters[n].rank;
    return offset;
}

int64_t tvf_frame_words(const tvf_kernel *kernel) {
    return tvf_frame_offset(kernel, kernel->parameter_count) + kernel->constant_count;
}

static const char *shape_text(char *text, const int64_t *shape, int32_t rank) {
    char *end = text + sprintf(text, "(");
    for (int32_t dim = 0; dim < rank && dim < TVF_MAX_RANK; dim++)
        end += sprintf(end, "%s%" PRId64, dim ? ", " : "", shape[dim]);
    sprintf(end, rank == 1 ? ",)" : rank > TVF_MAX_RANK ? ", ...)" : ")");
    return text;
}

static tvf_status wrong_shape(tvf_call *call, int32_t n, const tvf_array *array) {
    const tvf_parameter *parameter = &call->kernel->parameters[n];
    char actual[SHAPE_TEXT], text[sizeof call->error->message];
    snprintf(text, sizeof text, "%s%s has shape %s, but it must be %s",
             parameter->role == TVF_OUTPUT ? TVF_OUT : "", parameter->name,
             shape_text(actual, array->shape, array->rank), parameter->shape);
    return tvf_set_size_error(call, text);
}

static tvf_status solve_sizes(tvf_call *call, const tvf_array *arrays, int64_t *sizes) {
    const tvf_kernel *kernel = call->kernel;
    for (int32_t n = 0; n < kernel->source_count; n++) {
        const tvf_size_source *source = &kernel->sources[n];
        const tvf_array *array = &arrays[source->parameter];
        if (array->rank < 0 || sizes[source->size] >= 0) continue;
        if (array->shape[source->dim] > TVF_MAX_SIZE)
            return tvf_set_error(call, TVF_BAD_CALL,
                                 "a dimension of %s is beyond the limit of 2**48",
                                 kernel->parameters[source->parameter].name);
        int64_t scaled = array->shape[source->dim] - source->offset;
        int64_t size = source->scale == 1 ? scaled : scaled / source->scale;
        if (size < 0 || size > TVF_MAX_SIZE || size * source->scale != scaled)
            return wrong_shape(call, source->parameter, array);
        sizes[source->size] = size;
    }
    for (int32_t n = 0; n < kernel->size_count; n++)
        if (sizes[n] < 0)
            return tvf_set_error(call, TVF_BAD_CALL,
                                 "the arrays do not settle size %s; pass %s=...", kernel->sizes[n],
                                 kernel->sizes[n]);
    return TVF_OK;
}

tvf_status tvf_bind(const tvf_kernel *kernel, const tvf_array *arrays, int64_t *frame,
                    tvf_error *error) {
    tvf_call call = {kernel, frame, error, NULL, 0};
    error->status = TVF_OK;
    for (int32_t n = 0; n < kernel->parameter_count; n++)
        if (arrays[n].rank >= 0 && arrays[n].rank != kernel->parameters[n].rank)
            return wrong_shape(&call, n, &arrays[n]);
    if (solve_sizes(&call, arrays, frame) ||
        kernel->functions[0](&tvf_default_api, &call, 0, 0, frame))
        return (tvf_status)error->status;
    const int64_t *words = frame + kernel->size_count;
    for (int32_t n = 0; n < kernel->parameter_count; n++) {
        for (int32_t dim = 0; dim < arrays[n].rank; dim++)
            if (arrays[n].shape[dim] != words[1 + dim]) return wrong_shape(&call, n, &arrays[n]);
        words += 1 + 2 * kernel->parameters[n].rank;
    }
    return TVF_OK;
}

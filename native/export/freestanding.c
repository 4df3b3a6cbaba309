/* The whole runtime of a freestanding library: no heap, no threads and no stdio. */
#include "entry.h"

/* As in tvmfront/lower/passes/freestanding.py. */
enum { ALIGNMENT = 16 };

struct span {
    uintptr_t start, end;
};

static char message[128];

const char *tvf_last_error(void) { return message; }

static int refuse(tvf_status status, const tvf_kernel *kernel, const char *subject,
                  const char *problem) {
    const char *parts[] = {kernel->name, ": ", subject, problem};
    size_t used = 0;
    for (size_t n = 0; n < sizeof parts / sizeof *parts; n++)
        for (const char *text = parts[n]; *text && used < sizeof message - 1;)
            message[used++] = *text++;
    message[used] = '\0';
    return status;
}

static int32_t fail(tvf_call *call, int64_t site, int64_t index, int64_t extent) {
    return refuse(TVF_BAD_INDEX, call->kernel, call->kernel->sites[site], "");
}

static const tvf_api api = {.version = TVF_ABI_VERSION, .fail = fail};

static const tvf_build *choose(tvf_entry *entry) {
    const tvf_build *last = &entry->builds[entry->build_count - 1];
    if (!entry->chosen) entry->chosen = tvf_build_for_cpu(entry);
    if (!entry->chosen)
        refuse(TVF_UNSUPPORTED, last->kernel, "this CPU lacks ", tvf_cpu_lacks(last->features));
    return entry->chosen;
}

const char *tvf_chosen_target(tvf_entry *entry) {
    return choose(entry) ? entry->chosen->target : NULL;
}

static bool overlap(struct span a, struct span b) {
    return a.start < a.end && b.start < b.end && a.start < b.end && b.start < a.end;
}

/* The frame has the dimensions already. `spans[n]` gets parameter n's bytes. */
static int fill_frame(const tvf_kernel *kernel, const void *const *arguments, int64_t *words,
                      struct span *spans, struct span workspace) {
    /* Masked loads fall back on element 0, so even an empty array needs one. */
    static const int64_t nothing;
    for (int32_t n = 0; n < kernel->parameter_count; n++) {
        const tvf_parameter *parameter = &kernel->parameters[n];
        uintptr_t start = (uintptr_t)arguments[n], count = 1, size = (uintptr_t)parameter->itemsize;
        for (int32_t dim = parameter->rank; dim > 0; count *= (uintptr_t)words[dim--])
            words[parameter->rank + dim] = (int64_t)count;
        spans[n] = (struct span){start, start + count * size};
        words[0] = (int64_t)(count ? start : (uintptr_t)&nothing);
        if (parameter->role == TVF_SCALAR) {
            words[0] = 0;
            __builtin_memcpy(words, arguments[n], size);
        } else if (count && (!start || start & (size - 1))) {
            return refuse(TVF_BAD_CALL, kernel, parameter->name,
                          start ? " is not aligned for its type" : " is NULL");
        }
        if (overlap(spans[n], workspace))
            return refuse(TVF_BAD_CALL, kernel, parameter->name, " overlaps the workspace");
        for (int32_t other = 0; other < n && parameter->role == TVF_OUTPUT; other++)
            if (overlap(spans[n], spans[other]))
                return refuse(TVF_BAD_CALL, kernel, parameter->name, " overlaps another array");
        words += 1 + 2 * parameter->rank;
    }
    for (int32_t n = 0; n < kernel->constant_count; n++)
        *words++ = (int64_t)(uintptr_t)kernel->constants[n].data;
    *words = (int64_t)((workspace.start + ALIGNMENT - 1) & -(uintptr_t)ALIGNMENT);
    return TVF_OK;
}

int tvf_call_freestanding(tvf_entry *entry, const void *const *arguments, void *workspace,
                          size_t bytes) {
    const tvf_build *build = choose(entry);
    if (!build) return TVF_UNSUPPORTED;
    const tvf_kernel *kernel = build->kernel;
    size_t needed = (size_t)build->workspace_bytes;
    if (needed && (!workspace || bytes < needed))
        return refuse(TVF_BAD_CALL, kernel, "the workspace is ", workspace ? "too small" : "NULL");
    int32_t words = kernel->constant_count + 1;
    for (int32_t n = 0; n < kernel->parameter_count; n++)
        words += 1 + 2 * kernel->parameters[n].rank;
    int64_t frame[words];
    struct span spans[kernel->parameter_count];
    struct span room = {(uintptr_t)workspace, (uintptr_t)workspace + needed};
    tvf_call call = {.kernel = kernel};
    if (kernel->functions[0](&api, &call, 0, 0, frame) ||
        fill_frame(kernel, arguments, frame, spans, room))
        return TVF_BAD_CALL;
    if (kernel->functions[1](&api, &call, 0, 0, frame)) return TVF_BAD_INDEX;
    message[0] = '\0';
    return TVF_OK;
}

/* The first failure of a call, on whichever thread, becomes its error. */
#define _GNU_SOURCE
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "runtime.h"
#ifndef TVF_EXPORTED
#include "system.h"
#endif

__attribute__((format(printf, 2, 3))) static void append(tvf_error *error, const char *format,
                                                         ...) {
    size_t used = strlen(error->message);
    va_list args;
    va_start(args, format);
    vsnprintf(error->message + used, sizeof error->message - used, format, args);
    va_end(args);
}

static bool begin(tvf_call *call, tvf_status status, int64_t site) {
    if (!__sync_bool_compare_and_swap(&call->error->status, TVF_OK, status)) return false;
    call->error->site = site;
    call->error->message[0] = '\0';
    append(call->error, "%s: ", call->kernel->name);
    return true;
}

static void append_sizes(tvf_call *call) {
    const char *separator = ", with ";
    for (int32_t n = 0; n < call->kernel->size_count; n++) {
        if (call->sizes[n] < 0) continue;
        append(call->error, "%s%s=%" PRId64, separator, call->kernel->sizes[n], call->sizes[n]);
        separator = ", ";
    }
}

tvf_status tvf_set_error(tvf_call *call, tvf_status status, const char *format, ...) {
    if (begin(call, status, -1)) {
        char text[sizeof call->error->message];
        va_list args;
        va_start(args, format);
        vsnprintf(text, sizeof text, format, args);
        va_end(args);
        append(call->error, "%s", text);
    }
    return status;
}

tvf_status tvf_set_size_error(tvf_call *call, const char *text) {
    if (begin(call, TVF_BAD_CALL, -1)) {
        append(call->error, "%s", text);
        append_sizes(call);
    }
    return TVF_BAD_CALL;
}

int32_t tvf_fail(tvf_call *call, int64_t site, int64_t index, int64_t extent) {
    const char *text = call->kernel->sites[site];
    if (site >= call->kernel->index_site_count) return tvf_set_size_error(call, text);
    if (begin(call, TVF_BAD_INDEX, site)) {
        append(call->error, "%s: %s is %" PRId64, text, extent < 0 ? "it" : "the index", index);
        if (extent >= 0) append(call->error, ", and there are %" PRId64 " elements", extent);
        append_sizes(call);
    }
    return TVF_BAD_INDEX;
}

bool (*tvf_is_interrupted)(void);
#ifndef TVF_EXPORTED
_Thread_local bool tvf_leaves_python_alone;
#endif

int32_t tvf_poll(tvf_call *call) {
#ifndef TVF_EXPORTED
    enum { BETWEEN_QUESTIONS = 50 };
    if (tvf_is_interrupted && !tvf_is_worker() && !tvf_leaves_python_alone) {
        int64_t now = tvf_rough_milliseconds();
        if (!call->polled_at) call->polled_at = now;
        if (now - call->polled_at >= BETWEEN_QUESTIONS) {
            call->polled_at = now;
            if (tvf_is_interrupted()) tvf_set_error(call, TVF_INTERRUPTED, "interrupted");
        }
    }
#endif
    return __atomic_load_n(&call->error->status, __ATOMIC_RELAXED);
}

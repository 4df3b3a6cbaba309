/* Loads a library and runs its kernel on arrays of ELEMENTS doubles, then prints the last. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "tvmfront.h"

enum { ELEMENTS = 37 };

static tvf_function *functions;
static tvf_api api;

static int32_t in_turn(tvf_call *call, int64_t task, int64_t count, int64_t work, int64_t *frame) {
    (void)work;
    return functions[task](&api, call, 0, count, frame);
}

static void *allocate(tvf_call *call, int64_t bytes) {
    (void)call;
    return aligned_alloc(64, (size_t)bytes / 64 * 64 + 64);
}

static int32_t release(tvf_call *call, void *memory) {
    (void)call;
    free(memory);
    return 0;
}

int main(int count, char **arguments) {
    void *library = count == 2 ? dlopen(arguments[1], RTLD_NOW) : NULL;
    if (!library) return fputs(dlerror(), stderr), 1;
    functions = dlsym(library, "table");
    api = (tvf_api){.parallel_for = in_turn, .allocate = allocate, .release = release};
    double x[ELEMENTS], y[ELEMENTS];
    for (int n = 0; n < ELEMENTS; n++) x[n] = n + 0.25;
    int64_t frame[] = {ELEMENTS, (int64_t)x, ELEMENTS, 1, (int64_t)y, ELEMENTS, 1};
    if (functions[1](&api, NULL, 0, 1, frame)) return 2;
    for (int n = 0; n < ELEMENTS; n++) printf("%.17g\n", y[n]);
    return dlclose(library);
}

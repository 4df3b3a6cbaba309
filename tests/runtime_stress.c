/* Drives the C runtime as generated code would, from several threads, for the sanitizers. */
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime.h"
#include "system.h"

/* out[i, j] = in[i, j] + 1 for (M, N) int32 arrays; a negative element is a bad index. */
enum {
    M,
    N,
    IN,
    IN_DIMS,
    IN_STRIDES = IN_DIMS + 2,
    OUT = IN_STRIDES + 2,
    OUT_DIMS,
    OUT_STRIDES = OUT_DIMS + 2,
    WORDS = OUT_STRIDES + 2
};

static int32_t shapes(const tvf_api *api, tvf_call *call, int64_t begin, int64_t end,
                      int64_t *frame) {
    memcpy(frame + IN_DIMS, frame, 2 * sizeof *frame);
    memcpy(frame + OUT_DIMS, frame, 2 * sizeof *frame);
    return 0;
}

static int32_t body(const tvf_api *api, tvf_call *call, int64_t begin, int64_t end,
                    int64_t *frame) {
    void *unused = api->allocate(call, frame[M] * 40000);
    if (!unused || api->parallel_for(call, 2, frame[M], 1 << 30, frame)) return -1;
    return api->release(call, unused);
}

static int32_t rows(const tvf_api *api, tvf_call *call, int64_t begin, int64_t end,
                    int64_t *frame) {
    for (int64_t i = begin; i < end; i++) {
        int32_t *row = api->allocate(call, frame[N] * 4);
        if (!row) return -1;
        memcpy(row, (int32_t *)frame[IN] + i * frame[IN_STRIDES], (size_t)frame[N] * 4);
        for (int64_t j = 0; j < frame[N]; j++) {
            if (row[j] < 0) return api->fail(call, 0, row[j], frame[N]);
            ((int32_t *)frame[OUT])[i * frame[OUT_STRIDES] + j] = row[j] + 1;
        }
        api->release(call, row);
    }
    return 0;
}

static const tvf_kernel kernel = {
    TVF_ABI_VERSION,
    "stress",
    2,
    2,
    2,
    0,
    1,
    (const tvf_parameter[]){{"in", "(M, N)", TVF_INPUT, 3, 4, 2, 1},
                            {"out", "(M, N)", TVF_OUTPUT, 3, 4, 2, 1}},
    (const char *const[]){"M", "N"},
    (const tvf_size_source[]){{M, 0, 0, 1, 0}, {N, 0, 1, 1, 0}},
    NULL,
    (const char *const[]){"in[i, j]"},
    (const tvf_function[]){shapes, body, rows},
};

static char *at(const tvf_array *array, int64_t i, int64_t j) {
    return array->data + i * array->strides[0] + j * array->strides[1];
}

static int32_t swapped_if(const tvf_array *array, int32_t value) {
    return array->swapped ? (int32_t)__builtin_bswap32((uint32_t)value) : value;
}

static tvf_array any_layout(char *memory, const int64_t *shape, int64_t *strides, unsigned *seed) {
    bool transposed = rand_r(seed) % 2;
    strides[transposed] = shape[!transposed] * 4;
    strides[!transposed] = 4;
    for (int dim = 0; dim < 2; dim++) {
        if (rand_r(seed) % 3 || !shape[0] || !shape[1]) continue;
        memory += (shape[dim] - 1) * strides[dim];
        strides[dim] *= -1;
    }
    return (tvf_array){memory, shape, strides, 2, rand_r(seed) % 5 == 0};
}

static void one_call(unsigned *seed) {
    int64_t shape[] = {rand_r(seed) % 70, rand_r(seed) % 70}, wrong[] = {shape[0] + 1, shape[1]};
    int64_t strides[2][2], frame[WORDS] = {-1, -1};
    size_t skew = rand_r(seed) % 4 == 0, bytes = (size_t)(shape[0] * shape[1] * 4) + skew;
    char *first = malloc(bytes), *second = malloc(bytes);
    tvf_array arrays[] = {
        any_layout(first + skew, shape, strides[0], seed),
        any_layout((rand_r(seed) % 4 ? second : first) + skew, shape, strides[1], seed)};
    bool bad_index = rand_r(seed) % 6 == 0 && shape[0] && shape[1],
         bad_shape = rand_r(seed) % 9 == 0;
    for (int64_t i = 0; i < shape[0]; i++)
        for (int64_t j = 0; j < shape[1]; j++)
            memcpy(at(&arrays[0], i, j),
                   &(int32_t){swapped_if(&arrays[0], bad_index ? -1 : (int32_t)(i * 99 + j))}, 4);
    if (bad_shape) arrays[1].shape = wrong;

    tvf_error error;
    tvf_status status = tvf_bind(&kernel, arrays, frame, &error);
    if (!status) status = tvf_run(&kernel, arrays, frame, &error);
    assert(status == (bad_shape ? TVF_BAD_CALL : bad_index ? TVF_BAD_INDEX : TVF_OK));
    assert(!status || strstr(error.message, "stress: "));
    for (int64_t i = 0; i < shape[0] && !status; i++)
        for (int64_t j = 0; j < shape[1]; j++) {
            int32_t value;
            memcpy(&value, at(&arrays[1], i, j), 4);
            assert(swapped_if(&arrays[1], value) == i * 99 + j + 1);
        }
    free(first);
    free(second);
}

static void *caller(void *number) {
    unsigned seed = (unsigned)(uintptr_t)number;
    for (int n = 0; n < 400; n++) one_call(&seed);
    return NULL;
}

int main(void) {
    assert(tvf_frame_words(&kernel) == WORDS && tvf_usable_cores("") > 0);
    for (int round = 0; round < 2; round++) {
        pthread_t callers[4];
        tvf_paranoid = round;
        for (uintptr_t n = 0; n < 4; n++) pthread_create(&callers[n], NULL, caller, (void *)n);
        for (int n = 0; n < 4; n++) pthread_join(callers[n], NULL);
        tvf_stop_threads();
    }
    tvf_drop_workspaces();
    puts("clean");
}

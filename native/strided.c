/* Arrays with any strides: whether they overlap, and copying them to and from dense memory. */
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

enum { TILE = 32 };

int64_t tvf_element_count(const tvf_array *array) {
    uint64_t count = 1; /* Unsigned: an empty array's other dimensions can be anything. */
    for (int32_t dim = 0; dim < array->rank; dim++) count *= (uint64_t)array->shape[dim];
    return (int64_t)count;
}

typedef struct {
    intptr_t low, high; /* the first byte, and one past the last */
} extent;

static extent bytes_of(const tvf_array *array, int32_t itemsize) {
    extent bytes = {(intptr_t)array->data, (intptr_t)array->data + itemsize};
    for (int32_t dim = 0; dim < array->rank; dim++) {
        if (array->shape[dim] == 0) return (extent){0, 0};
        int64_t reach = (array->shape[dim] - 1) * array->strides[dim];
        *(reach < 0 ? &bytes.low : &bytes.high) += reach;
    }
    return bytes;
}

/* The bytes that the array touches modulo `period`, as one run from `low`. */
static int64_t run_modulo(const tvf_array *array, int32_t itemsize, int64_t period) {
    int64_t length = itemsize;
    for (int32_t dim = 0; dim < array->rank; dim++)
        if (array->strides[dim] % period)
            length += (array->shape[dim] - 1) * llabs(array->strides[dim]);
    return length;
}

bool tvf_may_overlap(const tvf_array *a, int32_t a_itemsize, const tvf_array *b,
                     int32_t b_itemsize) {
    extent x = bytes_of(a, a_itemsize), y = bytes_of(b, b_itemsize);
    if (x.high <= y.low || y.high <= x.low) return false;
    /* Columns or channels of one array interleave without touching. */
    for (int32_t dim = 0; dim < a->rank; dim++) {
        int64_t period = llabs(a->strides[dim]);
        if (period == 0) continue;
        int64_t gap = ((y.low - x.low) % period + period) % period;
        if (run_modulo(a, a_itemsize, period) <= gap &&
            gap + run_modulo(b, b_itemsize, period) <= period)
            return false;
    }
    return true;
}

bool tvf_may_overlap_itself(const tvf_array *array, int32_t itemsize) {
    /* Each stride must clear everything that the smaller ones reach. */
    for (int32_t dim = 0; dim < array->rank; dim++) {
        int64_t stride = llabs(array->strides[dim]), reach = itemsize;
        for (int32_t other = 0; other < array->rank; other++)
            if (other != dim && llabs(array->strides[other]) <= stride)
                reach += (array->shape[other] - 1) * llabs(array->strides[other]);
        if (array->shape[dim] > 1 && stride < reach) return true;
    }
    return false;
}

/* A copy goes a band of rows at a time, in square tiles, so that a transpose stays in cache. */
typedef struct {
    const tvf_array *array;
    char *dense;
    int64_t dense_strides[TVF_MAX_RANK];
    int32_t itemsize, row_dim; /* row_dim is -1 if there are no rows */
    int64_t bands;
    bool to_dense;
} copy;

static inline __attribute__((always_inline)) void copy_run(char *to, int64_t to_step,
                                                           const char *from, int64_t from_step,
                                                           int64_t count, size_t size,
                                                           bool swapped) {
    for (int64_t n = 0; n < count; n++, to += to_step, from += from_step)
        if (swapped)
            for (size_t byte = 0; byte < size; byte++) to[byte] = from[size - 1 - byte];
        else memcpy(to, from, size);
}

static void copy_row(const copy *job, char *strided, int64_t stride, char *dense, int64_t count) {
    int64_t size = job->itemsize;
    char *to = job->to_dense ? dense : strided, *from = job->to_dense ? strided : dense;
    int64_t to_step = job->to_dense ? size : stride, from_step = job->to_dense ? stride : size;
    if (job->array->swapped) copy_run(to, to_step, from, from_step, count, (size_t)size, true);
    else if (stride == size) memcpy(to, from, (size_t)(count * size));
    else if (size == 1) copy_run(to, to_step, from, from_step, count, 1, false);
    else if (size == 2) copy_run(to, to_step, from, from_step, count, 2, false);
    else if (size == 4) copy_run(to, to_step, from, from_step, count, 4, false);
    else copy_run(to, to_step, from, from_step, count, 8, false);
}

static void copy_band(const copy *job, int64_t band) {
    const tvf_array *array = job->array;
    int32_t last = array->rank - 1, row_dim = job->row_dim;
    char *strided = array->data, *dense = job->dense;
    int64_t rows = 1, row_stride = 0, dense_row_stride = 0;
    for (int32_t dim = last - 1; dim >= 0; dim--) {
        int64_t count = dim == row_dim ? job->bands : array->shape[dim], index = band % count;
        band /= count;
        if (dim == row_dim) {
            index *= TILE;
            rows = array->shape[dim] - index < TILE ? array->shape[dim] - index : TILE;
            row_stride = array->strides[dim];
            dense_row_stride = job->dense_strides[dim];
        }
        strided += index * array->strides[dim];
        dense += index * job->dense_strides[dim];
    }
    int64_t width = last < 0 ? 1 : array->shape[last], stride = last < 0 ? 0 : array->strides[last];
    int64_t step = rows > 1 && llabs(row_stride) < llabs(stride) ? TILE : width;
    for (int64_t column = 0; column < width; column += step)
        for (int64_t row = 0; row < rows; row++)
            copy_row(job, strided + row * row_stride + column * stride, stride,
                     dense + row * dense_row_stride + column * job->itemsize,
                     width - column < step ? width - column : step);
}

static int32_t copy_bands(void *job, int64_t begin, int64_t end) {
    for (int64_t band = begin; band < end; band++) copy_band(job, band);
    return 0;
}

void tvf_copy(const tvf_array *array, int32_t itemsize, char *dense, bool to_dense) {
    copy job = {
        .array = array, .dense = dense, .itemsize = itemsize, .row_dim = -1, .to_dense = to_dense};
    int64_t bytes = itemsize, parts = 1;
    for (int32_t dim = array->rank - 1; dim >= 0; bytes *= array->shape[dim--]) {
        job.dense_strides[dim] = bytes;
        if (dim == array->rank - 1) continue;
        parts *= array->shape[dim];
        bool nearer =
            job.row_dim < 0 || llabs(array->strides[dim]) < llabs(array->strides[job.row_dim]);
        if (array->shape[dim] > 1 && nearer) job.row_dim = dim;
    }
    if (job.row_dim >= 0) {
        job.bands = (array->shape[job.row_dim] + TILE - 1) / TILE;
        parts = parts / array->shape[job.row_dim] * job.bands;
    }
    tvf_share(copy_bands, &job, parts, bytes / itemsize);
}

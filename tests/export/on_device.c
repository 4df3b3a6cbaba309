/* Keeps data on a GPU between calls of libops, and ends with work still queued. */
#include <dlpack/dlpack.h>

#include "expect.h"
#include "ops.h"

#define LAST_ERROR ops_last_error

int main(void) {
    float a[4] = {1, 1, 0, 1}, c[4];
    int32_t rows[2] = {1, 4};
    struct ops_array *x, *y, *picked, *none;
    FAILS(ops_device_select(99), TVMFRONT_DEVICE_FAILED, "there is no device 99");
    WORKS(ops_device_select(0));
    WORKS(matmul(a, a, c, 2, 2, 2));
    EXPECT(c[1] == 2);
    FAILS(matmul(a, NULL, c, 2, 2, 2), TVMFRONT_BAD_CALL, "B is NULL");

    WORKS(ops_device_allocate(&x, sizeof a));
    WORKS(ops_device_allocate(&y, sizeof a));
    WORKS(ops_device_allocate(&picked, sizeof rows));
    WORKS(ops_device_write(x, a, sizeof a));
    WORKS(matmul_on_device(x, x, y, 2, 2, 2));
    WORKS(matmul_on_device(y, y, x, 2, 2, 2));
    WORKS(matmul_on_device(x, x, x, 2, 2, 2));
    WORKS(ops_device_wait());
    WORKS(ops_device_read(c, x, sizeof c));
    EXPECT(c[0] == 1 && c[1] == 8 && c[2] == 0 && c[3] == 1);
    WORKS(matmul_on_device(NULL, NULL, y, 2, 0, 2));
    WORKS(ops_device_read(c, y, sizeof c));
    EXPECT(c[0] == 0 && c[1] == 0);

    WORKS(ops_device_write(picked, rows, sizeof rows));
    WORKS(pick_on_device(x, picked, 3, y, 4, 1));
    WORKS(ops_device_read(c, y, sizeof *c));
    EXPECT(c[0] == 24);
    FAILS(pick_on_device(x, picked, 3, y, 4, 2), TVMFRONT_BAD_INDEX, "the index is 4");

    FAILS(matmul_on_device(x, x, y, 3, 1, 2), TVMFRONT_BAD_CALL, "C has 16 bytes, and the call");
    FAILS(matmul_on_device(x, NULL, y, 2, 2, 2), TVMFRONT_BAD_CALL, "B is NULL");
    FAILS(matmul_on_device(x, (struct ops_array *)a, y, 2, 2, 2), TVMFRONT_BAD_CALL, "B is not");
    FAILS(ops_device_write(picked, a, sizeof a), TVMFRONT_BAD_CALL, "has 8 bytes");
    FAILS(ops_device_read(NULL, x, 4), TVMFRONT_BAD_CALL, "NULL");
    FAILS(ops_device_allocate(&none, SIZE_MAX), TVMFRONT_DEVICE_FAILED, "out of memory");
    WORKS(ops_device_free(none));
    WORKS(ops_device_free(picked));
    FAILS(ops_device_free(picked), TVMFRONT_BAD_CALL, "not a live array");

    int64_t square[2] = {2, 2}, across[2] = {1, 2};
    DLTensor A = floats(a, 2, square, across), C = floats(c, 2, square, NULL);
    WORKS(matmul_dl(&A, &A, &C));
    EXPECT(c[1] == 0 && c[2] == 2);

    printf("%s on %s\n", matmul_target(), ops_device_name());
    for (int n = 0; n < 20; n++) WORKS(matmul_on_device(x, x, y, 2, 2, 2));
    return 0;
}

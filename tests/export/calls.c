/* Right and wrong calls of libops, whose kernels are in exporting.py. */
#include <dlpack/dlpack.h>

#include "expect.h"
#include "ops.h"

#define LAST_ERROR ops_last_error

static float a[6] = {1, 2, 3, 4, 5, 6}, b[6] = {1, 0, 0, 1, 1, 1}, c[4];

static void pointers(void) {
    WORKS(matmul(a, b, c, 2, 3, 2));
    EXPECT(c[0] == 4 && c[1] == 5 && c[2] == 10 && c[3] == 11 && !*matmul_last_error());
    WORKS(matmul(c, c, c, 2, 2, 2));
    EXPECT(c[0] == 66 && c[3] == 171);
    WORKS(matmul(NULL, NULL, c, 2, 0, 2));
    EXPECT(c[0] == 0 && c[3] == 0);
    FAILS(matmul(a, NULL, c, 2, 3, 2), TVMFRONT_BAD_CALL, "matmul: B is NULL");
    FAILS(matmul(a, b, NULL, 2, 3, 2), TVMFRONT_BAD_CALL, "C is NULL");
    FAILS(matmul(a, b, c, 2, -1, 2), TVMFRONT_BAD_CALL, "size K must be from 0 to 2**48, not -1");
    FAILS(matmul(a, b, c, INT64_MAX, 3, 2), TVMFRONT_BAD_CALL, "size M");
    FAILS(matmul(a, b, c, INT64_C(1) << 40, INT64_C(1) << 40, 2), TVMFRONT_BAD_CALL, "cannot fit");
    EXPECT(!strcmp(matmul_last_error(), ops_last_error()));

    int32_t rows[2] = {5, 0};
    WORKS(pick(a, rows, 0.5f, c, 6, 2));
    EXPECT(c[0] == 3 && c[1] == 0.5f);
    FAILS(pick(a, rows, 0.5f, c, 5, 2), TVMFRONT_BAD_INDEX, "the index is 5");
    WORKS(differences(a, c, 3, 2));
    EXPECT(c[0] == 12 && c[1] == 22);
    FAILS(differences(NULL, c, 0, 2), TVMFRONT_BAD_CALL, "negative");
}

static void tensors(void) {
    int64_t wide[2] = {2, 3}, tall[2] = {3, 2}, square[2] = {2, 2}, across[2] = {1, 3};
    DLTensor A = floats(a, 2, wide, NULL), B = floats(a, 2, tall, across), bad;
    DLTensor C = floats(c, 2, square, NULL);
    WORKS(matmul_dl(&A, &B, &C));
    EXPECT(c[0] == 14 && c[1] == 32 && c[2] == 32 && c[3] == 77);
    FAILS(matmul_dl(&A, &A, &C), TVMFRONT_BAD_CALL, "B has shape (2, 3), but it must be (K, N)");
    FAILS(matmul_dl(&A, &B, &A), TVMFRONT_BAD_CALL, "output C has shape (2, 3)");
    FAILS(matmul_dl(&A, NULL, &C), TVMFRONT_BAD_CALL, "B is NULL");
#define REFUSED(change, words) \
    bad = C, change;           \
    FAILS(matmul_dl(&A, &B, &bad), TVMFRONT_BAD_CALL, words)
    int64_t negative[2] = {2, -2}, repeated[2] = {0, 1}, huge[2] = {INT64_MIN, 1};
    REFUSED(bad.dtype.bits = 64, "C must be float32");
    REFUSED(bad.dtype.code = kDLInt, "C must be float32");
    REFUSED(bad.ndim = -1, "-1 dimensions");
    REFUSED(bad.shape = NULL, "NULL for its shape");
    REFUSED(bad.shape = negative, "a dimension of -2");
    REFUSED(bad.data = NULL, "NULL for its data");
    REFUSED(bad.strides = repeated, "share memory");
    REFUSED(bad.strides = huge, "a stride of");
    REFUSED(bad.device.device_type = kDLCUDA, "device (2, 0)");

    int64_t three = 3, two = 2, backwards = -1;
    DLTensor x = floats(a, 1, &three, &backwards), y = floats(c, 1, &two, NULL);
    x.byte_offset = 5 * sizeof *a;
    WORKS(differences_dl(&x, &y, 7));
    EXPECT(c[0] == -3 && c[1] == -13);
    FAILS(differences_dl(&x, &y, -1), TVMFRONT_BAD_CALL, "size K");
}

int main(void) {
    pointers();
    tensors();
    puts(matmul_target());
    return 0;
}

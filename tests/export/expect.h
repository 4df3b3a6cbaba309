/* Checks for the test programs, in C and C++. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition)                                           \
    do {                                                            \
        if (!(condition)) {                                         \
            fprintf(stderr, "line %d: %s\n", __LINE__, #condition); \
            exit(1);                                                \
        }                                                           \
    } while (0)

/* The including file defines LAST_ERROR. */
#define FAILS(call, status, words)                                             \
    do {                                                                       \
        int got = (call);                                                      \
        if (got != (status) || !strstr(LAST_ERROR(), words)) {                 \
            fprintf(stderr, "line %d: %d, %s\n", __LINE__, got, LAST_ERROR()); \
            exit(1);                                                           \
        }                                                                      \
    } while (0)
#define WORKS(call) FAILS(call, 0, "")

#ifdef DLPACK_DLPACK_H_
static inline DLTensor floats(void *data, int32_t rank, int64_t *shape, int64_t *strides) {
    DLTensor made = {data, {kDLCPU, 0}, rank, {kDLFloat, 32, 1}, shape, strides, 0};
    return made;
}
#endif

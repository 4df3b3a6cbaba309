/* TVM's calling convention, declared here so that a library needs nothing of TVM's. */
#include <math.h>
#include <string.h>

#include "entry.h"

/* From tvm/ffi/c_api.h. */
enum { NONE = 0, INT = 1, BOOL = 2, FLOAT = 3, TENSOR_POINTER = 7, TENSOR = 70, OBJECT_BYTES = 24 };
typedef struct {
    int32_t type, unused;
    union {
        int64_t integer;
        double real;
        char *pointer;
    };
} value;
/* Null unless TVM's FFI is in the process. */
void TVMFFIErrorSetRaisedFromCStr(const char *kind, const char *message)
    __attribute__((weak, visibility("default")));

/* Positions in NAMES in tvmfront/base/dtypes.py. */
enum { BOOL8, INT8, UINT8 = 5, FLOAT16 = 9, BFLOAT16, FLOAT32, FLOAT64 };

/* The nearest 16-bit float that has `fraction` bits after its point. */
static int64_t half_bits(double x, int fraction) {
    int infinity = 0x7FFF >> fraction << fraction, least = 3 - (1 << (14 - fraction)), exponent;
    if (isnan(x)) return infinity | 1 << (fraction - 1);
    frexp(x, &exponent);
    if (exponent < least || x == 0) exponent = least;
    double bits = rint(ldexp(fabs(x), fraction + 1 - exponent)) + ((exponent - least) << fraction);
    return (signbit(x) ? 0x8000 : 0) | (isinf(x) || bits > infinity ? infinity : (int)bits);
}

/* The scalar goes in the first bytes of `word`. */
static bool convert(const tvf_parameter *parameter, value given, int64_t *word) {
    bool whole = given.type == INT || given.type == BOOL;
    int dtype = parameter->dtype, bits = 8 * parameter->itemsize;
    if (dtype < FLOAT16) {
        *word = given.integer;
        if (dtype >= INT8 && dtype < UINT8)
            return whole && (*word < 0 ? ~*word : *word) >> (bits - 1) == 0;
        return whole && *word >= 0 && (dtype == BOOL8 ? *word : *word >> (bits - 1)) <= 1;
    }
    double real = whole ? (double)given.integer : given.real;
    if (dtype == FLOAT64) memcpy(word, &real, sizeof real);
    else if (dtype == FLOAT32) memcpy(word, &(float){(float)real}, sizeof(float));
    else *word = half_bits(real, dtype == FLOAT16 ? 10 : 7);
    return whole || given.type == FLOAT;
}

static int call(tvf_entry *entry, const value *given, int32_t count) {
    const tvf_kernel *kernel = entry->builds->kernel;
    int32_t expected = kernel->parameter_count;
    for (int32_t n = 0; n < kernel->size_count; n++) expected += !tvf_shapes_settle(kernel, n);
    if (count != expected)
        return tvf_refuse(TVF_BAD_CALL, kernel->name,
                          "expected %d arguments, not %d: the inputs, the outputs, then any sizes "
                          "that their shapes do not settle",
                          (int)expected, (int)count);
    const void *arguments[count];
    int64_t words[count];
    for (int32_t n = 0; n < kernel->parameter_count; n++) {
        const tvf_parameter *parameter = &kernel->parameters[n];
        bool is_scalar = parameter->role == TVF_SCALAR;
        if (is_scalar ? !convert(parameter, given[n], &words[n])
                      : given[n].type != TENSOR && given[n].type != TENSOR_POINTER)
            return tvf_refuse(TVF_BAD_CALL, kernel->name, "%s must be %s", parameter->name,
                              is_scalar ? "a number that its type can hold" : "a tensor");
        if (is_scalar) arguments[n] = &words[n];
        else arguments[n] = given[n].pointer + (given[n].type == TENSOR ? OBJECT_BYTES : 0);
    }
    for (int32_t n = kernel->parameter_count; n < count; n++) {
        if (given[n].type != INT)
            return tvf_refuse(TVF_BAD_CALL, kernel->name, "a size must be an integer");
        words[n] = given[n].integer;
    }
    return tvf_call_tensors(entry, arguments, words + kernel->parameter_count);
}

int tvf_call_packed(tvf_entry *entry, const void *values, int32_t count, void *result) {
    int status = call(entry, values, count);
    *(value *)result = (value){.type = NONE};
    const char *kind = status == TVF_BAD_CALL    ? "ValueError"
                       : status == TVF_BAD_INDEX ? "IndexError"
                       : status == TVF_NO_MEMORY ? "MemoryError"
                                                 : "RuntimeError";
    if (status && TVMFFIErrorSetRaisedFromCStr)
        TVMFFIErrorSetRaisedFromCStr(kind, tvf_last_error());
    return status ? -1 : 0;
}

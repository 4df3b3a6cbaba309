// What generated CUDA C needs in order to compile for the CPU. The driver supplies `tvf_host`.
struct tvf_dim3 {
    unsigned x, y, z;
};

struct tvf_host_api {
    tvf_dim3 block, thread;
    void (*barrier)(int line); // A negative line is a barrier for the warp alone.
    void (*require)(bool condition);
    void (*start_copy)(void *to, const void *from, int bytes);
    void (*commit_copies)();
    void (*wait_for_copies)(int groups_left);
    unsigned number; // The thread's, within its block.
};

#ifndef TVF_DRIVER
extern "C" {
tvf_host_api *tvf_host;
extern char __start_tvf_shared[] __attribute__((weak)), __stop_tvf_shared[] __attribute__((weak));
void tvf_poison_shared() {
    __builtin_memset(__start_tvf_shared, 0xA5, __stop_tvf_shared - __start_tvf_shared);
}
}

// Becomes a pointer or an integer, whichever the kernel takes.
struct tvf_argument {
    long long word;
    template <class T> operator T() const { return (T)word; }
};

// Blocks run one at a time.
#define __shared__ static __attribute__((section("tvf_shared")))
#define blockIdx (tvf_host->block)
#define threadIdx (tvf_host->thread)
#define __syncthreads() tvf_host->barrier(__LINE__)
#define __global__
#define __device__
#define __launch_bounds__(...)
#define alignas(bytes) __attribute__((aligned(bytes)))

template <class T> static T min(T a, T b) { return a < b ? a : b; }
template <class T> static T max(T a, T b) { return a < b ? b : a; }

// Threads take turns only at barriers, so these need no lock.
template <class T> static T exchange(T *place, T x) {
    T old = *place;
    return *place = x, old;
}
template <class T> static T atomicAdd(T *place, T x) { return exchange(place, *place + x); }
template <class T> static T atomicMin(T *place, T x) { return exchange(place, min(*place, x)); }
template <class T> static T atomicMax(T *place, T x) { return exchange(place, max(*place, x)); }
template <class T, class U> static T atomicCAS(T *place, U expected, U x) {
    T old = *place;
    if (old == (T)expected) *place = (T)x;
    return old;
}

extern "C" long clock();
#define clock64() (clock() * 1000LL)

#define __uint_as_float(x) __builtin_bit_cast(float, (unsigned)(x))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, (float)(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, (double)(x))

#ifdef __aarch64__
typedef __fp16 tvf_half;
#else
typedef _Float16 tvf_half;
#endif
#define tvf_from_half(bits) ((float)__builtin_bit_cast(tvf_half, (unsigned short)(bits)))
#define tvf_to_half(x) ((int)__builtin_bit_cast(unsigned short, (tvf_half)(x)))

#define __syncwarp() tvf_host->barrier(-__LINE__)

template <class T> static T tvf_swap_lanes(T own, int distance, int line) {
    static T offered[1024];
    offered[tvf_host->number] = own;
    tvf_host->barrier(-line);
    T theirs = offered[tvf_host->number ^ distance];
    tvf_host->barrier(-line);
    return theirs;
}
#define __shfl_xor_sync(mask, own, distance) tvf_swap_lanes(own, distance, __LINE__)

#define tvf_commit_copies() tvf_host->commit_copies()
#define tvf_wait_for_copies(groups_left) tvf_host->wait_for_copies(groups_left)

static inline void tvf_require_shared(const void *start, long bytes, int alignment) {
    tvf_host->require(start >= __start_tvf_shared && (char *)start + bytes <= __stop_tvf_shared &&
                      (long)start % alignment == 0);
}

template <int bytes> static inline void tvf_copy_aligned(void *to, const void *from) {
    tvf_require_shared(to, bytes, bytes);
    tvf_host->require((long)from % bytes == 0);
    (void)*(const volatile char *)from; // So that sectors.h sees it.
    tvf_host->start_copy(to, from, bytes);
}

// Tensor cores. A thread holds row `x % 16` of A, or that column of B, and 8 of the totals.
template <bool across> static void tvf_gather(unsigned *to, const unsigned short *from, int stride) {
    tvf_require_shared(from, (15 * stride + 16) * 2, 32);
    tvf_host->require(stride % 8 == 0);
    unsigned own = tvf_host->number % 16;
    for (int k = 0; k < 16; k++)
        ((unsigned short *)to)[k] = from[across ? own * stride + k : k * stride + own];
}
#define tvf_wmma_load_a_row_at tvf_gather<true>
#define tvf_wmma_load_a_col_at tvf_gather<false>
#define tvf_wmma_load_b_row_at tvf_gather<false>
#define tvf_wmma_load_b_col_at tvf_gather<true>
#define tvf_wmma_load_a_row_bf16_at tvf_gather<true>
#define tvf_wmma_load_a_col_bf16_at tvf_gather<false>
#define tvf_wmma_load_b_row_bf16_at tvf_gather<false>
#define tvf_wmma_load_b_col_bf16_at tvf_gather<true>

template <bool brain>
static void tvf_multiply(float *total, const unsigned *a, const unsigned *b, int line) {
    auto value = [](unsigned bits) { return brain ? __uint_as_float(bits << 16) : tvf_from_half(bits); };
    static float columns[32][16][16];
    auto &ours = columns[tvf_host->number / 32];
    unsigned lane = tvf_host->number % 32;
    float row[16];
    for (int k = 0; k < 16; k++) {
        row[k] = value(((const unsigned short *)a)[k]);
        ours[lane % 16][k] = value(((const unsigned short *)b)[k]);
    }
    tvf_host->barrier(-line);
    for (int n = 0; n < 8; n++)
        for (int k = 0; k < 16; k++) total[n] += row[k] * ours[lane / 16 * 8 + n][k];
    tvf_host->barrier(-line);
}
#define tvf_wmma_multiply_row_row_at(...) tvf_multiply<false>(__VA_ARGS__, __LINE__)
#define tvf_wmma_multiply_row_col_at tvf_wmma_multiply_row_row_at
#define tvf_wmma_multiply_col_row_at tvf_wmma_multiply_row_row_at
#define tvf_wmma_multiply_col_col_at tvf_wmma_multiply_row_row_at
#define tvf_wmma_multiply_row_row_bf16_at(...) tvf_multiply<true>(__VA_ARGS__, __LINE__)
#define tvf_wmma_multiply_row_col_bf16_at tvf_wmma_multiply_row_row_bf16_at
#define tvf_wmma_multiply_col_row_bf16_at tvf_wmma_multiply_row_row_bf16_at
#define tvf_wmma_multiply_col_col_bf16_at tvf_wmma_multiply_row_row_bf16_at

static inline void tvf_wmma_store_at(float *to, const float *total) {
    tvf_require_shared(to, 16 * 16 * 4, 32);
    unsigned lane = tvf_host->number % 32;
    for (int n = 0; n < 8; n++) to[lane % 16 * 16 + lane / 16 * 8 + n] = total[n];
}

// Declared here, since math.h would take longer to compile than most kernels.
#define ONE(name) float name##f(float); double name(double);
#define TWO(name) float name##f(float, float); double name(double, double);
extern "C" {
ONE(acos) ONE(acosh) ONE(asin) ONE(asinh) ONE(atan) ONE(atanh) ONE(cbrt) ONE(ceil) ONE(cos)
ONE(cosh) ONE(erf) ONE(exp) ONE(exp2) ONE(expm1) ONE(fabs) ONE(floor) ONE(log) ONE(log10)
ONE(log1p) ONE(log2) ONE(rint) ONE(sin) ONE(sinh) ONE(sqrt) ONE(tan) ONE(tanh) ONE(trunc)
TWO(atan2) TWO(copysign) TWO(fmod) TWO(hypot) TWO(pow)
float fmaf(float, float, float);
double fma(double, double, double);
}
#endif

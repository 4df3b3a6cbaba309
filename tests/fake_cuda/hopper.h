// What generated CUDA C for sm_90a also needs. The driver supplies `tvf_hopper`, in hopper_unit.h.
struct tvf_hopper_unit {
    virtual void require_room(unsigned bytes) = 0;
    virtual void plain_access(const void *place, bool writes) = 0;
    virtual void async_fence() = 0;
    virtual void start(const void *mbarrier, int arrivals) = 0;
    virtual void arrive(const void *mbarrier, int expected_bytes) = 0;
    virtual void wait(const void *mbarrier, unsigned parity) = 0;
    virtual void tma(const void *tile, long long map, const void *mbarrier, int rank,
                     const int *corner) = 0;
    virtual void tma_commit() = 0;
    virtual void tma_wait(int pending) = 0;
    virtual void hold(float *total, int count) = 0;
    virtual void wgmma_fence(int line) = 0;
    virtual void wgmma(float *total, bool is_bfloat16, int columns, unsigned long long a,
                       unsigned long long b, bool a_turned, bool b_turned) = 0;
    virtual void wgmma_commit() = 0;
    virtual void wgmma_wait(int pending, int line) = 0;
    virtual void set_registers(int count, bool grows) = 0;
};

// A block's dynamic shared memory has these addresses. The system keeps those below.
constexpr unsigned TVF_FIRST_SHARED = 1024, TVF_MOST_SHARED = 227 << 10;

#ifndef TVF_DRIVER
extern "C" {
tvf_hopper_unit *tvf_hopper;
alignas(1024) char tvf_dynamic_shared[TVF_MOST_SHARED] __attribute__((section("tvf_shared")));
}
#define __cvta_generic_to_shared(x) ((const char *)(x) - tvf_dynamic_shared + TVF_FIRST_SHARED)
#define __grid_constant__

// An element of a tile that TMA or wgmma uses. The driver hears of each read and write.
template <class T> struct tvf_element {
    T *place;
    operator T() const { return tvf_hopper->plain_access(place, false), *place; }
    void operator=(T x) const { tvf_hopper->plain_access(place, true), *place = x; }
    void operator=(const tvf_element &other) const { *this = (T)other; }
    T *operator&() const { return place; }
};
template <class A, class B> static auto min(A a, B b) { return a < b ? +a : +b; }
template <class A, class B> static auto max(A a, B b) { return a < b ? +b : +a; }

template <class T, int length, bool is_tile> struct tvf_array {
    T *start;
    decltype(auto) operator[](long long n) const {
        if (n < 0 || n >= length) __builtin_trap();
        if constexpr (is_tile) return tvf_element<T>{start + n};
        else return start[n];
    }
};
#define tvf_dynamic_array(type, name, length, offset, alignment) \
    tvf_hopper->require_room(offset + length * sizeof(type));    \
    tvf_array<type, length, (alignment >= 128)> name = {(type *)(tvf_dynamic_shared + offset)}

// Its argument is the address of the launch's own copy.
struct tvf_tensor_map {
    long long address;
    explicit tvf_tensor_map(long long address) : address(address) {}
};

template <class... T> static void tvf_tma(void *tile, tvf_tensor_map map, void *mbarrier, T... x) {
    int corner[] = {(int)x...};
    tvf_hopper->tma(tile, map.address, mbarrier, sizeof...(x), corner);
}
#define tvf_tma_load_1d(tile, map, mbarrier, ...) tvf_tma(&tile, map, &mbarrier, __VA_ARGS__)
#define tvf_tma_load_2d tvf_tma_load_1d
#define tvf_tma_load_3d tvf_tma_load_1d
#define tvf_tma_load_4d tvf_tma_load_1d
#define tvf_tma_load_5d tvf_tma_load_1d
#define tvf_tma_store_1d(tile, map, ...) tvf_tma(&tile, map, nullptr, __VA_ARGS__)
#define tvf_tma_store_2d tvf_tma_store_1d
#define tvf_tma_store_3d tvf_tma_store_1d
#define tvf_tma_store_4d tvf_tma_store_1d
#define tvf_tma_store_5d tvf_tma_store_1d
#define tvf_tma_commit() tvf_hopper->tma_commit()
#define tvf_tma_wait(pending) tvf_hopper->tma_wait(pending)
#define tvf_async_fence() tvf_hopper->async_fence()

#define tvf_mbarrier_start(mbarrier, arrivals) tvf_hopper->start(&mbarrier, arrivals)
#define tvf_mbarrier_arrive(mbarrier) tvf_hopper->arrive(&mbarrier, 0)
#define tvf_mbarrier_expect(mbarrier, bytes) tvf_hopper->arrive(&mbarrier, bytes)
#define tvf_mbarrier_wait(mbarrier, parity) tvf_hopper->wait(&mbarrier, parity)

template <bool is_bfloat16, int columns> struct tvf_product {
    template <int a_turned, int b_turned>
    static void start(float *total, unsigned long long a, unsigned long long b) {
        tvf_hopper->wgmma(total, is_bfloat16, columns, a, b, a_turned, b_turned);
    }
};
#define tvf_hold_registers(total, count) tvf_hopper->hold(&total, count)
#define tvf_wgmma_fence() tvf_hopper->wgmma_fence(__LINE__)
#define tvf_wgmma_commit() tvf_hopper->wgmma_commit()
#define tvf_wgmma_wait(pending) tvf_hopper->wgmma_wait(pending, __LINE__)
#define tvf_claim_registers(count) tvf_hopper->set_registers(count, true)
#define tvf_release_registers(count) tvf_hopper->set_registers(count, false)
#endif

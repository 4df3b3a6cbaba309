// Part of driver.cpp: mbarriers, TMA and wgmma. A launch fails wherever a real one could race.
//
// A load lands only once no thread can go on without it. Each piece of 16 bytes of shared memory
// knows what is in flight to or from it, and whether a plain write to it still lacks its fence.
#include "hopper.h"
#include "hopper_layouts.h"

struct TensorMap {
    char *array;
    unsigned item, rank, span, box[5], shape[5];
    unsigned long long strides[5];
};
static_assert(sizeof(TensorMap) <= sizeof(CUtensorMap));

std::string &fault = *new std::string;

class Hopper : public tvf_hopper_unit {
    struct Piece {
        int loads, readers, unfenced;
    };
    struct MBarrier {
        int arrivals, missing, bytes, phase, phases_seen;
    };
    struct Transfer {
        TensorMap map;
        unsigned tile;
        std::vector<int> corner;
        const void *mbarrier;
        int batch;
    };
    struct Product {
        float *total;
        std::vector<unsigned> pieces;
        int batch;
    };
    // While products are in flight, the totals are here and the registers hold NaN.
    struct Totals {
        std::vector<float> values;
        int in_flight;
        bool is_held, is_fenced;
    };
    struct Thread {
        std::vector<unsigned> unfenced;
        std::deque<Transfer> stores;
        std::deque<Product> products;
        std::map<float *, Totals> totals;
        int store_batches, product_batches, registers;
        std::function<bool()> can_go_on;
        bool is_ready = true, has_just_set_registers = false;
    };
    static constexpr int POLLING = 1 << 30;

    char *memory;
    unsigned room;
    std::vector<Piece> pieces;
    std::map<const void *, MBarrier> mbarriers;
    std::deque<Transfer> loads;
    std::vector<Thread> threads;
    int spare_registers;
    bool favours_first = false;

    unsigned number() { return running - fibers; }
    Thread &own() { return threads[number()]; }
    unsigned address_of(const void *place) { return (char *)place - memory + TVF_FIRST_SHARED; }
    char *at(unsigned address) { return memory + address - TVF_FIRST_SHARED; }

    bool need(bool condition, const char *problem) {
        if (!condition && !failure) fault = problem, failure = CUDA_ERROR_LAUNCH_FAILED;
        return condition;
    }

    Piece &piece(unsigned address) {
        bool inside = need(address - TVF_FIRST_SHARED < room, "an address is outside shared memory");
        return pieces[inside ? (address - TVF_FIRST_SHARED) / 16 : 0];
    }

    void check(const Piece &found, bool writes, bool is_async) {
        need(!found.loads, "a tile is used while TMA fills it");
        need(!writes || !found.readers, "a tile is written while TMA or wgmma reads it");
        need(!is_async || !found.unfenced, "a plain write lacks its fence");
    }

    void pause_until(std::function<bool()> condition) {
        if (condition()) return;
        own().can_go_on = condition;
        pause_at(POLLING);
    }

    void count(const void *place, int arrivals, int bytes) {
        if (!need(mbarriers.count(place), "an mbarrier was never started")) return;
        MBarrier &state = mbarriers[place];
        state.bytes += bytes, state.missing -= arrivals;
        need(state.missing >= 0, "too many threads arrive in one phase");
        if (!state.missing && !state.bytes) state.missing = state.arrivals, state.phase++;
    }

    // Calls `visit` with each element's shared address, and its place in the array or else null.
    template <class F> int each_element(const Transfer &copy, F visit) {
        const TensorMap &map = copy.map;
        unsigned total = std::accumulate(map.box, map.box + map.rank, 1, std::multiplies());
        for (unsigned n = 0; n < total; n++) {
            char *element = map.array;
            for (unsigned dim = 0, rest = n; dim < map.rank && element; rest /= map.box[dim++]) {
                long long x = (long long)copy.corner[dim] + rest % map.box[dim];
                element = x >= 0 && x < map.shape[dim] ? element + x * map.strides[dim] : nullptr;
            }
            visit(layouts::swizzled(copy.tile + n * map.item, map.span), element);
        }
        return total * map.item;
    }

    void land(const Transfer &copy) {
        int bytes = each_element(copy, [&](unsigned address, char *element) {
            if (address % 16 == 0) (copy.mbarrier ? piece(address).loads : piece(address).readers)--;
            if (element && !copy.mbarrier) memcpy(element, at(address), copy.map.item);
            else if (element) memcpy(at(address), element, copy.map.item);
            else if (copy.mbarrier) memset(at(address), 0, copy.map.item);
        });
        if (copy.mbarrier) count(copy.mbarrier, 0, -bytes);
    }

    static float value_of(unsigned short bits, bool is_bfloat16) {
        if (is_bfloat16) return __builtin_bit_cast(float, (unsigned)bits << 16);
        // Its bits as those of a float32, and then the difference between the exponents' biases.
        unsigned wide = (bits & 0x8000u) << 16 | (bits & 0x7FFFu) << 13;
        if ((bits & 0x7C00) == 0x7C00) return __builtin_bit_cast(float, wide | 0x7F800000);
        return __builtin_bit_cast(float, wide) * 0x1p112f;
    }

    void require_room(unsigned bytes) override {
        need(bytes <= room, "the launch has too little dynamic shared memory");
    }

    void plain_access(const void *place, bool writes) override {
        Piece &found = piece(address_of(place));
        check(found, writes, false);
        if (writes) found.unfenced++, own().unfenced.push_back(address_of(place));
    }

    void async_fence() override {
        for (unsigned address : own().unfenced) piece(address).unfenced--;
        own().unfenced.clear();
    }

    void start(const void *mbarrier, int arrivals) override {
        unsigned address = address_of(mbarrier);
        need(address % 8 == 0 && arrivals > 0 && arrivals < 1 << 20, "an mbarrier is malformed");
        plain_access(mbarrier, true);
        mbarriers[mbarrier] = {arrivals, arrivals};
    }

    void arrive(const void *mbarrier, int expected) override {
        if (auto found = mbarriers.find(mbarrier); found != mbarriers.end())
            need(found->second.phases_seen == found->second.phase, "no thread waited for a phase");
        count(mbarrier, 1, expected);
    }

    void wait(const void *mbarrier, unsigned parity) override {
        if (!need(mbarriers.count(mbarrier) && parity < 2, "a wait is malformed")) return;
        MBarrier &state = mbarriers[mbarrier];
        pause_until([&state, parity] { return state.phase % 2 != parity; });
        state.phases_seen = state.phase, own().has_just_set_registers = false;
    }

    void tma(const void *tile, long long map, const void *mbarrier, int rank,
             const int *corner) override {
        Transfer copy = {*(TensorMap *)map, address_of(tile), {corner, corner + rank}, mbarrier,
                         own().store_batches};
        need(copy.map.rank == rank, "TMA has the wrong number of coordinates");
        need(copy.tile % std::max(128u, 8 * copy.map.span) == 0, "TMA's tile is not aligned");
        need(corner[0] * copy.map.item % 16 == 0, "TMA's corner is not aligned");
        need(mbarrier || *std::min_element(corner, corner + rank) >= 0, "TMA stores before 0");
        // A real store writes whole pieces of 16 bytes, even where a row ends within one.
        need(mbarrier || copy.map.shape[0] * copy.map.item % 16 == 0 ||
                 corner[0] + copy.map.box[0] <= copy.map.shape[0],
             "TMA stores past the end of a row");
        if (mbarrier) check(piece(address_of(mbarrier)), false, true);
        if (failure) return;
        each_element(copy, [&](unsigned address, char *element) {
            if (address % 16) return;
            need(!element || is_allocated((CUdeviceptr)element, 1), "TMA's array is not there");
            check(piece(address), mbarrier, true);
            (mbarrier ? piece(address).loads : piece(address).readers)++;
        });
        (mbarrier ? loads : own().stores).push_back(copy);
    }

    void tma_commit() override { own().store_batches++; }

    void tma_wait(int pending) override {
        auto &stores = own().stores;
        for (; !failure && stores.size() && stores[0].batch < own().store_batches - pending;
             stores.pop_front())
            land(stores[0]);
    }

    void hold(float *total, int count) override {
        Totals &kept = own().totals[total];
        kept.values.resize(count), kept.is_held = true;
    }

    void wgmma_fence(int line) override {
        for (auto &[total, kept] : own().totals)
            if (kept.is_held && !kept.in_flight) {
                std::copy_n(total, kept.values.size(), kept.values.begin());
                kept.is_held = false, kept.is_fenced = true;
            }
        pause_at(-line);
    }

    void wgmma(float *total, bool is_bfloat16, int columns, unsigned long long a_bits,
               unsigned long long b_bits, bool a_turned, bool b_turned) override {
        layouts::Descriptor a(a_bits), b(b_bits);
        Totals &kept = own().totals[total];
        size_t bytes = columns / 2 * sizeof *total;
        need(threads.size() % 128 == 0, "a warpgroup is not whole");
        need(a.span && b.span && !a.has_other_bits && !b.has_other_bits, "an unknown descriptor");
        need(kept.is_fenced && (kept.in_flight || !memcmp(total, kept.values.data(), bytes)),
             "wgmma lacks its fence");
        if (failure) return;
        if (!kept.in_flight++) memset(total, 0xFF, bytes);
        Product product = {total, {}, own().product_batches};
        unsigned thread = number() % 128;
        auto read = [&](float *terms, const layouts::Descriptor &from, unsigned side, bool turned,
                        bool marks) {
            for (unsigned k = 0; k < 16; k++) {
                unsigned address = from.address(side, k, turned);
                if (marks && address % 16 == 0) {
                    check(piece(address), false, true);
                    piece(address).readers++, product.pieces.push_back(address);
                }
                terms[k] = address - TVF_FIRST_SHARED < room
                               ? value_of(*(unsigned short *)at(address), is_bfloat16)
                               : 0;
            }
        };
        // Between them, the threads of each warp mark every piece that the warp reads.
        float rows[2][16], column[16];
        for (unsigned n : {0, 2})
            read(rows[n / 2], a, layouts::row_of(thread, n), a_turned, thread % 4 == 0);
        for (unsigned n = 0; n < columns / 2; n += n % 2 ? 3 : 1) {
            read(column, b, layouts::column_of(thread, n), b_turned, thread % 32 < 4);
            for (unsigned lower : {0, 1})
                kept.values[n + 2 * lower] +=
                    std::inner_product(column, column + 16, rows[lower], 0.0f);
        }
        own().products.push_back(std::move(product));
    }

    void wgmma_commit() override { own().product_batches++; }

    void wgmma_wait(int pending, int line) override {
        auto &products = own().products;
        for (; products.size() && products[0].batch < own().product_batches - pending;
             products.pop_front()) {
            for (unsigned address : products[0].pieces) piece(address).readers--;
            auto &[values, in_flight, is_held, is_fenced] = own().totals[products[0].total];
            if (--in_flight) continue;
            auto *bytes = (unsigned char *)products[0].total;
            need(std::count(bytes, bytes + 4 * values.size(), 0xFF) == 4 * values.size(),
                 "an accumulator is written while wgmma adds to it");
            std::copy(values.begin(), values.end(), products[0].total);
        }
        pause_at(-line);
    }

    void set_registers(int count, bool grows) override {
        int more = count - own().registers;
        need(!std::exchange(own().has_just_set_registers, true), "setmaxnreg lacks its barrier");
        if (!need(grows ? more >= 0 : more <= 0, "setmaxnreg goes the wrong way")) return;
        while (more > spare_registers) pause_until([=] { return more <= spare_registers; });
        spare_registers -= more, own().registers = count;
    }

    void release_threads() {
        auto release_if_together = [&](unsigned first, unsigned end) {
            for (unsigned n = first; n < end; n++)
                if (threads[n].is_ready || fibers[n].waiting_at != fibers[first].waiting_at) return;
            for (unsigned n = first; n < end; n++) threads[n].is_ready = true;
        };
        for (unsigned n = 0; n < threads.size(); n++) {
            int place = fibers[n].waiting_at;
            if (place == POLLING && !threads[n].is_ready) threads[n].is_ready = threads[n].can_go_on();
            if (place > 0 && place != POLLING) threads[n].has_just_set_registers = false;
            if (place < 0 && n % 32 == 0) release_if_together(n, n + 32);
            if (place > 0 && place != POLLING && n == 0) release_if_together(0, threads.size());
        }
    }

    // One warp runs as far ahead as it can, so that any race with the others shows.
    std::vector<unsigned> leaders(bool from_first) {
        std::vector<unsigned> found;
        for (unsigned turn = 0; turn < threads.size(); turn++) {
            unsigned n = from_first ? turn : threads.size() - 1 - turn;
            if (found.size() && found[0] / 32 != n / 32) break;
            if (std::exchange(threads[n].is_ready, false)) found.push_back(n);
        }
        std::shuffle(found.begin(), found.end(), shuffler);
        return found;
    }

  public:
    void use_memory(char *dynamic_shared, unsigned bytes) { memory = dynamic_shared, room = bytes; }

    void run_block(const CUfunc_st &function, tvf_dim3 shape, const long long *arguments) {
        unsigned count = shape.x * shape.y * shape.z;
        pieces.assign(room / 16 + 1, {}), mbarriers.clear(), loads.clear();
        threads.assign(count, Thread()), spare_registers = 0, favours_first ^= true;
        for (Thread &each : threads) each.registers = std::min(65536 / count / 8 * 8, 256u);
        function.poison_shared();
        fiber_call = function.call, fiber_arguments = arguments;
        start_fibers(count);
        auto waits = [](const Fiber &fiber) { return fiber.waiting_at != 0; };
        for (; !failure; release_threads()) {
            std::vector<unsigned> ready = leaders(favours_first);
            if (ready.empty() && std::none_of(fibers, fibers + count, waits)) break;
            if (ready.empty() && need(!loads.empty(), "threads would wait for ever"))
                land(loads[0]), loads.pop_front();
            for (unsigned n : ready) {
                host.thread = position(n, shape), host.number = n, running = &fibers[n];
                if (!failure) take_turn();
            }
        }
        need(loads.empty(), "a block ends while TMA fills its tile");
        for (Thread &each : threads) {
            need(each.stores.empty(), "a block ends while TMA reads its tile");
            need(each.products.empty(), "a thread ends before its wgmma");
        }
    }
};
Hopper &hopper = *new Hopper;

// For tests: why a launch failed. It also mends the context, as no real driver can.
extern "C" const char *take_fault() {
    std::lock_guard held(lock);
    static std::string taken;
    taken = std::exchange(fault, ""), failure = CUDA_SUCCESS;
    return taken.c_str();
}

// The requirements are those that cuda.h lists for it.
extern "C" CUresult cuTensorMapEncodeTiled(
    CUtensorMap *made, CUtensorMapDataType type, cuuint32_t rank, void *array,
    const cuuint64_t *shape, const cuuint64_t *strides, const cuuint32_t *box,
    const cuuint32_t *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
    CUtensorMapL2promotion, CUtensorMapFloatOOBfill fill) {
    IN_CONTEXT;
    const std::map<int, unsigned> items = {{CU_TENSOR_MAP_DATA_TYPE_UINT8, 1},
                                           {CU_TENSOR_MAP_DATA_TYPE_UINT16, 2},
                                           {CU_TENSOR_MAP_DATA_TYPE_UINT32, 4},
                                           {CU_TENSOR_MAP_DATA_TYPE_UINT64, 8}};
    const std::map<int, unsigned> spans = {{CU_TENSOR_MAP_SWIZZLE_NONE, 0},
                                           {CU_TENSOR_MAP_SWIZZLE_32B, 32},
                                           {CU_TENSOR_MAP_SWIZZLE_64B, 64},
                                           {CU_TENSOR_MAP_SWIZZLE_128B, 128}};
    REQUIRE(current()->capability >= 90 && items.count(type) && spans.count(swizzle) &&
                !interleave && !fill,
            NOT_SUPPORTED);
    REQUIRE((size_t)made % 64 == 0 && (size_t)array % 16 == 0 && rank - 1 < 5, INVALID_VALUE);
    TensorMap map = {(char *)array, items.at(type), rank, spans.at(swizzle)};
    for (unsigned dim = 0; dim < rank; dim++) {
        REQUIRE(shape[dim] - 1 < 1ull << 31 && box[dim] - 1 < 256 && steps[dim] == 1, INVALID_VALUE);
        REQUIRE(!dim || (strides[dim - 1] % 16 == 0 && strides[dim - 1] < 1ull << 40), INVALID_VALUE);
        map.box[dim] = box[dim], map.shape[dim] = shape[dim];
        map.strides[dim] = dim ? strides[dim - 1] : map.item;
    }
    REQUIRE(box[0] * map.item % 16 == 0, INVALID_VALUE);
    // A real one takes shorter rows too, and pads them.
    REQUIRE(!map.span || box[0] * map.item == map.span, NOT_SUPPORTED);
    return memcpy(made, &map, sizeof map), CUDA_SUCCESS;
}

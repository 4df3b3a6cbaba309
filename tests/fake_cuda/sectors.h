// Counts the sectors of global memory, of 32 bytes each, that launches touch. `sectors.py` reads them.
//
// While it counts, kernels are compiled to report each access. The nth time that each thread of a
// warp makes the access at one place in the code is one request, as it is on a GPU.
namespace sectors {
enum Mode { OFF, COUNTING, ONLY_GRIDS } mode;

struct Row {
    // `requested` has each request's distinct sectors, and `in_blocks` each block's, both ways.
    long long blocks, threads, requested, in_blocks;
};
auto &rows = *new std::vector<Row>;

// For each place in the code, how often each thread has passed it.
auto &visits = *new std::map<const void *, std::vector<unsigned>>;
auto &requests = *new std::vector<std::tuple<const void *, unsigned, unsigned, size_t>>;
auto &touched = *new std::vector<size_t>;

const char *flags() {
    if (mode != COUNTING) return "";
    // A helper is inlined, so that each of its callers is a place of its own.
    return " -fsanitize=kernel-address --param asan-instrumentation-with-call-threshold=0"
           " --param asan-stack=0 --param asan-globals=0"
           " '-Dinline=inline __attribute__((always_inline))'";
}

template <class T> long long take_distinct(std::vector<T> &items) {
    std::sort(items.begin(), items.end());
    long long count = std::unique(items.begin(), items.end()) - items.begin();
    return items.clear(), count;
}

// Returns whether its blocks should run.
bool start_launch(size_t blocks, unsigned threads) {
    if (mode != OFF) rows.push_back({(long long)blocks, threads});
    return mode != ONLY_GRIDS;
}

void end_block() {
    if (mode != COUNTING) return;
    rows.back().requested += take_distinct(requests);
    rows.back().in_blocks += take_distinct(touched);
    visits.clear();
}

void note(const void *place, const void *start, size_t bytes, bool writes) {
    size_t address = (size_t)start;
    if (mode != COUNTING || !is_allocated(address, bytes)) return;
    auto &passed = visits[place];
    passed.resize(rows.back().threads);
    unsigned turn = passed[host.number]++;
    for (size_t sector = address / 32; sector <= (address + bytes - 1) / 32; sector++) {
        requests.emplace_back(place, turn, host.number / 32, sector);
        touched.push_back(sector * 2 + writes);
    }
}

extern "C" {
#define HOOK(name, bytes, writes, ...) \
    void __asan_##name##_noabort(void *start __VA_ARGS__) { \
        note(__builtin_return_address(0), start, bytes, writes); \
    }
#define HOOKS(bytes) HOOK(load##bytes, bytes, false) HOOK(store##bytes, bytes, true)
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
HOOK(loadN, bytes, false, , size_t bytes) HOOK(storeN, bytes, true, , size_t bytes)
#undef HOOKS
#undef HOOK
void __asan_handle_no_return() {}

void fake_count_sectors(Mode wanted) { mode = wanted, rows.clear(); }
const Row *fake_launch_counts(unsigned n) { return n < rows.size() ? &rows[n] : nullptr; }
}
} // namespace sectors

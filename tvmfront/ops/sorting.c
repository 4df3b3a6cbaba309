/* Sorts rows stably. A long run is cut up by its keys' leading bits. Short runs are then sorted
 * several at once, one in each lane of a vector, by a network that has no branches.
 *
 * sorting.py defines VALUE; BITS, the width of a key; IS_FLOAT and IS_UNSIGNED; DESCENDING; and
 * POSITIONS, which says whether the result is those or the values.
 */
#include <string.h>

#if BITS == 64
typedef int64_t key;
#define LOWEST INT64_MIN
#else
typedef int32_t key;
#define LOWEST INT32_MIN
#endif
#define HIGHEST (~(key)LOWEST)

#if POSITIONS
typedef int64_t result;
#else
typedef VALUE result;
#endif

/* More buckets than 2**MOST_BITS miss the first cache. */
enum { MOST_BITS = 11, SHORT = POSITIONS ? 64 : 256, LANES = 512 / BITS };

typedef struct {
    key *keys;
    int64_t *positions;
} items;

/* The places from `low` to `high` of a sorted row go to `out`. */
typedef struct {
    result *out;
    int64_t low, high;
} window;

/* Short runs that wait to be sorted. An item's turn is its place in its run. */
typedef struct {
    key keys[SHORT][LANES], turns[POSITIONS ? SHORT : 1][LANES];
    int64_t positions[LANES][POSITIONS ? SHORT : 1], lengths[LANES], count;
    window windows[LANES];
} runs;

/* Keys compare as values do, with NaN last. */
static inline key key_of(VALUE value) {
    key bits;
#if IS_FLOAT
    if (POSITIONS) value += 0; /* -0.0 ties with 0.0. */
    memcpy(&bits, &value, sizeof bits);
    bits = value != value ? HIGHEST : bits ^ (bits >> (BITS - 1) & HIGHEST);
#else
    bits = (key)value ^ (IS_UNSIGNED ? LOWEST : 0);
#endif
    return DESCENDING ? ~bits : bits;
}

static inline VALUE value_of(key bits) {
    bits = DESCENDING ? ~bits : bits;
#if IS_FLOAT
    VALUE value;
    bits ^= bits >> (BITS - 1) & HIGHEST;
    memcpy(&value, &bits, sizeof bits);
    return value;
#else
    return (VALUE)(bits ^ (IS_UNSIGNED ? LOWEST : 0));
#endif
}

static inline int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int bit_length(uint64_t n) { return 64 - __builtin_clzll(n | 1); }

static inline void order(key *restrict a, key *restrict b, key *restrict s, key *restrict t) {
#pragma GCC unroll 1 /* Unrolled first, it would not be vectorized. */
    for (int lane = 0; lane < LANES; lane++) {
        key x = a[lane], y = b[lane];
        if (POSITIONS) {
            key swap = -(key)((y < x) | ((y == x) & (t[lane] < s[lane]))) & (s[lane] ^ t[lane]);
            s[lane] ^= swap, t[lane] ^= swap;
        }
        a[lane] = y < x ? y : x, b[lane] = y < x ? x : y;
    }
}

/* Batcher's merge exchange, which is algorithm 5.2.2M in Knuth. */
static void sort_runs(runs *r) {
    int64_t n = 0;
    for (int lane = 0; lane < r->count; lane++) n = greater(n, r->lengths[lane]);
    for (int lane = 0; lane < LANES; lane++)
        for (int64_t i = lane < r->count ? r->lengths[lane] : 0; i < n; i++)
            r->keys[i][lane] = HIGHEST;
    for (int64_t i = 0; POSITIONS && i < n; i++)
        for (int lane = 0; lane < LANES; lane++) r->turns[i][lane] = (key)i;
    int64_t top = (int64_t)1 << (bit_length((uint64_t)greater(n - 1, 1)) - 1);
    for (int64_t p = top; p > 0; p /= 2)
        for (int64_t q = 2 * top; q > p; q /= 2) {
            int64_t odd = q > top ? 0 : p, gap = odd ? q - p : p;
            for (int64_t i = odd; i < n - gap; i = (((i | p) + 1) & ~p) | odd)
                order(r->keys[i], r->keys[i + gap], r->turns[i * POSITIONS],
                      r->turns[(i + gap) * POSITIONS]);
        }
    for (int lane = 0; lane < r->count; lane++) {
        window w = r->windows[lane];
        for (int64_t i = greater(w.low, 0); i < lesser(w.high, r->lengths[lane]); i++)
            w.out[i - w.low] = POSITIONS ? (result)r->positions[lane][r->turns[i][lane]]
                                         : (result)value_of(r->keys[i][lane]);
    }
    r->count = 0;
}

/* Sorts the items from `begin` to `end`, as far as the window needs. `to` is room to do it in. */
static void sort_part(items from, items to, int64_t begin, int64_t end, window w, runs *r) {
    int64_t n = end - begin;
    if (!n || end <= w.low || begin >= w.high) return;
    const key *keys = from.keys + begin;
    if (n <= SHORT) {
        int64_t lane = r->count++;
        for (int64_t i = 0; i < n; i++) r->keys[i][lane] = keys[i];
        if (POSITIONS) memcpy(r->positions[lane], from.positions + begin, n * sizeof(int64_t));
        r->lengths[lane] = n, r->windows[lane] = (window){w.out, w.low - begin, w.high - begin};
        if (r->count == LANES) sort_runs(r);
        return;
    }
    key least = HIGHEST, most = LOWEST;
    for (int64_t i = 0; i < n; i++) {
        least = keys[i] < least ? keys[i] : least;
        most = keys[i] > most ? keys[i] : most;
    }
    if (least == most) {
        for (int64_t i = greater(begin, w.low); i < lesser(end, w.high); i++)
            w.out[i - w.low] = POSITIONS ? (result)from.positions[i] : (result)value_of(least);
        return;
    }
    uint64_t base = (uint64_t)least, span = (uint64_t)most - base;
    int shift =
        (int)greater(bit_length(span) - lesser(bit_length(16 * n / SHORT) + 3, MOST_BITS), 0);
    int64_t buckets = (int64_t)(span >> shift) + 1, next[buckets];
    memset(next, 0, sizeof next);
    for (int64_t i = 0; i < n; i++) next[((uint64_t)keys[i] - base) >> shift]++;
    for (int64_t b = 0, start = begin; b < buckets; b++) {
        start += next[b];
        next[b] = start - next[b];
    }
    for (int64_t i = 0; i < n; i++) {
        key own = keys[i];
        int64_t place = next[((uint64_t)own - base) >> shift]++;
        to.keys[place] = own;
        if (POSITIONS) to.positions[place] = from.positions[begin + i];
    }
    /* Neighbours that are short together make one run, so that lanes are about equally long. */
    for (int64_t b = 0, start = begin; b < buckets; b++)
        if (b + 1 == buckets || next[b + 1] - start > SHORT) {
            sort_part(to, from, start, next[b], w, r);
            start = next[b];
        }
}

/* `keys` and `positions` have room for two rows. */
void sort_rows(const VALUE *x, int64_t rows, int64_t n, int64_t low, int64_t count, result *out,
               key *keys, int64_t *positions, ...) {
    items from = {keys, positions}, to = {keys + n, positions + n * POSITIONS};
    _Alignas(64) runs waiting;
    waiting.count = 0;
    for (int64_t row = 0; row < rows && count > 0; row++, x += n, out += count) {
        for (int64_t i = 0; i < n; i++) keys[i] = key_of(x[i]);
        for (int64_t i = 0; POSITIONS && i < n; i++) positions[i] = i;
        sort_part(from, to, 0, n, (window){out, low, low + count}, &waiting);
    }
    sort_runs(&waiting);
}

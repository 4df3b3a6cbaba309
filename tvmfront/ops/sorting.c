/* Sorts rows by the bits of their keys, most significant first. It is stable.
 *
 * sorting.py defines VALUE; KEY, an unsigned integer that is at least as wide; IS_FLOAT and
 * IS_SIGNED; DESCENDING; and POSITIONS, which says whether the result is those or the values.
 */
#include <string.h>

#define KEY_BITS ((int)(8 * sizeof(KEY)))
#define TOP ((KEY)1 << (KEY_BITS - 1))
/* More buckets than this miss the first cache. */
#define MOST_BITS 11
/* A bucket of up to this many is sorted by counting the keys below each. */
#define FEW 24

#if POSITIONS
typedef int64_t result;
#else
typedef VALUE result;
#endif

typedef struct {
    KEY *keys;
    int64_t *positions;
} items;

/* Keys compare as values do, with NaN last. */
static inline KEY key_of(VALUE value) {
    KEY key;
#if IS_FLOAT
    if (POSITIONS) value += 0; /* -0.0 ties with 0.0. */
    memcpy(&key, &value, sizeof key);
    key = value != value ? ~(KEY)0 : key ^ (-(key >> (KEY_BITS - 1)) | TOP);
#else
    key = (KEY)value ^ (IS_SIGNED ? TOP : 0);
#endif
    return DESCENDING ? ~key : key;
}

static inline VALUE value_of(KEY key) {
    key = DESCENDING ? ~key : key;
#if IS_FLOAT
    VALUE value;
    key ^= ((key >> (KEY_BITS - 1)) - 1) | TOP;
    memcpy(&value, &key, sizeof key);
    return value;
#else
    return (VALUE)(key ^ (IS_SIGNED ? TOP : 0));
#endif
}

static inline result result_of(items from, int64_t n) {
    return POSITIONS ? (result)from.positions[n] : (result)value_of(from.keys[n]);
}

/* It has no branch that depends on a key, so none is mispredicted. */
static inline void sort_few(items from, int64_t begin, int64_t end, result *out, int64_t low, int64_t high) {
    for (int64_t i = begin; i < end; i++) {
        KEY key = from.keys[i], below = 0;
        for (int64_t j = begin; j < end; j++) below += from.keys[j] < key + 0 || (from.keys[j] == key && j < i);
        int64_t place = begin + (int64_t)below;
        if (place >= low && place < high) out[place - low] = result_of(from, i);
    }
}

/* Writes those of the items from `begin` to `end` whose places are from `low` to `high`. */
static void sort_part(items from, items to, int64_t begin, int64_t end, result *out, int64_t low,
                      int64_t high) {
    KEY least = ~(KEY)0, most = 0;
    for (int64_t i = begin; i < end; i++) {
        least = from.keys[i] < least ? from.keys[i] : least;
        most = from.keys[i] > most ? from.keys[i] : most;
    }
    if (least == most) {
        for (int64_t i = begin > low ? begin : low; i < end && i < high; i++)
            out[i - low] = result_of(from, i);
        return;
    }
    int bits = 64 - __builtin_clzll((uint64_t)(end - begin));
    bits = bits < MOST_BITS ? bits : MOST_BITS;
    int shift = 64 - __builtin_clzll((uint64_t)(most - least)) - bits;
    shift = shift > 0 ? shift : 0;
    int64_t buckets = (int64_t)((most - least) >> shift) + 1, next[buckets];
    memset(next, 0, sizeof next);
    for (int64_t i = begin; i < end; i++) next[(from.keys[i] - least) >> shift]++;
    for (int64_t b = 0, start = begin; b < buckets; b++) {
        int64_t count = next[b];
        next[b] = start;
        start += count;
    }
    for (int64_t i = begin; i < end; i++) {
        int64_t place = next[(from.keys[i] - least) >> shift]++;
        to.keys[place] = from.keys[i];
        if (POSITIONS) to.positions[place] = from.positions[i];
    }
    for (int64_t b = 0, start = begin; b < buckets && start < high; start = next[b++]) {
        if (next[b] <= low) continue;
        if (next[b] - start > FEW) sort_part(to, from, start, next[b], out, low, high);
        else sort_few(to, start, next[b], out, low, high);
    }
}

/* `keys` and `positions` have room for two rows. */
void sort_rows(const VALUE *x, result *out, KEY *keys, int64_t *positions, int64_t rows, int64_t n,
               int64_t low, int64_t count) {
    items from = {keys, positions}, to = {keys + n, positions + n * POSITIONS};
    for (int64_t row = 0; row < rows && count > 0; row++, x += n, out += count) {
        for (int64_t i = 0; i < n; i++) {
            keys[i] = key_of(x[i]);
            if (POSITIONS) positions[i] = i;
        }
        if (n > FEW) sort_part(from, to, 0, n, out, low, low + count);
        else sort_few(from, 0, n, out, low, low + count);
    }
}

/* Fourier transforms in Stockham's form, several at once: one in each lane of a vector.
 *
 * fourier.py defines REAL, and LARGEST_PRIME, beyond which no length has a factor.
 */
typedef REAL vector __attribute__((vector_size(32), aligned(sizeof(REAL))));
enum { LANES = sizeof(vector) / sizeof(REAL) };
#define INLINE static inline __attribute__((always_inline))

typedef struct {
    vector re, im;
} number;

INLINE number sum(number a, number b) { return (number){a.re + b.re, a.im + b.im}; }
INLINE number gap(number a, number b) { return (number){a.re - b.re, a.im - b.im}; }
INLINE number times_i(number a) { return (number){-a.im, a.re}; }
INLINE number plus_scaled(number a, number b, REAL k) {
    return (number){a.re + b.re * k, a.im + b.im * k};
}
INLINE number times(number a, const REAL *w) {
    return (number){a.re * w[0] - a.im * w[1], a.re * w[1] + a.im * w[0]};
}

/* A whole forward transform of `radix` terms. Its roots of unity are `step` apart. */
INLINE void butterfly(int radix, const number *x, number *y, const REAL *roots, int64_t step) {
    if (radix == 2) {
        y[0] = sum(x[0], x[1]), y[1] = gap(x[0], x[1]);
    } else if (radix == 4) {
        number a = sum(x[0], x[2]), b = sum(x[1], x[3]);
        number c = gap(x[0], x[2]), d = times_i(gap(x[3], x[1]));
        y[0] = sum(a, b), y[1] = sum(c, d), y[2] = gap(a, b), y[3] = gap(c, d);
    } else {
        y[0] = x[0];
        for (int r = 1; r < radix; r++) y[0] = sum(y[0], x[r]);
        for (int q = 1; 2 * q < radix; q++) {
            number even = x[0], odd = {{0}, {0}};
            for (int r = 1, turn = q; 2 * r < radix;
                 r++, turn += turn + q < radix ? q : q - radix) {
                even = plus_scaled(even, sum(x[r], x[radix - r]), roots[2 * turn * step]);
                odd = plus_scaled(odd, gap(x[r], x[radix - r]), roots[2 * turn * step + 1]);
            }
            y[q] = sum(even, times_i(odd)), y[radix - q] = gap(even, times_i(odd));
        }
    }
}

/* Makes transforms of `done * radix` terms from those of `done`. */
INLINE void combine(int radix, const number *restrict from, number *restrict to, int64_t done,
                    int64_t rest, const REAL *restrict roots) {
    for (int64_t j = 0; j < done; j++)
        for (int64_t m = 0; m < rest; m++) {
            number x[LARGEST_PRIME], y[LARGEST_PRIME];
            for (int r = 0; r < radix; r++) {
                x[r] = from[(j * radix + r) * rest + m];
                if (r && j) x[r] = times(x[r], roots + 2 * r * j * rest);
            }
            butterfly(radix, x, y, roots, done * rest);
            for (int q = 0; q < radix; q++) to[(q * done + j) * rest + m] = y[q];
        }
}

/* Returns whichever of the two has the result. */
static number *forward(number *from, number *to, int64_t n, const REAL *roots) {
    for (int64_t done = 1, rest = n; rest > 1;) {
        int radix = rest % 4 ? 2 : 4;
        while (rest % radix) radix++;
        rest /= radix;
        switch (radix) {
        case 2: combine(2, from, to, done, rest, roots); break;
        case 3: combine(3, from, to, done, rest, roots); break;
        case 4: combine(4, from, to, done, rest, roots); break;
        case 5: combine(5, from, to, done, rest, roots); break;
        default: combine(radix, from, to, done, rest, roots);
        }
        number *used = from;
        from = to, to = used, done *= radix;
    }
    return from;
}

/* Along the middle of `x[outer][n][inner][2]`. `room` has 2 * n numbers, and a cache line.
 * With the two parts swapped, a forward transform is a backward one. */
void transform(const REAL *x, int64_t outer, int64_t n, int64_t inner, int64_t is_backward,
               REAL *out, const REAL *roots, REAL *room, ...) {
    number *own = (number *)(room + -(uintptr_t)room % 64 / sizeof(REAL));
    for (int64_t first = 0; first < outer * inner; first += LANES) {
        int64_t starts[LANES];
        for (int lane = 0; lane < LANES; lane++) {
            /* Lanes past the end repeat the first. */
            int64_t line = first + lane < outer * inner ? first + lane : first;
            starts[lane] = 2 * (line / inner * n * inner + line % inner);
        }
        for (int64_t k = 0; k < n; k++) {
            number item;
            for (int lane = 0; lane < LANES; lane++) {
                const REAL *pair = x + starts[lane] + 2 * k * inner;
                item.re[lane] = pair[0], item.im[lane] = pair[1];
            }
            own[k] = is_backward ? (number){item.im, item.re} : item;
        }
        const number *found = forward(own, own + n, n, roots);
        for (int64_t k = 0; k < n; k++) {
            number item = is_backward ? (number){found[k].im, found[k].re} : found[k];
            for (int lane = 0; lane < LANES; lane++) {
                REAL *pair = out + starts[lane] + 2 * k * inner;
                pair[0] = item.re[lane], pair[1] = item.im[lane];
            }
        }
    }
}

// Where TMA and wgmma find each element. It stands alone, so that against_cutlass.cpp can check it.
namespace layouts {

// Bits 7 and up of a shared address flip its bits 4 and up, as many as the span has pieces for.
inline unsigned swizzled(unsigned address, unsigned span) {
    return span ? address ^ (address >> 7 & (span / 16 - 1)) << 4 : address;
}

struct Descriptor {
    unsigned start, leading, stride, span;
    bool has_other_bits;

    explicit Descriptor(unsigned long long bits)
        : start((bits & 0x3FFF) << 4), leading((bits >> 16 & 0x3FFF) << 4),
          stride((bits >> 32 & 0x3FFF) << 4), span(bits >> 62 ? 256 >> (bits >> 62) : 0),
          has_other_bits(bits & ~0xC0003FFF3FFF3FFFull) {}

    // Of a 16-bit element of a swizzled operand. `side` is its row of A, or its column of B.
    unsigned address(unsigned side, unsigned term, bool turned) const {
        unsigned width = span / 2;
        unsigned offset =
            turned ? side / width * leading + side % width * 2 + term / 8 * stride + term % 8 * span
                   : side / 8 * stride + side % 8 * span + term * 2;
        return swizzled(start + offset, span);
    }
};

// Of the result that a thread of a warpgroup holds in a register.
inline unsigned row_of(unsigned thread, unsigned n) {
    return 16 * (thread >> 5) + (thread >> 2 & 7) + 4 * (n & 2);
}
inline unsigned column_of(unsigned thread, unsigned n) {
    return 8 * (n >> 2) + 2 * (thread & 3) + (n & 1);
}

} // namespace layouts

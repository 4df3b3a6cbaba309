// Checks hopper_layouts.h against CUTLASS, which has run on real GPUs. A mistake that tvmfront and
// its test driver shared would pass every test, but not this. Run it after changing that header:
//
//   c++ -std=c++17 -w -I CUTLASS/include -I CUDA/include -I CUDA/include/cccl against_cutlass.cpp
//   ./a.out | tail -1
#include <cute/tensor.hpp>

#include <cute/atom/mma_traits_sm90_gmma.hpp>

#include "hopper_layouts.h"

using namespace cute;
namespace gmma = SM90::GMMA;

alignas(1024) half_t shared[1 << 16];
long compared, wrong;

void expect(long ours, long theirs) { compared++, wrong += ours != theirs; }
long offset_of(const void *place) { return (const char *)place - (const char *)shared; }

// A tile has `side` rows of A or columns of B, and `depth` terms, in panels as TMA writes them.
template <class Atom, unsigned span, bool turned, int side, int depth> void check_tile() {
    constexpr gmma::Major major = turned ? gmma::Major::MN : gmma::Major::K;
    using Order = conditional_t<turned, Step<_2, _1>, Step<_1, _2>>;
    auto layout = tile_to_shape(Atom{}, Shape<Int<side>, Int<depth>>{}, Order{});
    auto tile = make_tensor(make_smem_ptr(shared), layout);
    for (int step = 0; step < depth / 16; step++) {
        auto slice = local_tile(tile, Shape<Int<side>, _16>{}, make_coord(0, step));
        // On a CPU, CUTLASS says that it has no shared addresses, and leaves the start at 0.
        GmmaDescriptor made = gmma::make_gmma_desc<major>(slice);
        made.bitfield.start_address_ = offset_of(raw_pointer_cast(slice.data())) >> 4;
        layouts::Descriptor read(made.desc_);
        expect(read.span, span), expect(read.has_other_bits, false);
        for (int n = 0; n < side; n++)
            for (int k = 0; k < 16; k++) {
                int term = 16 * step + k, width = span / 2, rows = turned ? depth : side;
                int row = turned ? term : n, column = turned ? n : term;
                unsigned in_boxes = (column / width * rows + row) * span + column % width * 2;
                expect(read.address(n, k, turned), offset_of(&slice(n, k)));
                expect(layouts::swizzled(in_boxes, span), offset_of(&tile(n, term)));
            }
    }
}

template <int side, int depth> void check_tiles() {
    check_tile<gmma::Layout_K_SW128_Atom<half_t>, 128, false, side, depth>();
    check_tile<gmma::Layout_K_SW64_Atom<half_t>, 64, false, side, depth>();
    check_tile<gmma::Layout_K_SW32_Atom<half_t>, 32, false, side, depth>();
    check_tile<gmma::Layout_MN_SW128_Atom<half_t>, 128, true, side, depth>();
    check_tile<gmma::Layout_MN_SW64_Atom<half_t>, 64, true, side, depth>();
    check_tile<gmma::Layout_MN_SW32_Atom<half_t>, 32, true, side, depth>();
}

int main() {
    check_tiles<64, 64>(), check_tiles<256, 128>();
    for (int thread = 0; thread < 128; thread++)
        for (int n = 0; n < 128; n++)
            expect(layouts::row_of(thread, n) + 64 * layouts::column_of(thread, n),
                   gmma::CLayout_64x256{}(thread, n));
    printf("\n%ld of %ld differ\n", wrong, compared);
    return wrong != 0;
}

/* Carries out the AMX instructions that a CPU without them refuses, as Intel's manual defines them.
 * It decodes the kernel's own machine code, and aborts where the manual has the CPU fault. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

typedef struct {
    uint8_t palette, start_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} configuration;

enum { PLAIN, P66, PF3, PF2 };

static __thread configuration shapes;
static __thread uint8_t tiles[8][16][64];
long products;

static void require(int holds, const char *rule) {
    if (holds) return;
    fprintf(stderr, "AMX: %s\n", rule);
    abort();
}

static void configure(const configuration *given) {
    static const uint8_t zeros[14];
    require(given->palette == 1 && !given->start_row, "palette 1, from row 0");
    require(!memcmp(given->reserved, zeros, sizeof zeros), "reserved bytes are 0");
    for (int n = 0; n < 16; n++) {
        require(given->rows[n] <= 16 * (n < 8), "8 registers of at most 16 rows");
        require(given->row_bytes[n] <= 64, "at most 64 bytes in a row");
        require(!given->rows[n] == !given->row_bytes[n], "rows and bytes are 0 together");
    }
    shapes = *given;
    memset(tiles, 0, sizeof tiles);
}

static void use(int tile) {
    require(shapes.palette && tile < 8 && shapes.rows[tile], "a register is configured");
    require(shapes.row_bytes[tile] % 4 == 0, "a row is whole words");
}

static float bfloat(const uint8_t *place) {
    uint32_t bits = (uint32_t)place[1] << 24 | place[0] << 16;
    float value;
    memcpy(&value, &bits, 4);
    return bits & 0x7F800000 ? value : 0;
}

static void multiply(int opcode, int prefix, int total, int left, int right) {
    use(total), use(left), use(right);
    require(total != left && total != right && left != right, "three different registers");
    require(shapes.rows[total] == shapes.rows[left], "as many rows as the first factor");
    require(shapes.row_bytes[total] == shapes.row_bytes[right], "as many columns as the second");
    require(shapes.row_bytes[left] == 4 * shapes.rows[right], "factors of equal depth");
    int left_signed = prefix == PF2 || prefix == PF3, right_signed = prefix == PF2 || prefix == P66;
    for (int m = 0; m < shapes.rows[total]; m++)
        for (int n = 0; n < shapes.row_bytes[total]; n += 4) {
            union { uint32_t whole; float real; } sum;
            float halves[2] = {0, 0};
            memcpy(&sum, &tiles[total][m][n], 4);
            for (int k = 0; k < shapes.rows[right]; k++) {
                const uint8_t *a = &tiles[left][m][4 * k], *b = &tiles[right][k][n];
                for (int t = 0; opcode == 0x5E && t < 4; t++)
                    sum.whole += (left_signed ? (int8_t)a[t] : a[t]) *
                                 (right_signed ? (int8_t)b[t] : b[t]);
                for (int t = 0; opcode == 0x5C && t < 2; t++)
                    halves[t] += bfloat(a + 2 * t) * bfloat(b + 2 * t);
            }
            if (opcode == 0x5C) sum.real += halves[0] + halves[1];
            memcpy(&tiles[total][m][n], &sum, 4);
        }
    products++;
}

static void emulate(int number, siginfo_t *info, void *context) {
    static const int numbered[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                   REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                   REG_R12, REG_R13, REG_R14, REG_R15};
    greg_t *saved = ((ucontext_t *)context)->uc_mcontext.gregs;
    const uint8_t *code = (const uint8_t *)saved[REG_RIP], *next = code + 5;
    require(code[0] == 0xC4 && (code[1] & 31) == 2 && !(code[2] & 0x84), "VEX.128.0F38.W0");
    int prefix = code[2] & 3, opcode = code[3], mode = code[4] >> 6, base = code[4] & 7;
    int tile = (code[4] >> 3 & 7) | (~code[1] >> 4 & 8), high_base = ~code[1] >> 2 & 8;
    int has_index = mode != 3 && base == 4;
    int64_t stride = 0;
    if (has_index) {
        int index = (*next >> 3 & 7) | (~code[1] >> 3 & 8);
        stride = index == 4 ? 0 : saved[numbered[index]] * (1 << (*next >> 6));
        base = *next++ & 7;
    }
    require(mode || base != 5, "an address has a base register");
    int32_t distance = mode == 1 ? (int8_t)*next++ : 0;
    if (mode == 2) memcpy(&distance, next, 4), next += 4;
    uint8_t *place = (uint8_t *)saved[numbered[base | high_base]] + distance;

    if (opcode == 0x49 && mode != 3 && prefix == PLAIN) configure((void *)(place + stride));
    else if (opcode == 0x49 && mode != 3 && prefix == P66) memcpy(place + stride, &shapes, 64);
    else if (opcode == 0x4B && has_index && prefix != PLAIN) {
        use(tile);
        for (int row = 0; row < shapes.rows[tile]; row++, place += stride)
            if (prefix == PF3) memcpy(place, tiles[tile][row], shapes.row_bytes[tile]);
            else memcpy(tiles[tile][row], place, shapes.row_bytes[tile]);
    } else {
        require(mode == 3 && (opcode == 0x5E || (opcode == 0x5C && prefix == PF3)), "known code");
        multiply(opcode, prefix, tile, base | high_base, ~code[2] >> 3 & 15);
    }
    saved[REG_RIP] = (greg_t)next;
}

__attribute__((constructor)) static void install(void) {
    sigaction(SIGILL, &(struct sigaction){.sa_sigaction = emulate, .sa_flags = SA_SIGINFO}, NULL);
}

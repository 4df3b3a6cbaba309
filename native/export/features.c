/* Which instruction sets this CPU has. It is compiled for the baseline, and on x86 needs no libc.
 */
#include "entry.h"

static inline bool same(const char *a, const char *b) {
    while (*a && *a == *b) a++, b++;
    return *a == *b;
}

#if defined(__x86_64__)
#include <cpuid.h>

/* The words of a leaf, and the first word of its subleaf 1. */
enum { EBX = 1, ECX = 2, EDX = 3, NEXT_EAX = 4, OSXSAVE = 1 << 27 };
/* The registers that the operating system must be saving. */
enum { YMM = 0x06, ZMM = 0xE6, TMM = 0x60000 };

static const struct {
    char name[12];
    uint8_t leaf, word, bit;
    uint32_t saved;
} known[] = {
    {"ssse3", 1, ECX, 9, 0},        {"sse4.1", 1, ECX, 19, 0},       {"sse4.2", 1, ECX, 20, 0},
    {"popcnt", 1, ECX, 23, 0},      {"avx", 1, ECX, 28, YMM},        {"f16c", 1, ECX, 29, YMM},
    {"fma", 1, ECX, 12, YMM},       {"avx2", 7, EBX, 5, YMM},        {"bmi", 7, EBX, 3, 0},
    {"bmi2", 7, EBX, 8, 0},         {"avx512f", 7, EBX, 16, ZMM},    {"avx512cd", 7, EBX, 28, ZMM},
    {"avx512dq", 7, EBX, 17, ZMM},  {"avx512bw", 7, EBX, 30, ZMM},   {"avx512vl", 7, EBX, 31, ZMM},
    {"avx512vbmi", 7, ECX, 1, ZMM}, {"avx512vnni", 7, ECX, 11, ZMM},
    {"avxvnni", 7, NEXT_EAX, 4, YMM}, {"avx512bf16", 7, NEXT_EAX, 5, ZMM},
    {"amx-tile", 7, EDX, 24, TMM},  {"amx-int8", 7, EDX, 25, TMM},   {"amx-bf16", 7, EDX, 22, TMM},
};

static unsigned identify(unsigned leaf, int word) {
    unsigned words[4] = {0};
    __get_cpuid_count(leaf, word / 4, &words[0], &words[1], &words[2], &words[3]);
    return words[word % 4];
}

/* Linux ends a process that uses AMX before it has asked to, with arch_prctl. */
static bool may_use_matrices(void) {
#if defined(__linux__)
    long result = 158, request_permission = 0x1023, tile_data = 18;
    __asm__ volatile("syscall"
                     : "+a"(result)
                     : "D"(request_permission), "S"(tile_data)
                     : "rcx", "r11", "memory");
    return result == 0;
#else
    return true;
#endif
}

static bool has(const char *feature) {
    unsigned saved = 0, high;
    /* Volatile, or the compiler runs it ahead of the test, on a CPU that lacks it. */
    if (identify(1, ECX) & OSXSAVE) __asm__ volatile("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
    for (size_t n = 0; n < sizeof known / sizeof *known; n++)
        if (same(known[n].name, feature))
            return identify(known[n].leaf, known[n].word) >> known[n].bit & 1 &&
                   (saved & known[n].saved) == known[n].saved &&
                   (known[n].saved != TMM || may_use_matrices());
    return false;
}

#elif defined(__aarch64__) && __STDC_HOSTED__
#include "system.h"

static bool has(const char *feature) { return tvf_arm_has(feature); }

#else
/* Nothing to ask: the linker checks for an FPU, and a WebAssembly engine for SIMD. */
static bool has(const char *feature) { return !same(feature, "dotprod"); }
#endif

const char *tvf_cpu_lacks(const char *const *features) {
    while (*features && has(*features)) features++;
    return *features;
}

const tvf_build *tvf_build_for_cpu(const tvf_entry *entry) {
    for (int32_t n = 0; n < entry->build_count; n++)
        if (!tvf_cpu_lacks(entry->builds[n].features)) return &entry->builds[n];
    return NULL;
}

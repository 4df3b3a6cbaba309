/* system.h on Linux. */
#ifdef __linux__
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "system.h"

/* An exported library is linked without -ldl, which older C libraries need for these. */
#pragma weak dlopen
#pragma weak dlsym
#pragma weak dlclose

const char tvf_cuda_library[] = "libcuda.so.1";
const char tvf_opencl_library[] = "libOpenCL.so.1";
const char tvf_vulkan_library[] = "libvulkan.so.1";

void tvf_name_thread(pthread_t thread, const char *name) { pthread_setname_np(thread, name); }

void tvf_prefer_huge_pages(void *memory, size_t bytes) { madvise(memory, bytes, MADV_HUGEPAGE); }

int64_t tvf_rough_milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

#ifdef __aarch64__
bool tvf_arm_has(const char *feature) {
    return getauxval(AT_HWCAP) & (strcmp(feature, "dotprod") ? HWCAP_ASIMD : HWCAP_ASIMDDP);
}
#endif

enum { PATH = 1024, MOST_CPUS = 8192, MOST_OPENMPS = 8 };

typedef struct {
    cpu_set_t sets[MOST_CPUS / CPU_SETSIZE];
} cpu_mask;

typedef struct {
    char *paths[MOST_OPENMPS];
    int count;
} libraries;

/* Each wheel brings its own copy, under a name such as libgomp-a34b3233.so.1. */
static int note_openmp(struct dl_phdr_info *library, size_t size, void *list) {
    (void)size;
    libraries *found = list;
    if (library->dlpi_name && strstr(library->dlpi_name, "/libgomp"))
        found->paths[found->count++] = strdup(library->dlpi_name);
    return found->count == MOST_OPENMPS;
}

/* If `own` is one of this OpenMP's places, adds them all to `allowed`. */
static void add_places(void *openmp, const cpu_mask *own, cpu_mask *allowed) {
    int (*places)(void) = dlsym(openmp, "omp_get_num_places");
    int (*size_of)(int) = dlsym(openmp, "omp_get_place_num_procs");
    void (*cpus_of)(int, int *) = dlsym(openmp, "omp_get_place_proc_ids");
    if (!places || !size_of || !cpus_of) return;
    cpu_mask all = *allowed;
    bool is_bound = false;
    for (int n = 0; n < places(); n++) {
        int count = size_of(n), *cpus = calloc((size_t)count, sizeof *cpus);
        if (!cpus) return;
        cpus_of(n, cpus);
        cpu_mask place = {0};
        while (count--) CPU_SET_S(cpus[count], sizeof place, place.sets);
        free(cpus);
        is_bound |= CPU_EQUAL_S(sizeof place, place.sets, own->sets);
        CPU_OR_S(sizeof all, all.sets, all.sets, place.sets);
    }
    if (is_bound) *allowed = all;
}

/* Under OMP_PROC_BIND, GNU OpenMP binds the thread that loads it to its first place. Its places
 * come from the mask that the thread had before, so they still honour taskset. */
static bool find_allowed(cpu_mask *allowed) {
    cpu_mask own;
    if (sched_getaffinity(0, sizeof own, own.sets)) return false;
    *allowed = own;
    libraries found = {0};
    if (dlopen) dl_iterate_phdr(note_openmp, &found);
    while (found.count--) {
        char *path = found.paths[found.count];
        void *openmp = path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
        free(path);
        if (!openmp) continue;
        add_places(openmp, &own, allowed);
        dlclose(openmp);
    }
    return true;
}

void tvf_unbind_threads(const pthread_t *threads, int32_t count) {
    cpu_mask allowed;
    if (!find_allowed(&allowed)) return;
    while (count--) pthread_setaffinity_np(threads[count], sizeof allowed, allowed.sets);
}

static FILE *open_in(const char *root, const char *mount, const char *group, const char *name) {
    char path[3 * PATH];
    snprintf(path, sizeof path, "%s%s%s/%s", root, mount, group, name);
    return fopen(path, "re");
}

/* Reads up to two numbers, and leaves alone those that are missing or say "max". */
static void read_numbers(FILE *file, long long *first, long long *second) {
    if (!file) return;
    if (fscanf(file, "%lld %lld", first, second) < 1) *first = -1;
    fclose(file);
}

/* The tightest quota of a group and its ancestors, in whole cores. */
static int32_t within_quota(int32_t cores, const char *root, char *group, bool version_2) {
    for (;;) {
        long long quota = -1, period = 0, unused;
        if (version_2) {
            read_numbers(open_in(root, "/sys/fs/cgroup", group, "cpu.max"), &quota, &period);
        } else {
            read_numbers(open_in(root, "/sys/fs/cgroup/cpu", group, "cpu.cfs_quota_us"), &quota,
                         &unused);
            read_numbers(open_in(root, "/sys/fs/cgroup/cpu", group, "cpu.cfs_period_us"), &period,
                         &unused);
        }
        if (quota > 0 && period > 0 && (quota - 1) / period + 1 < cores)
            cores = (int32_t)((quota - 1) / period + 1);
        char *slash = strrchr(group, '/');
        if (!slash) return cores;
        *slash = '\0';
    }
}

static bool lists_cpu(const char *controllers) {
    char padded[PATH + 2];
    snprintf(padded, sizeof padded, ",%s,", controllers);
    return strstr(padded, ",cpu,") != NULL;
}

/* The process's affinity, capped by its cgroups' CPU quotas. */
int32_t tvf_usable_cores(const char *root) {
    cpu_mask allowed;
    int32_t cores = find_allowed(&allowed) ? CPU_COUNT_S(sizeof allowed, allowed.sets)
                                           : (int32_t)sysconf(_SC_NPROCESSORS_ONLN);
    FILE *groups = open_in(root, "/proc/self", "", "cgroup");
    char line[PATH];
    while (groups && fgets(line, sizeof line, groups)) {
        line[strcspn(line, "\n")] = '\0';
        char *controllers = strchr(line, ':'),
             *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group) continue;
        *group++ = '\0';
        if (!*controllers || lists_cpu(controllers))
            cores = within_quota(cores, root, group, !*controllers);
    }
    if (groups) fclose(groups);
    return cores < 1 ? 1 : cores;
}

#endif

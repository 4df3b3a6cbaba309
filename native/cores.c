/* How many cores this process may keep busy: its affinity, capped by its cgroups' CPU quotas. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "runtime.h"

enum { PATH = 1024, MOST_CPUS = 8192 };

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

/* `root` is "", except in tests. */
int32_t tvf_usable_cores(const char *root) {
    cpu_set_t allowed[MOST_CPUS / CPU_SETSIZE];
    int32_t cores = sched_getaffinity(0, sizeof allowed, allowed) == 0
                        ? CPU_COUNT_S(sizeof allowed, allowed)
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

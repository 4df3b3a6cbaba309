/* Loads a library with a matmul, uses it from several threads, and unloads it, again and again. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <sys/wait.h>
#include <unistd.h>

#include "expect.h"

enum { N = 150, CALLERS = 3 };

static int (*matmul)(const float *, const float *, float *, int64_t, int64_t, int64_t);
static int (*set_threads)(int);
static const char *(*LAST_ERROR)(void);
static float ones[N * N];
static pthread_barrier_t together;

static void multiply(void) {
    static _Thread_local float c[N * N];
    c[0] = c[N * N - 1] = 0;
    WORKS(matmul(ones, ones, c, N, N, N));
    EXPECT(c[0] == N && c[N * N - 1] == N);
}

/* It outlives the library, whose workspace it has used. */
static void *caller(void *unused) {
    for (int n = 0; n < 20; n++) multiply();
    FAILS(matmul(NULL, NULL, NULL, 1, 1, 1), 1, "A is NULL");
    pthread_barrier_wait(&together);
    pthread_barrier_wait(&together);
    return unused;
}

static void *until_exit(void *unused) {
    for (;;) multiply();
    return unused;
}

/* A thread can stay listed for a moment after it has been joined. */
static int has_threads(int wanted) {
    for (int attempt = 0; attempt < 2000; attempt++, usleep(1000)) {
        int count = -2;
        DIR *tasks = opendir("/proc/self/task");
        while (readdir(tasks)) count++;
        closedir(tasks);
        if (count == wanted) return 1;
    }
    return 0;
}

static void *load(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    EXPECT(library);
    *(void **)&matmul = dlsym(library, "matmul");
    *(void **)&set_threads = dlsym(library, "ops_set_threads");
    *(void **)&LAST_ERROR = dlsym(library, "ops_last_error");
    return library;
}

static void one_round(const char *path) {
    void *library = load(path);
    pthread_t callers[CALLERS];
    for (int n = 0; n < CALLERS; n++) pthread_create(&callers[n], NULL, caller, NULL);
    for (int n = 1; n < 5; n++) WORKS(set_threads(n));
    pthread_barrier_wait(&together);
    EXPECT(!*LAST_ERROR());
    multiply();
    EXPECT(has_threads(1 + CALLERS + 3));
    EXPECT(!dlclose(library) && !dlopen(path, RTLD_NOW | RTLD_NOLOAD));
    pthread_barrier_wait(&together);
    for (int n = 0; n < CALLERS; n++) pthread_join(callers[n], NULL);
    EXPECT(has_threads(1));
}

static void forks(void (*in_child)(void)) {
    int status;
    if (!fork()) in_child(), exit(0);
    EXPECT(wait(&status) > 0 && status == 0);
}

static void nothing(void) {}

static size_t heap_bytes(void) { return mallinfo2().uordblks + mallinfo2().hblkhd; }

int main(int count, char **arguments) {
    for (int n = 0; n < N * N; n++) ones[n] = 1;
    pthread_barrier_init(&together, NULL, 1 + CALLERS);
    one_round(arguments[count - 1]);
    size_t before = heap_bytes();
    for (int round = 0; round < 20; round++) one_round(arguments[count - 1]);
    EXPECT(heap_bytes() < before + 100000);
    forks(nothing);

    load(arguments[count - 1]);
    FAILS(set_threads(1025), 1, "from 1 to 1024");
    FAILS(set_threads(-1), 1, "from 1 to 1024");
    WORKS(set_threads(1));
    multiply();
    EXPECT(has_threads(1));
    setenv("TVMFRONT_NUM_THREADS", "5", 1);
    WORKS(set_threads(0));
    multiply();
    EXPECT(has_threads(5));
    pthread_t busy;
    pthread_create(&busy, NULL, until_exit, NULL);
    multiply();
    forks(multiply);
    puts("unloaded");
    return 0;
}

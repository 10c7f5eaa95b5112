/* A handler of fork may allocate, though it was registered before the heap's first use. */

#include <pthread.h>
#include <spawnpool.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static void allocate(void) {
    spawnpool_budget_destroy(spawnpool_budget_new("handler", NULL));
    spawnpool_free(spawnpool_malloc(20000));
}

int main(void) {
    alarm(60);
    CHECK(pthread_atfork(allocate, allocate, allocate) == 0);
    allocate();
    if (fork() == 0) _exit(0);
    int status = -1;
    CHECK(wait(&status) > 0 && status == 0 && spawnpool_heap_stats().live_bytes == 0);
    return 0;
}

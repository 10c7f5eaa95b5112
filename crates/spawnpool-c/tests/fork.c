/* Threads and forks: every lock is taken for a fork, and racing threads are never refused falsely. */

#include <pthread.h>
#include <spawnpool.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static atomic_int is_done;

static void allocate(void) {
    spawnpool_budget_destroy(spawnpool_budget_new("handler", NULL));
    spawnpool_free(spawnpool_malloc(20000));
}

static void fork_and(void (*in_child)(void *), void *argument) {
    if (fork() == 0) {
        alarm(20);
        if (in_child) in_child(argument);
        _exit(0);
    }
    int status = -1;
    CHECK(wait(&status) > 0 && status == 0);
}

/* It was registered before the heap's first use. */
static void a_handler_may_allocate(void) {
    CHECK(pthread_atfork(allocate, allocate, allocate) == 0);
    allocate();
    fork_and(NULL, NULL);
    CHECK(spawnpool_heap_stats().live_bytes == 0);
}

/* No class holds it, so the C library lists it under a lock of its own. */
static void use_fallback(void *pool) { spawnpool_pool_free(pool, spawnpool_pool_alloc(pool, 2000)); }

static void *keep_using_fallback(void *pool) {
    while (!is_done) use_fallback(pool);
    return NULL;
}

static void a_child_can_use_a_pool_that_other_threads_were_in(void) {
    const spawnpool_config shared = {.flags = SPAWNPOOL_THREAD_SAFE};
    spawnpool_pool *pool = spawnpool_pool_new(NULL, 0, &shared);
    pthread_t workers[2];
    for (int at = 0; at < 2; at++) CHECK(pthread_create(&workers[at], NULL, keep_using_fallback, pool) == 0);
    for (int round = 0; round < 200; round++) fork_and(use_fallback, pool);
    is_done = 1;
    for (int at = 0; at < 2; at++) CHECK(pthread_join(workers[at], NULL) == 0);
    spawnpool_pool_destroy(pool);
}

static void *load(void *budget) {
    for (int round = 0; round < 100000; round++) {
        void *buffer = spawnpool_malloc_in(budget, round % 3 ? 1024 : 512);
        CHECK(buffer && (buffer = spawnpool_realloc_in(budget, buffer, round % 2 ? 1024 : 16)));
        spawnpool_free(buffer);
    }
    return NULL;
}

static void two_threads_that_just_fit_are_never_refused(void) {
    spawnpool_budget *assets = spawnpool_budget_new("assets", NULL);
    spawnpool_budget_set_limit(assets, 2048);
    pthread_t loaders[2];
    for (int at = 0; at < 2; at++) CHECK(pthread_create(&loaders[at], NULL, load, assets) == 0);
    for (int at = 0; at < 2; at++) CHECK(pthread_join(loaders[at], NULL) == 0);
    const spawnpool_stats stats = spawnpool_budget_stats(assets);
    CHECK(stats.refused == 0 && stats.reserved_bytes == 0 && stats.peak_bytes <= 2048);
    spawnpool_budget_destroy(assets);
}

int main(void) {
    alarm(120);
    a_handler_may_allocate();
    a_child_can_use_a_pool_that_other_threads_were_in();
    for (int round = 0; round < 20; round++) two_threads_that_just_fit_are_never_refused();
    return 0;
}

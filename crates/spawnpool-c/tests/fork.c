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

static spawnpool_pool *handlers_pool;

static void use_every_lock(void) {
    if (!handlers_pool) return;
    allocate();
    spawnpool_budget *actor = spawnpool_budget_new("actor", NULL);
    spawnpool_pool_free(handlers_pool, spawnpool_pool_alloc(handlers_pool, 2000));
    spawnpool_pool_free(handlers_pool, spawnpool_pool_alloc(handlers_pool, 24));
    spawnpool_free(spawnpool_malloc_in(actor, 8 << 20));
    spawnpool_budget_destroy(actor);
    CHECK(spawnpool_report(NULL, 0) > 0);
}

/* It runs before any constructor, so these handlers come before the library's, and run under its locks. */
static void register_first(void) { CHECK(pthread_atfork(use_every_lock, use_every_lock, use_every_lock) == 0); }
__attribute__((used, section(".preinit_array"))) static void (*const first)(void) = register_first;

static void *keep_using_every_lock(void *unused) {
    while (!is_done) use_every_lock();
    return unused;
}

static void in_child(void *unused) { (void)unused, use_every_lock(); }

static void any_handler_may_allocate(void) {
    CHECK(pthread_atfork(allocate, allocate, allocate) == 0);
    const spawnpool_config shared = {.flags = SPAWNPOOL_THREAD_SAFE};
    spawnpool_pool *pool = spawnpool_pool_new(NULL, 0, &shared);
    spawnpool_budget *owner = spawnpool_pool_budget(pool);
    handlers_pool = spawnpool_pool_for_budget(pool, owner);
    pthread_t worker;
    CHECK(pthread_create(&worker, NULL, keep_using_every_lock, NULL) == 0);
    for (int round = 0; round < 200; round++) fork_and(in_child, NULL);
    is_done = 1;
    CHECK(pthread_join(worker, NULL) == 0);
    is_done = 0;
    spawnpool_pool_destroy(handlers_pool);
    handlers_pool = NULL;
    spawnpool_pool_destroy(pool);
    spawnpool_budget_destroy(owner);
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
    any_handler_may_allocate();
    a_child_can_use_a_pool_that_other_threads_were_in();
    for (int round = 0; round < 20; round++) two_threads_that_just_fit_are_never_refused();
    return 0;
}

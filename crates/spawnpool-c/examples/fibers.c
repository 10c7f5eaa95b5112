/* A job system whose fibers yield inside scopes, and go on in another thread. Each is charged for its own memory. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include <pthread.h>
#include <spawnpool.h>
#include <stdio.h>
#include <ucontext.h>

enum { JOBS = 2, STEPS = 50 };

typedef struct {
    ucontext_t context, *worker;
    spawnpool_scope scope;
    spawnpool_budget *budget;
    size_t block_size;
    char stack[128 << 10];
} job;

static job jobs[JOBS];

/* The whole recipe: the scope goes into the thread with the fiber, and comes out with it. */
static void resume(job *it) {
    ucontext_t worker;
    it->worker = &worker;
    const spawnpool_scope own = spawnpool_scope_swap(it->scope);
    swapcontext(&worker, &it->context);
    it->scope = spawnpool_scope_swap(own);
}

static void work(int number) {
    job *it = &jobs[number];
    const spawnpool_scope outer = spawnpool_scope_enter(it->budget);
    for (int step = 0; step < STEPS; step++) {
        spawnpool_malloc(it->block_size);
        swapcontext(&it->context, it->worker);
    }
    spawnpool_scope_leave(outer);
    spawnpool_malloc(16);
    setcontext(it->worker);
}

static void *give_each_a_turn(void *budget) {
    const spawnpool_scope outer = spawnpool_scope_enter(budget);
    for (int number = 0; number < JOBS; number++) resume(&jobs[number]), spawnpool_malloc(16);
    spawnpool_scope_leave(outer);
    return NULL;
}

int main(void) {
    spawnpool_budget *workers = spawnpool_budget_new("workers", NULL);
    for (int number = 0; number < JOBS; number++) {
        job *it = &jobs[number];
        it->scope = SPAWNPOOL_NO_SCOPE;
        it->budget = spawnpool_budget_new(number ? "audio" : "ai", NULL);
        it->block_size = (size_t)64 << number;
        getcontext(&it->context);
        it->context.uc_stack = (stack_t){.ss_sp = it->stack, .ss_size = sizeof it->stack};
        makecontext(&it->context, (void (*)(void))work, 1, number);
    }
    for (int turn = 0; turn <= STEPS; turn++) {
        pthread_t thread;
        if (turn % 2) give_each_a_turn(workers);
        else if (pthread_create(&thread, NULL, give_each_a_turn, workers) || pthread_join(thread, NULL)) return 1;
    }
    int is_right = spawnpool_budget_stats(workers).allocs == (uint64_t)JOBS * (STEPS + 1);
    for (int number = 0; number < JOBS; number++) {
        const size_t bytes = spawnpool_budget_stats(jobs[number].budget).live_bytes;
        printf("job %d holds %zu bytes\n", number, bytes);
        is_right &= bytes == STEPS * jobs[number].block_size;
    }
    return !is_right;
}

/* What a game may do that a recorder could trip over. With no argument it lists its cases. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <ucontext.h>
#include <unistd.h>

enum { STACK_BYTES = 64 << 10 };

static void *volatile last;

static void churn(void) {
    for (size_t at = 0; at < 20000; at++) free(last = malloc(1 + at % 3000));
}

static void churn_and_exit(void) {
    churn();
    exit(0);
}

/* It has a guard on both sides. */
static char *new_stack(void) {
    char *room = mmap(NULL, (size_t)3 * STACK_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(room + STACK_BYTES, STACK_BYTES, PROT_READ | PROT_WRITE);
    return room + STACK_BYTES;
}

/* The fiber's return address is a real one, whose frame would be beyond the stack. */
static void fiber_switched_by_hand(void) {
    void **top = (void **)(new_stack() + STACK_BYTES) - 1;
    *top = __builtin_return_address(0);
#ifdef __x86_64__
    __asm__ volatile("mov %0, %%rsp; jmp *%1" : : "r"(top), "r"(churn_and_exit) : "memory");
#endif
    churn_and_exit();
}

static void fibers_that_are_unmapped(void) {
    for (int round = 0; round < 8; round++) {
        ucontext_t home;
        ucontext_t fiber;
        getcontext(&fiber);
        fiber.uc_stack = (stack_t){.ss_sp = new_stack(), .ss_size = STACK_BYTES};
        fiber.uc_link = &home;
        makecontext(&fiber, churn, 0);
        swapcontext(&home, &fiber);
        munmap(fiber.uc_stack.ss_sp, STACK_BYTES);
    }
}

static void *churn_on_a_thread(void *unused) {
    churn();
    return unused;
}

static int wait_under_the_loaders_lock(struct dl_phdr_info *module, size_t size, void *thread) {
    (void)module, (void)size;
    pthread_create(thread, NULL, churn_on_a_thread, NULL);
    churn();
    pthread_join(*(pthread_t *)thread, NULL);
    return 1;
}

static void loader_is_locked(void) {
    pthread_t thread;
    dl_iterate_phdr(wait_under_the_loaders_lock, &thread);
}

static void quit(int number) { exit(number != SIGALRM); } /* NOLINT(bugprone-signal-handler) */

static void exit_in_a_handler(void) {
    signal(SIGALRM, quit);
    ualarm(20000, 0);
    for (;;) free(last = malloc(1 << 20));
}

static void file_limit(void) {
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){4000, 4000});
    churn();
}

static void main_thread_ends_first(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, churn_on_a_thread, NULL);
    pthread_exit(NULL);
}

#define CASE(name) {#name, name}

int main(int count, char **arguments) {
    const struct {
        const char *name;
        void (*play)(void);
    } cases[] = {CASE(fiber_switched_by_hand), CASE(fibers_that_are_unmapped), CASE(loader_is_locked),
                 CASE(exit_in_a_handler),      CASE(file_limit),               CASE(main_thread_ends_first)};
    /* A hang ends as a failure. */
    timer_t timer;
    timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL}, &timer);
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_sec = 60}, NULL);
    for (size_t at = 0; at < sizeof cases / sizeof *cases; at++) {
        if (count == 1) puts(cases[at].name);
        else if (strcmp(arguments[1], cases[at].name) == 0) cases[at].play();
    }
    return 0;
}

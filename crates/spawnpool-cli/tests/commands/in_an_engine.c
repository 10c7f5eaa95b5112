/* What engines do to a malloc. Usage: game CASE */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include <assert.h>
#include <dlfcn.h>
#include <limits.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)

static atomic_int stage;
static void *volatile blocks[1024];

/* Too large for a thread's cache, so each call takes a lock. */
static void use_locks(void) { free(blocks[0] = malloc(300000)); }

static void fork_and_wait(int signal) {
    (void)signal;
    if (!fork()) _exit(0);
    wait(NULL);
    stage++;
}

static void *allocate_until_told(void *unused) {
    while (stage < 100) use_locks();
    stage = -1;
    pthread_testcancel();
    return unused;
}

static void no_cancellation_point(void) {
    pthread_t worker;
    pthread_create(&worker, NULL, allocate_until_told, NULL);
    pthread_cancel(worker);
    for (int round = 0; round < 100; round++) fork_and_wait(0);
    pthread_join(worker, NULL);
    assert(stage == -1);
}

static void fork_in_a_handler(void) {
    signal(SIGVTALRM, fork_and_wait);
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    while (stage < 50) use_locks();
    signal(SIGVTALRM, SIG_IGN);
}

enum { FORKS = 2000 };
static timer_t forker;
static pthread_key_t last_words;
static void (*show_frame)(void);

static void fork_again_soon(int signal) {
    fork_and_wait(signal);
    /* Where a page fault takes longer than the delay, the thread gets on only once the signals stop. */
    if (stage >= FORKS) return;
    timer_settime(forker, 0, &(struct itimerspec){.it_value.tv_nsec = 2000 + stage * 7919L % 40000}, NULL);
}

static void mask_forker(int how) {
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, SIGUSR1);
    pthread_sigmask(how, &only, NULL);
}

/* It comes after the allocator's own destructor. What follows it is glibc's, which does not allow such a fork. */
static void say_last_words(void *words) {
    free(words);
    use_locks();
    mask_forker(SIG_BLOCK);
}

static void *do_a_short_job(void *unused) {
    mask_forker(SIG_UNBLOCK);
    pthread_setspecific(last_words, malloc(100));
    for (size_t at = 0; at < 20; at++) free(blocks[0] = malloc(1 + at * at * at * 50));
    if (stage % 2 == 0) show_frame();
    if (stage % 8 == 1) assert(mallinfo2().arena > 0 && malloc_trim(0) >= 0);
    return unused;
}

/* The game exports it, so a lookup finds the wrapper that marks a frame. */
void SDL_RenderPresent(void) {}

/* The signals fall all over the life of a thread: its first call, a frame, a trim and its end. */
static void fork_at_any_moment(void) {
    *(void **)&show_frame = dlsym(RTLD_DEFAULT, "SDL_RenderPresent");
    show_frame();
    use_locks();
    pthread_key_create(&last_words, say_last_words);
    mask_forker(SIG_BLOCK);
    signal(SIGUSR1, fork_again_soon);
    timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1}, &forker);
    fork_again_soon(0);
    while (stage < FORKS) {
        pthread_t worker;
        assert(!pthread_create(&worker, NULL, do_a_short_job, NULL) && !pthread_join(worker, NULL));
    }
}

static void *use_every_tier(void *unused) {
    volatile char own[2048] = {0};
    for (size_t at = 0; at < 1024; at++) blocks[at] = calloc(1, at % 100 ? 70 * at : 6 * MIB);
    for (size_t at = 0; at < 1024; at++) blocks[at] = realloc(blocks[at], at % 16 ? 0 : 7 * MIB);
    assert(malloc_trim(0) == 1 && !own[0]);
    return unused;
}

static void least_stack(void) {
    pthread_t worker;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, PTHREAD_STACK_MIN);
    assert(!pthread_create(&worker, &small, use_every_tier, NULL) && !pthread_join(worker, NULL));
}

static void rare_functions(void) {
    const char *names[] = {"cfree", "reallocarray", "free_sized", "free_aligned_sized", "mallinfo", "malloc_info"};
    for (size_t at = 0; at < sizeof names / sizeof *names; at++) {
        Dl_info home;
        assert(dladdr(dlsym(RTLD_DEFAULT, names[at]), &home) && strstr(home.dli_fname, "spawnpool"));
    }
    volatile size_t too_many = (size_t)1 << 62;
    int *scores = calloc(10, sizeof *scores);
    scores[9] = 7;
    blocks[0] = scores = reallocarray(scores, 1000, sizeof *scores);
    assert(scores[9] == 7 && !reallocarray(blocks[0], too_many, 8));
    void (*old_free)(void *);
    *(void **)&old_free = dlsym(RTLD_DEFAULT, "cfree");
    old_free(blocks[0]);
}

static void *keep_some(void *unused) {
    for (int at = 0; at < 100; at++) blocks[at] = malloc(96);
    stage++;
    pause();
    return unused;
}

static void true_statistics(void) {
    pthread_t worker;
    struct mallinfo2 before = mallinfo2();
    pthread_create(&worker, NULL, keep_some, NULL);
    while (!stage) usleep(100);
    blocks[100] = malloc(MIB);
    blocks[101] = malloc(8 * MIB);
    struct mallinfo2 full = mallinfo2();
    size_t added = full.uordblks - before.uordblks;
    assert(added >= MIB + 9600 && added < MIB + 11000 && full.arena == full.uordblks + full.fordblks);
    assert(full.hblks == before.hblks + 1 && full.hblkhd == before.hblkhd + 8 * MIB);
    for (int at = 0; at < 102; at++) free(blocks[at]);
    assert(mallinfo2().hblks == before.hblks && mallinfo2().keepcost >= 9 * MIB);
    assert(malloc_trim(0) == 1 && mallinfo2().arena < MIB);
    assert(malloc_trim(0) == 0);
}

/* Prints how many mappings are advised to have huge pages. */
static void huge_pages(void) {
    for (int at = 0; at < 300000; at++) blocks[0] = malloc(100);
    FILE *mappings = fopen("/proc/self/smaps", "r");
    int count = 0;
    for (char line[512]; fgets(line, sizeof line, mappings);) count += strstr(line, "VmFlags") && strstr(line, " hg");
    printf("%d\n", count);
}

#define CASE(f) {#f, f}
static const struct { const char *name; void (*run)(void); } cases[] = {
    CASE(no_cancellation_point), CASE(fork_in_a_handler), CASE(least_stack), CASE(rare_functions),
    CASE(fork_at_any_moment), CASE(true_statistics), CASE(huge_pages),
};

int main(int count, char **arguments) {
    alarm(60);
    for (size_t at = 0; count == 2 && at < sizeof cases / sizeof *cases; at++)
        if (!strcmp(arguments[1], cases[at].name)) return cases[at].run(), 0;
    return 2;
}

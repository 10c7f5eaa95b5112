/* spawnpool for C99: pools, arenas, budgets and a tracked heap.
 *
 * A call that fails gives NULL or a status other than SPAWNPOOL_OK, and changes nothing.
 * spawnpool_last_status() and spawnpool_last_message() then say why. Names and paths are UTF-8.
 * A pointer may be NULL only where that is said. Nothing here replaces malloc. */
#ifndef SPAWNPOOL_H
#define SPAWNPOOL_H

#include <stddef.h>
#include <stdint.h>

#if defined(__cplusplus) && (__cplusplus >= 201103L || defined(_MSC_VER))
#define SPAWNPOOL_NOEXCEPT noexcept
#else
#define SPAWNPOOL_NOEXCEPT
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define SPAWNPOOL_VERSION_MAJOR 0
#define SPAWNPOOL_VERSION_MINOR 1
#define SPAWNPOOL_VERSION_PATCH 1
#define SPAWNPOOL_VERSION (SPAWNPOOL_VERSION_MAJOR * 1000000 + SPAWNPOOL_VERSION_MINOR * 1000 + SPAWNPOOL_VERSION_PATCH)

/* The library's SPAWNPOOL_VERSION. */
uint32_t spawnpool_version(void) SPAWNPOOL_NOEXCEPT;

/* ---- Failure ---- */

/* One of the values below. Later versions may add more. */
typedef int spawnpool_status;

enum {
    SPAWNPOOL_OK = 0,
    SPAWNPOOL_FULL = 1,          /* no chunk is free, and growth and the fallback are off */
    SPAWNPOOL_DOES_NOT_FIT = 2,  /* no class is large or aligned enough, and the fallback is off */
    SPAWNPOOL_OVER_BUDGET = 3,   /* a budget would pass its limit */
    SPAWNPOOL_OUT_OF_MEMORY = 4, /* there is no such memory */
    SPAWNPOOL_BAD_CONFIG = 5,    /* the arguments, or a plan's text, make no sense */
    SPAWNPOOL_IO = 6,            /* a file could not be written */
    SPAWNPOOL_INTERNAL = 7,      /* a fault in spawnpool */
    SPAWNPOOL_GREW = 8,          /* a budget holds more than at a checkpoint */
    SPAWNPOOL_ALLOCATED = 9      /* code that must not allocate did so */
};

/* This thread's last failure. A success leaves it as it was. */
spawnpool_status spawnpool_last_status(void) SPAWNPOOL_NOEXCEPT;
/* It names the budget and the numbers, and is valid until this thread's next failure. */
const char *spawnpool_last_message(void) SPAWNPOOL_NOEXCEPT;

typedef struct spawnpool_budget spawnpool_budget;

/* Whether this is the budget that the message names. After SPAWNPOOL_OVER_BUDGET that is the one whose limit refused,
 * which may be above the one that was asked. */
int spawnpool_last_budget_is(const spawnpool_budget *budget) SPAWNPOOL_NOEXCEPT;
/* That budget's user data, or 0 if no budget had a part in the failure. */
uintptr_t spawnpool_last_user_data(void) SPAWNPOOL_NOEXCEPT;

/* ---- Stats ---- */

typedef struct spawnpool_stats {
    uint64_t allocs;
    uint64_t frees;        /* clearing or resetting counts one for each value */
    uint64_t refused;
    uint64_t overflows;    /* values that went to the fallback because their class was full */
    size_t live_bytes;     /* padding included */
    size_t peak_bytes;     /* the highest live_bytes; for a budget, the highest reserved_bytes */
    size_t reserved_bytes; /* what a limit binds */
    uint64_t unused[4];
} spawnpool_stats;

typedef struct spawnpool_class_stats {
    size_t chunk_size;
    size_t live;
    size_t peak;
    size_t capacity;
    uint64_t overflows;
    uint64_t unused[2];
} spawnpool_class_stats;

/* ---- Budgets: named accounts in a tree. Any thread may use one. ---- */

#define SPAWNPOOL_NO_LIMIT SIZE_MAX

/* `parent` may be NULL. The name is copied. */
spawnpool_budget *spawnpool_budget_new(const char *name, const spawnpool_budget *parent) SPAWNPOOL_NOEXCEPT;
/* A new handle to the budget of this thread's innermost scope, or to the built-in one. */
spawnpool_budget *spawnpool_budget_current(void) SPAWNPOOL_NOEXCEPT;
/* Drops the handle, which may be NULL. The budget lives on while a pool, a child or a byte has it. */
void spawnpool_budget_destroy(spawnpool_budget *budget) SPAWNPOOL_NOEXCEPT;
/* Binds pools, arenas, charges and spawnpool_malloc_in here and below. Lowering it only refuses new blocks. */
void spawnpool_budget_set_limit(const spawnpool_budget *budget, size_t bytes) SPAWNPOOL_NOEXCEPT;
size_t spawnpool_budget_limit(const spawnpool_budget *budget) SPAWNPOOL_NOEXCEPT;
/* A limit that never refuses. Passing it is an overrun, which spawnpool_mark_frame_active reports. */
void spawnpool_budget_set_soft_limit(const spawnpool_budget *budget, size_t bytes) SPAWNPOOL_NOEXCEPT;
size_t spawnpool_budget_soft_limit(const spawnpool_budget *budget) SPAWNPOOL_NOEXCEPT;
/* The bytes that still fit under the tightest limit from here up, or SPAWNPOOL_NO_LIMIT. Soft limits do not count. */
size_t spawnpool_budget_remaining(const spawnpool_budget *budget) SPAWNPOOL_NOEXCEPT;
/* A new handle to the budget above it. NULL at the top, which is no failure. */
spawnpool_budget *spawnpool_budget_parent(const spawnpool_budget *budget) SPAWNPOOL_NOEXCEPT;
/* Writes its name after those above it, joined by '/'. A '/' within a name is written "%2F", and a '%' that looks like such an escape "%25". As with snprintf, it
 * gives the whole length, and `out` may be NULL if `room` is 0. */
size_t spawnpool_budget_path(const spawnpool_budget *budget, char *out, size_t room) SPAWNPOOL_NOEXCEPT;
/* A number or pointer of the game's, such as its actor, which overruns and failures carry. It starts as 0. */
void spawnpool_budget_set_user_data(const spawnpool_budget *budget, uintptr_t data) SPAWNPOOL_NOEXCEPT;
uintptr_t spawnpool_budget_user_data(const spawnpool_budget *budget) SPAWNPOOL_NOEXCEPT;
/* Whether two handles are to the same budget. */
int spawnpool_budget_equal(const spawnpool_budget *one, const spawnpool_budget *other) SPAWNPOOL_NOEXCEPT;
/* Includes all that is below it. */
spawnpool_stats spawnpool_budget_stats(const spawnpool_budget *budget) SPAWNPOOL_NOEXCEPT;
/* Starts the peak again from what it holds now, here and below. */
void spawnpool_budget_reset_peak(const spawnpool_budget *budget) SPAWNPOOL_NOEXCEPT;

/* Makes the `nth` next allocation of a pool, arena or charge under it fail, once; 0 calls that off.
 * It needs a library that was built with checks. */
spawnpool_status spawnpool_budget_fail_allocation(const spawnpool_budget *budget, size_t nth) SPAWNPOOL_NOEXCEPT;

typedef struct spawnpool_charge spawnpool_charge;

/* Charges memory that is allocated elsewhere, such as a GPU buffer, unless it would pass a limit. */
spawnpool_charge *spawnpool_charge_new(const spawnpool_budget *budget, size_t bytes) SPAWNPOOL_NOEXCEPT;
/* Makes it this many bytes. Only what it adds must fit, so shrinking is never refused. */
spawnpool_status spawnpool_charge_resize(spawnpool_charge *charge, size_t bytes) SPAWNPOOL_NOEXCEPT;
/* `charge` may be NULL. */
void spawnpool_charge_destroy(spawnpool_charge *charge) SPAWNPOOL_NOEXCEPT;

/* ---- Plans: classes and capacities by name, from `spawnpool tune` ---- */

typedef struct spawnpool_plan spawnpool_plan;

spawnpool_plan *spawnpool_plan_parse(const char *text, size_t length) SPAWNPOOL_NOEXCEPT;
int spawnpool_plan_contains(const spawnpool_plan *plan, const char *name) SPAWNPOOL_NOEXCEPT;
/* `plan` may be NULL. Pools that were made with it do not need it. */
void spawnpool_plan_destroy(spawnpool_plan *plan) SPAWNPOOL_NOEXCEPT;

/* ---- How a pool or arena is made ---- */

enum {
    SPAWNPOOL_NO_GROWTH = 1,   /* only reserving adds blocks; the rest overflows to the fallback */
    SPAWNPOOL_NO_FALLBACK = 2, /* what no chunk can hold is refused */
    SPAWNPOOL_THREAD_SAFE = 4  /* threads may use the pool or arena at once */
};

/* Start from all zeroes, which are the defaults. A NULL config means the same. */
typedef struct spawnpool_config {
    const spawnpool_budget *budget; /* NULL: the built-in budget */
    const char *name;               /* for reports and plans */
    const spawnpool_plan *plan;     /* reserves what it has for that name */
    void *buffer;                   /* in place of our heap; it must outlive its user */
    size_t buffer_size;
    uint32_t flags;
    const void *unused[4];
} spawnpool_config;

/* ---- Pools: values that are freed one by one. One thread at a time, unless THREAD_SAFE. ---- */

typedef struct spawnpool_pool spawnpool_pool;

/* `count` equal chunks, taken now. It never grows and has no fallback. */
spawnpool_pool *spawnpool_pool_fixed(size_t chunk_size, size_t count, const spawnpool_config *config) SPAWNPOOL_NOEXCEPT;
/* The small memory allocator: a value takes the smallest class that fits, and a larger one goes to
 * the fallback. Classes are ascending multiples of 8; NULL means 8, 16, 32, ... 512. A chunk is
 * aligned to the largest power of two that divides its size, up to 64. */
spawnpool_pool *spawnpool_pool_new(const size_t *classes, size_t class_count, const spawnpool_config *config) SPAWNPOOL_NOEXCEPT;

/* The caller's own heap. `alloc` gives NULL or memory of that size and alignment, and neither may unwind. */
typedef struct spawnpool_source {
    void *(*alloc)(size_t size, size_t align, void *user);
    void (*free)(void *memory, size_t size, size_t align, void *user);
    void *user;
} spawnpool_source;

/* As spawnpool_pool_new, but blocks and fallback values come from `source`, which must outlive the pool. */
spawnpool_pool *spawnpool_pool_from_source(const size_t *classes, size_t class_count, const spawnpool_config *config,
                                           const spawnpool_source *source) SPAWNPOOL_NOEXCEPT;
/* A share: a pool for one actor, which draws on this pool's blocks and keeps its values side by side. Shares lie in
 * the order in which they were made. `budget` is this pool's or one below it, and is charged by the chunk. A value is
 * aligned as it asks, and no further. Unless the pool is THREAD_SAFE, it and all its shares are for one thread
 * at a time. Clearing or destroying the pool also frees the values of its shares, which stay usable. */
spawnpool_pool *spawnpool_pool_for_budget(spawnpool_pool *pool, const spawnpool_budget *budget) SPAWNPOOL_NOEXCEPT;
/* A new handle to the budget that it was made with. */
spawnpool_budget *spawnpool_pool_budget(const spawnpool_pool *pool) SPAWNPOOL_NOEXCEPT;
/* A hint that this share's values are about to be used. It does nothing on a pool that is no share. */
void spawnpool_pool_prefetch(const spawnpool_pool *pool) SPAWNPOOL_NOEXCEPT;
/* Frees every value too. `pool` may be NULL. */
void spawnpool_pool_destroy(spawnpool_pool *pool) SPAWNPOOL_NOEXCEPT;

/* Aligned for any ordinary type of exactly this size, or an array of them. A size of 0 counts as 1. */
void *spawnpool_pool_alloc(spawnpool_pool *pool, size_t size) SPAWNPOOL_NOEXCEPT;
void *spawnpool_pool_alloc_aligned(spawnpool_pool *pool, size_t size, size_t align) SPAWNPOOL_NOEXCEPT;
/* O(1). `memory` may be NULL. */
void spawnpool_pool_free(spawnpool_pool *pool, void *memory) SPAWNPOOL_NOEXCEPT;
/* The same. A library that was built with checks compares `size` with that of the allocation. */
void spawnpool_pool_free_sized(spawnpool_pool *pool, void *memory, size_t size) SPAWNPOOL_NOEXCEPT;
/* `memory` may be NULL. The result is aligned as by spawnpool_pool_alloc. A failure leaves the value as it was,
 * and one that shrinks stays where it is if no smaller chunk can be had. */
void *spawnpool_pool_realloc(spawnpool_pool *pool, void *memory, size_t size) SPAWNPOOL_NOEXCEPT;
/* At least what was asked for, and all of it may be used. NULL gives 0. */
size_t spawnpool_pool_usable_size(const spawnpool_pool *pool, const void *memory) SPAWNPOOL_NOEXCEPT;
/* Whether any address is within a value of this pool, or, unless that is a share, within any of its chunks.
 * A share searches its runs. */
int spawnpool_pool_owns(const spawnpool_pool *pool, const void *address) SPAWNPOOL_NOEXCEPT;
/* In a library that was built with checks, stops at a double free if `address` is within a free chunk.
 * It is for use before a destructor. */
void spawnpool_pool_check(spawnpool_pool *pool, const void *address) SPAWNPOOL_NOEXCEPT;
/* Frees every value, those in the fallback too, and keeps the blocks. No other thread may be using
 * the pool. `destructor`, unless NULL, is first called on each; it must not use the pool. */
void spawnpool_pool_clear(spawnpool_pool *pool, void (*destructor)(void *)) SPAWNPOOL_NOEXCEPT;
/* Makes sure that `count` more values of this size fit without growing. `align` may be 0, for that
 * of spawnpool_pool_alloc. */
spawnpool_status spawnpool_pool_reserve(spawnpool_pool *pool, size_t size, size_t align, size_t count) SPAWNPOOL_NOEXCEPT;
/* Returns every empty block, but the one that a fixed pool was made with. */
void spawnpool_pool_trim(spawnpool_pool *pool) SPAWNPOOL_NOEXCEPT;
spawnpool_stats spawnpool_pool_stats(const spawnpool_pool *pool) SPAWNPOOL_NOEXCEPT;
/* Fills up to `room` entries, smallest class first, and gives the number of classes. */
size_t spawnpool_pool_class_stats(const spawnpool_pool *pool, spawnpool_class_stats *out, size_t room) SPAWNPOOL_NOEXCEPT;
/* The same for each size of run that its shares have. `chunk_size` is the space in such a run. */
size_t spawnpool_pool_run_stats(const spawnpool_pool *pool, spawnpool_class_stats *out, size_t room) SPAWNPOOL_NOEXCEPT;

/* ---- Handles: objects of one size, behind numbers that go stale. One thread at a time. ---- */

typedef struct spawnpool_handles spawnpool_handles;
/* It is never 0, and no later object of its table gets the same. */
typedef uint64_t spawnpool_handle;

/* `align` may be 0, for that of spawnpool_pool_alloc. */
spawnpool_handles *spawnpool_handles_new(size_t size, size_t align, const spawnpool_config *config) SPAWNPOOL_NOEXCEPT;
/* Frees every object too. `handles` may be NULL. */
void spawnpool_handles_destroy(spawnpool_handles *handles) SPAWNPOOL_NOEXCEPT;
/* Gives the memory of a new object, which never moves, and writes its handle. A failure writes 0. */
void *spawnpool_handles_insert(spawnpool_handles *handles, spawnpool_handle *handle) SPAWNPOOL_NOEXCEPT;
/* NULL if the handle is stale or 0. It is inlined. */
void *spawnpool_handles_get(const spawnpool_handles *handles, spawnpool_handle handle) SPAWNPOOL_NOEXCEPT;
/* Gives 0 if the handle is stale. `destructor`, unless NULL, is called once it has gone stale, and may use the table. */
int spawnpool_handles_remove(spawnpool_handles *handles, spawnpool_handle handle, void (*destructor)(void *)) SPAWNPOOL_NOEXCEPT;
/* Removes every object so, and keeps the blocks. */
void spawnpool_handles_clear(spawnpool_handles *handles, void (*destructor)(void *)) SPAWNPOOL_NOEXCEPT;

/* A walk gives each object once, in the order of their slots. Meanwhile any may be removed, and it may or may not come
 * to one that is inserted. Its two functions are inline:
 *
 *     spawnpool_handles_walk walk = spawnpool_handles_begin(bullets);
 *     for (struct bullet *bullet; (bullet = spawnpool_handles_step(&walk)) != NULL;) {
 *         if (--bullet->frames_left == 0) spawnpool_handles_remove(bullets, walk.handle, NULL);
 *     }
 */
typedef struct spawnpool_handles_walk spawnpool_handles_walk;
/* The same by handles, with a call for each: the next object's, or 0 at the end. 0 starts it. */
spawnpool_handle spawnpool_handles_next(const spawnpool_handles *handles, spawnpool_handle after) SPAWNPOOL_NOEXCEPT;

/* The number of objects. */
size_t spawnpool_handles_count(const spawnpool_handles *handles) SPAWNPOOL_NOEXCEPT;
/* Makes sure that `count` more objects fit without growing. */
spawnpool_status spawnpool_handles_reserve(spawnpool_handles *handles, size_t count) SPAWNPOOL_NOEXCEPT;
/* Returns every empty block. */
void spawnpool_handles_trim(spawnpool_handles *handles) SPAWNPOOL_NOEXCEPT;
spawnpool_stats spawnpool_handles_stats(const spawnpool_handles *handles) SPAWNPOOL_NOEXCEPT;

/* ---- Arenas: values that are freed all at once ----
 *
 * With SPAWNPOOL_THREAD_SAFE, any thread may make any call but the reset and the destruction, and each bumps in a piece
 * of a block that is its own. Any other arena, and every scratch, is for one thread at a time. */

typedef struct spawnpool_arena spawnpool_arena;

spawnpool_arena *spawnpool_arena_new(const spawnpool_config *config) SPAWNPOOL_NOEXCEPT;
/* `arena` may be NULL. */
void spawnpool_arena_destroy(spawnpool_arena *arena) SPAWNPOOL_NOEXCEPT;
/* Aligned as by spawnpool_pool_alloc. */
void *spawnpool_arena_alloc(spawnpool_arena *arena, size_t size) SPAWNPOOL_NOEXCEPT;
void *spawnpool_arena_alloc_aligned(spawnpool_arena *arena, size_t size, size_t align) SPAWNPOOL_NOEXCEPT;
spawnpool_status spawnpool_arena_reserve(spawnpool_arena *arena, size_t bytes) SPAWNPOOL_NOEXCEPT;
/* Frees every value, and keeps the blocks. No scope may be open. */
void spawnpool_arena_reset(spawnpool_arena *arena) SPAWNPOOL_NOEXCEPT;
void spawnpool_arena_trim(spawnpool_arena *arena) SPAWNPOOL_NOEXCEPT;
spawnpool_stats spawnpool_arena_stats(const spawnpool_arena *arena) SPAWNPOOL_NOEXCEPT;

typedef struct spawnpool_arena_scope {
    uint64_t opaque[64];
} spawnpool_arena_scope;

typedef struct spawnpool_arena_job {
    uint64_t opaque[160];
} spawnpool_arena_job;

/* Gives a scratch arena, which lives in `scope`, and whose values are freed at its end. Meanwhile `scope` must
 * not move, and `arena` may allocate, but must not be reset or destroyed. A scratch arena may have scopes, which
 * end first. It is itself never reset or destroyed. The scopes of one arena may end in any order, and on any thread.
 * Only a thread-safe arena can give NULL, when the heap has no memory to keep track of another scope. */
spawnpool_arena *spawnpool_arena_scope_begin(spawnpool_arena *arena, spawnpool_arena_scope *scope) SPAWNPOOL_NOEXCEPT;
/* The same, but the scratch goes on where the arena's values end, and its end moves the cursor back. `arena` must
 * not be used meanwhile. */
spawnpool_arena *spawnpool_arena_scope_begin_mut(spawnpool_arena *arena, spawnpool_arena_scope *scope) SPAWNPOOL_NOEXCEPT;
/* The same as the first, but the scratch and its scopes are charged to `budget`, whose limit binds. Their values
 * count there, and not in the arena's stats. */
spawnpool_arena *spawnpool_arena_scope_begin_in(spawnpool_arena *arena, const spawnpool_budget *budget,
                                                spawnpool_arena_job *job) SPAWNPOOL_NOEXCEPT;
void spawnpool_arena_scope_end(spawnpool_arena *scratch) SPAWNPOOL_NOEXCEPT;

/* ---- Rings: values that live for a number of frames. Any thread may make any call but the advance and the
 * destruction. ---- */

typedef struct spawnpool_ring spawnpool_ring;

/* Names a value in a ring. It may be copied and kept for any time. All zeroes names nothing. */
typedef struct spawnpool_kept {
    uint64_t opaque[2];
    void *unchecked;
} spawnpool_kept;

/* A value lives through `frames` frames, its own included. That must be at least 1. */
spawnpool_ring *spawnpool_ring_new(size_t frames, const spawnpool_config *config) SPAWNPOOL_NOEXCEPT;
/* `ring` may be NULL. */
void spawnpool_ring_destroy(spawnpool_ring *ring) SPAWNPOOL_NOEXCEPT;
/* Gives memory as an arena does, and writes its name to `kept`. After a failure, that names nothing. */
void *spawnpool_ring_alloc(spawnpool_ring *ring, size_t size, spawnpool_kept *kept) SPAWNPOOL_NOEXCEPT;
void *spawnpool_ring_alloc_aligned(spawnpool_ring *ring, size_t size, size_t align, spawnpool_kept *kept) SPAWNPOOL_NOEXCEPT;
/* NULL if its frame has expired, or if it is from another ring. That is no failure. */
void *spawnpool_ring_get(const spawnpool_ring *ring, const spawnpool_kept *kept) SPAWNPOOL_NOEXCEPT;
/* Ends the current frame, and frees the values of the oldest. */
void spawnpool_ring_advance(spawnpool_ring *ring) SPAWNPOOL_NOEXCEPT;
spawnpool_status spawnpool_ring_reserve(spawnpool_ring *ring, size_t bytes) SPAWNPOOL_NOEXCEPT;
void spawnpool_ring_trim(spawnpool_ring *ring) SPAWNPOOL_NOEXCEPT;
spawnpool_stats spawnpool_ring_stats(const spawnpool_ring *ring) SPAWNPOOL_NOEXCEPT;

/* ---- The tracked heap: malloc with an owner for each block. Any thread may use it. ---- */

/* These charge the thread's innermost scope, and never refuse on account of a limit. Blocks are
 * aligned to 16 or more. A size of 0 counts as 1, in spawnpool_realloc too. */
void *spawnpool_malloc(size_t size) SPAWNPOOL_NOEXCEPT;
void *spawnpool_malloc_aligned(size_t size, size_t align) SPAWNPOOL_NOEXCEPT;
void *spawnpool_calloc(size_t count, size_t size) SPAWNPOOL_NOEXCEPT;
/* `memory` may be NULL. A block keeps only an alignment of 16. It keeps its owner too, but one from
 * outside every scope goes to the first that grows it. */
void *spawnpool_realloc(void *memory, size_t size) SPAWNPOOL_NOEXCEPT;
/* Credits the block's owner, in any scope. `memory` may be NULL. */
void spawnpool_free(void *memory) SPAWNPOOL_NOEXCEPT;
void spawnpool_free_sized(void *memory, size_t size) SPAWNPOOL_NOEXCEPT;
/* At least what was asked for, and all of it may be used. NULL gives 0. */
size_t spawnpool_usable_size(const void *memory) SPAWNPOOL_NOEXCEPT;

/* These charge `budget` in any scope, and fail with SPAWNPOOL_OVER_BUDGET where it or one above it would pass its
 * limit. They are for the hooks of other libraries. spawnpool_free frees the block. An aligned one is charged
 * as a multiple of its alignment. */
void *spawnpool_malloc_in(const spawnpool_budget *budget, size_t size) SPAWNPOOL_NOEXCEPT;
void *spawnpool_malloc_aligned_in(const spawnpool_budget *budget, size_t size, size_t align) SPAWNPOOL_NOEXCEPT;
void *spawnpool_calloc_in(const spawnpool_budget *budget, size_t count, size_t size) SPAWNPOOL_NOEXCEPT;
/* `memory` is NULL or a block of this budget. Only what it adds must fit, so shrinking is never refused. */
void *spawnpool_realloc_in(const spawnpool_budget *budget, void *memory, size_t size) SPAWNPOOL_NOEXCEPT;

/* Whether it is a block of this heap. `memory` is NULL, or a block in use of any allocator. */
int spawnpool_heap_owns(const void *memory) SPAWNPOOL_NOEXCEPT;
/* Maps and touches memory now, and keeps it until a trim. */
spawnpool_status spawnpool_heap_reserve(size_t bytes) SPAWNPOOL_NOEXCEPT;
/* Returns free pages to the OS now. */
void spawnpool_heap_trim(void) SPAWNPOOL_NOEXCEPT;
/* With 0, memory that is touched from now on gets no transparent huge pages. That is slower and leaner. */
void spawnpool_heap_set_huge_pages(int allowed) SPAWNPOOL_NOEXCEPT;
spawnpool_stats spawnpool_heap_stats(void) SPAWNPOOL_NOEXCEPT;

typedef uint64_t spawnpool_scope;

#define SPAWNPOOL_NO_SCOPE UINT64_C(0)

/* Scopes nest. Leave each on the thread or fiber that entered it, before its budget's handle is destroyed. */
spawnpool_scope spawnpool_scope_enter(const spawnpool_budget *budget) SPAWNPOOL_NOEXCEPT;
void spawnpool_scope_leave(spawnpool_scope scope) SPAWNPOOL_NOEXCEPT;

/* For a job system: makes `scope` this thread's, and gives the one that it had. Call it on each side of a switch
 * to a fiber. A new fiber starts with SPAWNPOOL_NO_SCOPE. */
spawnpool_scope spawnpool_scope_swap(spawnpool_scope scope) SPAWNPOOL_NOEXCEPT;

/* ---- For tests ---- */

typedef struct spawnpool_checkpoint spawnpool_checkpoint;

/* What `budget` and those below it hold now. NULL stands for all budgets. */
spawnpool_checkpoint *spawnpool_checkpoint_new(const spawnpool_budget *budget) SPAWNPOOL_NOEXCEPT;
/* `checkpoint` may be NULL. */
void spawnpool_checkpoint_destroy(spawnpool_checkpoint *checkpoint) SPAWNPOOL_NOEXCEPT;
/* Fails with SPAWNPOOL_GREW, naming them, if any of those hold more live bytes than they did. */
spawnpool_status spawnpool_checkpoint_no_growth(const spawnpool_checkpoint *checkpoint) SPAWNPOOL_NOEXCEPT;

typedef uint64_t spawnpool_no_alloc;

/* The end fails with SPAWNPOOL_ALLOCATED, naming the first call, if this thread has allocated on the tracked heap
 * since the beginning, or has made a pool or arena take a block. They nest. Plain malloc is not seen. */
spawnpool_no_alloc spawnpool_no_alloc_begin(void) SPAWNPOOL_NOEXCEPT;
spawnpool_status spawnpool_no_alloc_end(spawnpool_no_alloc begun) SPAWNPOOL_NOEXCEPT;

/* ---- Frames, reports and profiles ---- */

/* Later versions may add fields to the end of the structs here, which only the library makes. */

/* What one budget, with all below it, did in a frame. */
typedef struct spawnpool_change {
    const char *path; /* its name, after those above it, joined by '/' */
    uint64_t allocs;
    uint64_t frees;
    uint64_t heap_bytes;  /* allocated on the tracked heap, whether or not freed again */
    ptrdiff_t live_bytes; /* the rise or fall */
} spawnpool_change;

/* Ends a frame. `visit`, unless NULL, gets each budget, for the time of that call. */
void spawnpool_mark_frame(void (*visit)(const spawnpool_change *, void *user), void *user) SPAWNPOOL_NOEXCEPT;

/* A budget that went over its limit in a frame. One that stays over is told once. */
typedef struct spawnpool_overrun {
    const char *path;
    const spawnpool_budget *budget; /* for spawnpool_budget_equal; NULL if it has ended */
    size_t limit;                   /* the lower of its limit and its soft limit */
    size_t peak_bytes;
    uintptr_t user_data;            /* the budget's, also if it has ended */
} spawnpool_overrun;

/* The same, but `visit` gets only the budgets that did anything, so that the idle cost nothing.
 * `overrun` is called after that. Either may be NULL, and may call any function here. */
void spawnpool_mark_frame_active(void (*visit)(const spawnpool_change *, void *user),
                                 void (*overrun)(const spawnpool_overrun *, void *user), void *user) SPAWNPOOL_NOEXCEPT;

enum { SPAWNPOOL_KIND_BUDGET = 0, SPAWNPOOL_KIND_POOL = 1, SPAWNPOOL_KIND_ARENA = 2 };

/* A budget, or a named pool or arena. Siblings of one name are one entry. */
typedef struct spawnpool_report_entry {
    const char *name;
    int kind;
    size_t depth; /* the parent is the nearest earlier entry that is one less deep */
    size_t count;
    size_t count_over_limit;
    size_t limit;
    spawnpool_stats stats;
} spawnpool_report_entry;

/* `visit` gets each entry of the tree, for the time of that call. */
void spawnpool_report_visit(void (*visit)(const spawnpool_report_entry *, void *user), void *user) SPAWNPOOL_NOEXCEPT;
/* Writes the tree as a table. As with snprintf, it gives the whole length, and `out` may be NULL if
 * `room` is 0. */
size_t spawnpool_report(char *out, size_t room) SPAWNPOOL_NOEXCEPT;

/* The memory that the process has in RAM, as the OS counts it, and the parts that sum to that. */
typedef struct spawnpool_resident_parts {
    size_t bytes;
    size_t heap_live;      /* blocks in use on our heap, but for those of pools and arenas */
    size_t heap_free;      /* free room, caches and bookkeeping there */
    size_t pools_live;     /* the values in pools and arenas */
    size_t pools_spare;    /* the rest of their blocks */
    size_t stacks;
    size_t code_and_files;
    size_t other_mappings; /* with the system's malloc, except under `spawnpool run --profile` */
    size_t recorder;
} spawnpool_resident_parts;

/* All are 0 but on Linux, Android and Windows. It can take milliseconds, so call it about once a second. */
spawnpool_resident_parts spawnpool_resident(void) SPAWNPOOL_NOEXCEPT;

/* Records the rest of the run, as setting SPAWNPOOL_PROFILE=FILE does. Call it before making pools. */
spawnpool_status spawnpool_record(const char *path) SPAWNPOOL_NOEXCEPT;
void spawnpool_stop_recording(void) SPAWNPOOL_NOEXCEPT;
/* Names this moment in the recording, if there is one, for `spawnpool report --from NAME --to NAME`. */
void spawnpool_mark(const char *name) SPAWNPOOL_NOEXCEPT;
/* Samples a call stack for about each `interval` bytes, as SPAWNPOOL_SAMPLE does. 0 stops it. */
void spawnpool_sample_sites(size_t interval) SPAWNPOOL_NOEXCEPT;

#ifdef __cplusplus
}
#endif

#if defined(__GNUC__)
#define SPAWNPOOL_DETAIL_INLINE static inline __attribute__((always_inline, unused))
#define SPAWNPOOL_DETAIL_LIKELY(condition) __builtin_expect(!!(condition), 1)
#else
#define SPAWNPOOL_DETAIL_INLINE static __forceinline
#define SPAWNPOOL_DETAIL_LIKELY(condition) (condition)
#endif

#include "spawnpool/handle_paths.h"
#include "spawnpool/share_paths.h"
#endif

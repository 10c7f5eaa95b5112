/* When the system's heap runs out, at any of its calls, a function gives NULL and nothing aborts or leaks. */

#include <errno.h>
#include <spawnpool.h>
#include <string.h>

#include "check.h"

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp, readability-inconsistent-declaration-parameter-name) */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t size);
void *__libc_memalign(size_t align, size_t size);

/* Negative for a heap that never runs out. */
static long calls_left = -1;
static int has_refused;

static int is_refused(void) {
    if (calls_left > 0) calls_left--;
    has_refused |= calls_left == 0;
    return calls_left == 0;
}

void *malloc(size_t size) { return is_refused() ? NULL : __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return is_refused() ? NULL : __libc_calloc(count, size); }
void *realloc(void *memory, size_t size) { return is_refused() ? NULL : __libc_realloc(memory, size); }
int posix_memalign(void **out, size_t align, size_t size) {
    *out = is_refused() ? NULL : __libc_memalign(align, size);
    return *out ? 0 : ENOMEM;
}
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp, readability-inconsistent-declaration-parameter-name) */

static int has_failed;

static void *made(void *result) {
    CHECK(result || (has_refused && spawnpool_last_status() == SPAWNPOOL_OUT_OF_MEMORY));
    has_failed |= !result;
    return result;
}

static void use_pool(spawnpool_pool *pool) {
    for (size_t size = 8; pool && size < 5000; size *= 3) {
        void *value = made(spawnpool_pool_alloc(pool, size));
        if (value && size > 100) made(spawnpool_pool_realloc(pool, value, 2 * size));
    }
}

static void use_pools(const spawnpool_config *config) {
    spawnpool_pool_destroy(made(spawnpool_pool_fixed(32, 100, config)));
    spawnpool_pool *pool = made(spawnpool_pool_new(NULL, 0, config));
    spawnpool_budget *actor = made(spawnpool_budget_new("an actor whose name is too long to be kept inline", config->budget));
    spawnpool_pool *share = pool && actor ? made(spawnpool_pool_for_budget(pool, actor)) : NULL;
    use_pool(pool);
    use_pool(share);
    if (pool) spawnpool_budget_destroy(made(spawnpool_pool_budget(pool)));
    spawnpool_mark_frame_active(NULL, NULL, NULL);
    CHECK(spawnpool_report(NULL, 0) > 0);
    spawnpool_pool_destroy(share);
    spawnpool_budget_destroy(actor);
    if (pool) spawnpool_pool_clear(pool, NULL);
    spawnpool_pool_destroy(pool);
}

static void use_arenas(const spawnpool_config *config) {
    spawnpool_arena *arena = made(spawnpool_arena_new(config));
    spawnpool_arena_scope scope;
    spawnpool_arena *scratch = arena ? made(spawnpool_arena_scope_begin(arena, &scope)) : NULL;
    if (scratch) made(spawnpool_arena_alloc(scratch, 100000)), spawnpool_arena_scope_end(scratch);
    if (arena) made(spawnpool_arena_alloc(arena, 100));
    spawnpool_arena_destroy(arena);
    spawnpool_ring *ring = made(spawnpool_ring_new(2, config));
    spawnpool_kept kept;
    if (ring) made(spawnpool_ring_alloc(ring, 100, &kept)), spawnpool_ring_advance(ring);
    spawnpool_ring_destroy(ring);
}

static void play(void) {
    spawnpool_budget *level = made(spawnpool_budget_new("level", NULL));
    if (!level) return;
    spawnpool_checkpoint *before = made(spawnpool_checkpoint_new(level));
    const char *text = "format = \"spawnpool-plan\"\nversion = 1\n";
    spawnpool_plan_destroy(made(spawnpool_plan_parse(text, strlen(text))));
    spawnpool_budget_destroy(made(spawnpool_budget_current()));
    spawnpool_charge_destroy(made(spawnpool_charge_new(level, 100)));
    spawnpool_free(made(spawnpool_malloc_in(level, 100)));

    spawnpool_config config = {.budget = level, .name = "things"};
    spawnpool_handles *handles = made(spawnpool_handles_new(24, 0, &config));
    spawnpool_handle handle = 0;
    for (int at = 0; handles && at < 200; at++) made(spawnpool_handles_insert(handles, &handle));
    spawnpool_handles_destroy(handles);
    use_pools(&config), use_arenas(&config);
    config.flags = SPAWNPOOL_THREAD_SAFE;
    use_pools(&config), use_arenas(&config);

    CHECK(spawnpool_budget_path(level, NULL, 0) == strlen("level"));
    CHECK(!before || spawnpool_checkpoint_no_growth(before) != SPAWNPOOL_GREW);
    CHECK(spawnpool_budget_stats(level).reserved_bytes == 0);
    spawnpool_checkpoint_destroy(before);
    spawnpool_budget_destroy(level);
}

int main(void) {
    long first_refused = 0;
    do {
        calls_left = ++first_refused, has_refused = 0;
        play();
    } while (has_refused);
    calls_left = -1;
    CHECK(has_failed && first_refused > 50);
    return 0;
}

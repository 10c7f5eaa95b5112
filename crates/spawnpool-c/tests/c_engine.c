/* What an engine in C needs beside pools: limits for middleware, shares, handles, scopes, and checks for its tests. */
#include <spawnpool.h>
#include <string.h>

#include "check.h"

/* Only the C++ header declares it. */
void *spawnpool_detail_start_of(const spawnpool_pool *pool, const void *address);

enum { MOST = 20000 };

static void *held[MOST];

static size_t fill(const spawnpool_budget *budget, size_t size) {
    size_t count = 0;
    while (count < MOST && (held[count] = spawnpool_malloc_in(budget, size)) != NULL) count++;
    return count;
}

static void empty(size_t count) {
    while (count > 0) spawnpool_free(held[--count]);
}

static void a_limit_binds_to_the_block_in_any_scope_and_from_above(void) {
    spawnpool_budget *game = spawnpool_budget_new("game", NULL), *lua = spawnpool_budget_new("lua", game);
    spawnpool_budget *other = spawnpool_budget_new("other", NULL);
    const spawnpool_scope outer = spawnpool_scope_enter(other);
    const size_t sizes[] = {64, 1024, 4096, 1 << 16};
    for (size_t at = 0; at < 8; at++) {
        const size_t size = sizes[at % 4];
        spawnpool_budget_set_limit(at < 4 ? lua : game, 1 << 20);
        const size_t count = fill(lua, size);
        CHECK(count == (1 << 20) / size && spawnpool_last_status() == SPAWNPOOL_OVER_BUDGET);
        CHECK(spawnpool_budget_stats(lua).live_bytes == 1 << 20 && spawnpool_budget_stats(game).refused == at + 1);
        empty(count);
        spawnpool_budget_set_limit(lua, SPAWNPOOL_NO_LIMIT);
    }
    spawnpool_scope_leave(outer);
    CHECK(spawnpool_budget_stats(other).allocs == 0 && spawnpool_budget_stats(game).live_bytes == 0);

    /* The fast path is open when the room goes, in each of two ways. */
    spawnpool_free(spawnpool_malloc_in(lua, 64));
    spawnpool_charge *texture = spawnpool_charge_new(game, (1 << 20) - 128);
    CHECK(texture && fill(lua, 64) == 2);
    empty(2);
    spawnpool_charge_destroy(texture);
    spawnpool_free(spawnpool_malloc_in(lua, 64));
    spawnpool_budget_set_limit(lua, 64);
    CHECK(fill(lua, 64) == 1);
    empty(1);
    spawnpool_budget_destroy(other), spawnpool_budget_destroy(lua), spawnpool_budget_destroy(game);
}

static void only_what_a_block_adds_must_fit(void) {
    spawnpool_budget *budget = spawnpool_budget_new("lists", NULL);
    spawnpool_budget_set_limit(budget, 1 << 20);
    char *list = spawnpool_calloc_in(budget, 10, 10);
    CHECK(list && list[99] == 0 && spawnpool_usable_size(list) >= 100 && spawnpool_heap_owns(list));
    list[0] = 7;
    for (size_t size = 128; size <= 1 << 20; size *= 2) CHECK((list = spawnpool_realloc_in(budget, list, size)) != NULL);
    CHECK(!spawnpool_realloc_in(budget, list, 2 << 20) && !spawnpool_malloc_aligned_in(budget, 1, 256));
    CHECK(spawnpool_budget_stats(budget).peak_bytes == 1 << 20);
    spawnpool_budget_set_limit(budget, 0);
    CHECK((list = spawnpool_realloc_in(budget, list, 16)) != NULL && list[0] == 7);
    CHECK(spawnpool_budget_stats(budget).live_bytes == 16);
    spawnpool_budget_set_limit(budget, SPAWNPOOL_NO_LIMIT);
    void *wide = spawnpool_malloc_aligned_in(budget, 100, 256), *foreign = malloc(1);
    CHECK(wide && (uintptr_t)wide % 256 == 0 && !spawnpool_heap_owns(foreign) && !spawnpool_heap_owns(NULL));
    CHECK(!spawnpool_calloc_in(budget, SIZE_MAX / 2, 4) && !spawnpool_malloc_aligned_in(budget, 1, 24));
    spawnpool_free(wide), spawnpool_free(list), free(foreign);
    CHECK(spawnpool_budget_stats(budget).live_bytes == 0);
    spawnpool_budget_destroy(budget);
}

static void a_value_in_a_pool_is_resized_and_found(const spawnpool_config *config) {
    spawnpool_pool *pool = spawnpool_pool_new(NULL, 0, config), *other = spawnpool_pool_new(NULL, 0, config);
    char *text = spawnpool_pool_realloc(pool, NULL, 20);
    memcpy(text, "kept", 5);
    CHECK(spawnpool_pool_realloc(pool, text, 24) == text);
    for (size_t at = 0; at < 40; at++) {
        const size_t size = 5 + (at < 20 ? at : 39 - at) * at * 7;
        text = spawnpool_pool_realloc(pool, text, size);
        const size_t usable = spawnpool_pool_usable_size(pool, text);
        CHECK(usable >= size && strcmp(text, "kept") == 0 && spawnpool_detail_start_of(pool, text + size - 1) == text);
        memset(text + 5, 1, usable - 5);
        CHECK(spawnpool_pool_owns(pool, text) && !spawnpool_pool_owns(other, text));
    }
    CHECK(!spawnpool_pool_owns(pool, &pool) && !spawnpool_pool_owns(pool, NULL) && !spawnpool_pool_realloc(pool, text, SIZE_MAX));
    spawnpool_pool_free(pool, text);
    CHECK(spawnpool_pool_stats(pool).live_bytes == 0);
    spawnpool_pool_destroy(pool), spawnpool_pool_destroy(other);
}

static void each_actor_has_a_share_that_may_outlive_the_pool(uint32_t flags) {
    spawnpool_budget *ai = spawnpool_budget_new("ai", NULL), *stranger = spawnpool_budget_new("stranger", NULL);
    const spawnpool_config config = {.budget = ai, .flags = flags};
    spawnpool_pool *pool = spawnpool_pool_new(NULL, 0, &config), *shares[3];
    spawnpool_budget *actors[3];
    CHECK(!spawnpool_pool_for_budget(pool, stranger) && spawnpool_last_status() == SPAWNPOOL_BAD_CONFIG);
    for (int at = 0; at < 3; at++) {
        actors[at] = spawnpool_budget_new("actor", ai);
        spawnpool_budget_set_limit(actors[at], 64);
        shares[at] = spawnpool_pool_for_budget(pool, actors[at]);
        CHECK(spawnpool_pool_alloc(shares[at], 30) && (held[at] = spawnpool_pool_alloc(shares[at], 32)) != NULL);
        CHECK(!spawnpool_pool_alloc(shares[at], 8) && spawnpool_last_status() == SPAWNPOOL_OVER_BUDGET);
    }
    CHECK(spawnpool_pool_owns(shares[0], held[0]) && !spawnpool_pool_owns(shares[1], held[0]));
    spawnpool_pool_free(shares[0], held[0]);
    spawnpool_pool_destroy(shares[1]);
    CHECK(spawnpool_pool_alloc(pool, 8) && spawnpool_budget_stats(ai).live_bytes == 32 + 64 + 8);
    spawnpool_pool_destroy(pool);
    CHECK(spawnpool_budget_stats(ai).live_bytes == 0 && spawnpool_pool_alloc(shares[2], 64));
    spawnpool_pool_destroy(shares[0]), spawnpool_pool_destroy(shares[2]);
    CHECK(spawnpool_budget_stats(ai).reserved_bytes == 0);
    for (int at = 0; at < 3; at++) spawnpool_budget_destroy(actors[at]);
    spawnpool_budget_destroy(ai), spawnpool_budget_destroy(stranger);
}

static size_t destroyed;

static void count_destroyed(void *value) { destroyed += *(unsigned char *)value; }

/* Sizes for runs, for the pool's own chunks and for the fallback, with every byte checked. */
static void a_share_finds_and_clears_its_own_values(spawnpool_pool *pool, size_t largest) {
    spawnpool_budget *ai = spawnpool_pool_budget(pool), *actor = spawnpool_budget_new("actor", ai);
    spawnpool_pool *share = spawnpool_pool_for_budget(pool, actor), *other = spawnpool_pool_for_budget(pool, ai);
    void *neighbour = spawnpool_pool_alloc(other, 8), *chunk = spawnpool_pool_alloc(pool, 8);
    CHECK(spawnpool_pool_owns(pool, chunk) && !spawnpool_pool_owns(share, chunk) && !spawnpool_pool_owns(other, chunk));
    spawnpool_pool_free(pool, chunk);
    for (int round = 0; round < 2; round++) {
        enum { COUNT = 600 };
        size_t bytes = 0;
        spawnpool_pool_prefetch(share);
        for (size_t at = 0; at < COUNT; at++) held[at] = memset(spawnpool_pool_alloc(share, 1 + at * 37 % largest), 1, 1 + at * 37 % largest);
        for (size_t at = 0; at < COUNT; at += 3) {
            spawnpool_pool_free(share, held[at]);
            held[at] = memset(spawnpool_pool_realloc(share, spawnpool_pool_alloc(share, 20), 1 + at * 37 % largest), 1, 1 + at * 37 % largest);
        }
        for (size_t at = 0; at < COUNT; at++) {
            const size_t size = 1 + at * 37 % largest, usable = spawnpool_pool_usable_size(share, held[at]);
            const unsigned char *last = (unsigned char *)held[at] + size - 1;
            CHECK(usable >= size && *last == 1 && spawnpool_detail_start_of(share, last) == held[at]);
            CHECK(spawnpool_pool_owns(share, last) && !spawnpool_pool_owns(other, last));
            CHECK(size % 16 != 0 || (uintptr_t)held[at] % 16 == 0);
            bytes += size;
        }
        CHECK(spawnpool_budget_stats(actor).live_bytes >= bytes && !spawnpool_pool_owns(share, neighbour));
        destroyed = 0;
        spawnpool_pool_clear(share, count_destroyed);
        const spawnpool_stats stats = spawnpool_budget_stats(actor);
        CHECK(destroyed == COUNT && stats.live_bytes == 0 && stats.allocs == stats.frees);
        CHECK(spawnpool_pool_stats(pool).allocs - spawnpool_pool_stats(pool).frees == 1 && spawnpool_pool_owns(other, neighbour));
    }
    spawnpool_pool_destroy(share), spawnpool_pool_destroy(other), spawnpool_pool_destroy(pool);
    spawnpool_budget_destroy(actor), spawnpool_budget_destroy(ai);
}

static void note_overrun(const spawnpool_overrun *overrun, void *sum) { *(uintptr_t *)sum += overrun->user_data; }

static void a_refusal_and_an_overrun_lead_to_their_actor(void) {
    spawnpool_budget *ai = spawnpool_budget_new("ai", NULL), *squad = spawnpool_budget_new("squad", ai);
    spawnpool_budget *actor = spawnpool_budget_new("actor", squad), *parent = spawnpool_budget_parent(actor);
    const spawnpool_config config = {.budget = ai};
    spawnpool_pool *pool = spawnpool_pool_new(NULL, 0, &config), *share = spawnpool_pool_for_budget(pool, actor);
    char path[9];
    CHECK(spawnpool_budget_equal(parent, squad) && !spawnpool_budget_parent(ai));
    CHECK(spawnpool_budget_path(actor, path, sizeof path) == 14 && strcmp(path, "ai/squad") == 0);
    spawnpool_budget_set_limit(squad, 100), spawnpool_budget_set_user_data(squad, 5);
    spawnpool_budget_set_soft_limit(actor, 40), spawnpool_budget_set_user_data(actor, 7);
    uintptr_t sum = 0;
    CHECK(spawnpool_pool_alloc(share, 64) && spawnpool_budget_remaining(actor) == 36 && spawnpool_budget_soft_limit(actor) == 40);
    CHECK(!spawnpool_pool_alloc(share, 64) && spawnpool_last_budget_is(squad) && !spawnpool_last_budget_is(actor));
    spawnpool_mark_frame_active(NULL, note_overrun, &sum);
    CHECK(sum == spawnpool_budget_user_data(actor) && spawnpool_last_user_data() == 5);
    spawnpool_pool_destroy(share), spawnpool_pool_destroy(pool);
    spawnpool_budget_destroy(parent), spawnpool_budget_destroy(actor), spawnpool_budget_destroy(squad), spawnpool_budget_destroy(ai);
}

static void a_handle_goes_stale_and_its_table_is_within_the_limit(void) {
    spawnpool_budget *budget = spawnpool_budget_new("shots", NULL);
    spawnpool_budget_set_limit(budget, 8192);
    const spawnpool_config config = {.budget = budget};
    spawnpool_handles *shots = spawnpool_handles_new(sizeof(size_t), 0, &config);
    spawnpool_handle first = 0, handle = 0;
    void *place = spawnpool_handles_insert(shots, &first);
    CHECK(spawnpool_handles_get(shots, first) == place && spawnpool_handles_remove(shots, first, NULL));
    size_t count = 0, seen = 0;
    for (size_t *shot; (shot = spawnpool_handles_insert(shots, &handle)) != NULL;) *shot = ++count;
    CHECK(count > 150 && handle == 0 && spawnpool_budget_stats(budget).peak_bytes <= 8192);
    CHECK(!spawnpool_handles_get(shots, first) && !spawnpool_handles_remove(shots, first, NULL));
    CHECK(!spawnpool_handles_get(shots, 0) && !spawnpool_handles_get(shots, UINT64_MAX));
    while ((handle = spawnpool_handles_next(shots, handle)) != 0) {
        CHECK(*(size_t *)spawnpool_handles_get(shots, handle) == ++seen);
        CHECK(seen % 2 || spawnpool_handles_remove(shots, handle, NULL));
    }
    CHECK(seen == count && spawnpool_handles_stats(shots).frees == 1 + count / 2);
    spawnpool_handles_destroy(shots);
    CHECK(spawnpool_budget_stats(budget).reserved_bytes == 0);
    spawnpool_budget_destroy(budget);
}

static void a_walk_goes_on_through_any_change(void) {
    enum { COUNT = 1000 };
    static spawnpool_handle handles[COUNT];
    /* The first blocks have one such object each, and the size is no multiple of the alignment. */
    spawnpool_handles *units = spawnpool_handles_new(200, 16, NULL);
    for (size_t at = 0; at < COUNT; at++) *(size_t *)spawnpool_handles_insert(units, &handles[at]) = at;
    size_t expected = 0;
    spawnpool_handles_walk walk = spawnpool_handles_begin(units);
    for (size_t *unit; (unit = spawnpool_handles_step(&walk)) != NULL; expected += 2) {
        CHECK(*unit == expected && walk.handle == handles[expected] && (uintptr_t)unit % 16 == 0);
        CHECK(spawnpool_handles_get(units, walk.handle) == unit && (spawnpool_handles_get)(units, walk.handle) == unit);
        CHECK(spawnpool_handles_remove(units, handles[expected + 1], NULL));
        /* This moves the tables. */
        CHECK(expected != 500 || spawnpool_handles_reserve(units, 100000) == SPAWNPOOL_OK);
    }
    CHECK(expected == COUNT && !spawnpool_handles_step(&walk) && spawnpool_handles_count(units) == COUNT / 2);
    CHECK(!spawnpool_handles_get(units, handles[1] + (UINT64_C(1) << 32)) && !spawnpool_handles_get(units, 1005));
    spawnpool_handles_clear(units, NULL);
    spawnpool_handles_trim(units);
    walk = spawnpool_handles_begin(units);
    CHECK(!spawnpool_handles_step(&walk) && spawnpool_handles_stats(units).reserved_bytes == 0);
    spawnpool_handles_destroy(units);
}

static void handles_take_a_plan_of_either_kind(void) {
    static const char text[] = "format = 'spawnpool-plan'\nversion = 1\n"
                               "[pool.old]\nclasses = [8]\ncapacities = [30]\n[object_pool.new]\ncapacity = 40\n";
    spawnpool_plan *plan = spawnpool_plan_parse(text, sizeof text - 1);
    CHECK(plan != NULL);
    for (size_t is_new = 0; is_new < 2; is_new++) {
        const spawnpool_config config = {.name = is_new ? "new" : "old", .plan = plan};
        spawnpool_handles *units = spawnpool_handles_new(8, 0, &config);
        CHECK(spawnpool_handles_stats(units).reserved_bytes == (30 + 10 * is_new) * 8);
        spawnpool_handles_destroy(units);
    }
    spawnpool_plan_destroy(plan);
}

static void a_value_in_the_fallback_is_found_from_within_and_grows_by_the_difference(void) {
    spawnpool_budget *budget = spawnpool_budget_new("terrain", NULL);
    const spawnpool_config config = {.budget = budget};
    spawnpool_pool *pool = spawnpool_pool_new(NULL, 0, &config);
    for (size_t at = 0; at < 300; at++) {
        const size_t size = 513 + at * 37;
        char *value = held[at] = spawnpool_pool_realloc(pool, spawnpool_pool_alloc(pool, 520), size);
        for (size_t offset = 0; offset < size; offset += 1 + size / 9) CHECK(spawnpool_detail_start_of(pool, value + offset) == value);
        CHECK(spawnpool_detail_start_of(pool, value + size - 1) == value);
    }
    for (size_t at = 0; at < 300; at++) spawnpool_pool_free(pool, held[at]);
    CHECK(!spawnpool_pool_owns(pool, (char *)held[7] + 9));
    spawnpool_budget_set_limit(budget, 100000);
    char *value = spawnpool_pool_realloc(pool, memset(spawnpool_pool_alloc(pool, 60000), 7, 60000), 100000);
    CHECK(value && value[59999] == 7 && !spawnpool_pool_realloc(pool, value, 100016) && spawnpool_pool_usable_size(pool, value) == 100000);
    spawnpool_pool_destroy(pool);

    spawnpool_charge *charge = spawnpool_charge_new(budget, 60000);
    CHECK(spawnpool_charge_resize(charge, 100000) == SPAWNPOOL_OK && spawnpool_charge_resize(charge, 100001) == SPAWNPOOL_OVER_BUDGET);
    spawnpool_charge_destroy(charge);
    spawnpool_budget_destroy(budget);
}

static void nest(spawnpool_arena *outer, int depth) { /* NOLINT(misc-no-recursion) */
    spawnpool_arena_scope scope;
    spawnpool_arena *scratch = spawnpool_arena_scope_begin(outer, &scope);
    char *own = memset(spawnpool_arena_alloc(scratch, 3000), depth, 3000);
    if (depth > 0) nest(scratch, depth - 1);
    memset(spawnpool_arena_alloc(outer, 16), 99, 16);
    CHECK(own[0] == depth && own[2999] == depth);
    spawnpool_arena_scope_end(scratch);
}

static void a_scope_frees_only_its_own_and_a_test_sees_growth_and_calls(void) {
    spawnpool_budget *level = spawnpool_budget_new("level", NULL);
    const spawnpool_config config = {.budget = level};
    spawnpool_arena *arena = spawnpool_arena_new(&config);
    spawnpool_checkpoint *before = spawnpool_checkpoint_new(level);
    spawnpool_no_alloc outer = spawnpool_no_alloc_begin();
    nest(arena, 10);
    CHECK(spawnpool_no_alloc_end(outer) == SPAWNPOOL_ALLOCATED && spawnpool_arena_stats(arena).live_bytes == 16);
    CHECK(spawnpool_checkpoint_no_growth(before) == SPAWNPOOL_GREW && strstr(spawnpool_last_message(), "\"level\": +16 B"));
    spawnpool_arena_reset(arena);
    CHECK(spawnpool_checkpoint_no_growth(before) == SPAWNPOOL_OK);

    spawnpool_free(spawnpool_malloc_in(level, 48));
    outer = spawnpool_no_alloc_begin();
    const spawnpool_no_alloc inner = spawnpool_no_alloc_begin();
    CHECK(spawnpool_arena_alloc(arena, 8) && spawnpool_no_alloc_end(inner) == SPAWNPOOL_OK);
    spawnpool_free(spawnpool_malloc_in(level, 48));
    CHECK(spawnpool_no_alloc_end(outer) == SPAWNPOOL_ALLOCATED && strstr(spawnpool_last_message(), "1 time, first for 48 B"));
    spawnpool_checkpoint_destroy(before), spawnpool_arena_destroy(arena), spawnpool_budget_destroy(level);
}

static void a_job_is_held_to_its_budget_and_a_mark_goes_back(const spawnpool_config *config) {
    spawnpool_budget *actor = spawnpool_budget_new("actor", NULL);
    spawnpool_budget_set_limit(actor, 4096);
    spawnpool_arena *arena = spawnpool_arena_new(config);
    const char *before = memset(spawnpool_arena_alloc(arena, 16), 7, 16);
    spawnpool_arena_job job;
    spawnpool_arena *scratch = spawnpool_arena_scope_begin_in(arena, actor, &job);
    CHECK(spawnpool_arena_alloc(scratch, 1000) && spawnpool_budget_stats(actor).live_bytes == 1000);
    CHECK(!spawnpool_arena_alloc(scratch, 4000) && spawnpool_last_budget_is(actor));
    spawnpool_arena_scope_end(scratch);
    CHECK(spawnpool_budget_stats(actor).reserved_bytes == 0 && spawnpool_budget_stats(actor).frees == 1);

    spawnpool_arena_scope outer, inner;
    scratch = spawnpool_arena_scope_begin_mut(arena, &outer);
    const char *between = memset(spawnpool_arena_alloc(scratch, 9008), 8, 9008);
    spawnpool_arena *innermost = spawnpool_arena_scope_begin_mut(scratch, &inner);
    nest(innermost, 8);
    spawnpool_arena_scope_end(innermost);
    CHECK(between[0] == 8 && between[9007] == 8 && spawnpool_arena_stats(arena).live_bytes == 9024);
    spawnpool_arena_scope_end(scratch);
    const spawnpool_stats stats = spawnpool_arena_stats(arena);
    CHECK(before[15] == 7 && stats.live_bytes == 16 && stats.allocs - stats.frees == 1);
    spawnpool_arena_destroy(arena), spawnpool_budget_destroy(actor);
}

static void a_kept_value_is_found_only_in_its_ring_and_its_frames(void) {
    spawnpool_ring *ring = spawnpool_ring_new(2, NULL), *other = spawnpool_ring_new(2, NULL);
    spawnpool_kept path, refused;
    const void *memory = spawnpool_ring_alloc(ring, 40, &path);
    CHECK(!spawnpool_ring_alloc(ring, SIZE_MAX, &refused) && !spawnpool_ring_get(ring, &refused));
    spawnpool_ring_advance(ring);
    CHECK(memory && spawnpool_ring_get(ring, &path) == memory && !spawnpool_ring_get(other, &path));
    spawnpool_ring_advance(ring), spawnpool_ring_trim(ring);
    CHECK(!spawnpool_ring_get(ring, &path) && spawnpool_ring_stats(ring).reserved_bytes == 0);
    spawnpool_ring_destroy(ring), spawnpool_ring_destroy(other);
}

int main(void) {
    a_kept_value_is_found_only_in_its_ring_and_its_frames();
    a_walk_goes_on_through_any_change();
    handles_take_a_plan_of_either_kind();
    a_value_in_the_fallback_is_found_from_within_and_grows_by_the_difference();
    const spawnpool_config plain = {0}, shared = {.flags = SPAWNPOOL_THREAD_SAFE};
    a_job_is_held_to_its_budget_and_a_mark_goes_back(&plain);
    a_job_is_held_to_its_budget_and_a_mark_goes_back(&shared);
    CHECK(spawnpool_version() == SPAWNPOOL_VERSION);
    for (int is_recorded = 0; is_recorded < 2; is_recorded++) {
        CHECK(!is_recorded || spawnpool_record("c_engine.jsonl") == SPAWNPOOL_OK);
        a_limit_binds_to_the_block_in_any_scope_and_from_above();
        only_what_a_block_adds_must_fit();
        a_value_in_a_pool_is_resized_and_found(&plain);
        a_value_in_a_pool_is_resized_and_found(&shared);
        each_actor_has_a_share_that_may_outlive_the_pool(0);
        each_actor_has_a_share_that_may_outlive_the_pool(SPAWNPOOL_THREAD_SAFE);
        a_share_finds_and_clears_its_own_values(spawnpool_pool_new(NULL, 0, &plain), 256);
        a_share_finds_and_clears_its_own_values(spawnpool_pool_new(NULL, 0, &plain), 700);
        a_share_finds_and_clears_its_own_values(spawnpool_pool_new(NULL, 0, &shared), 700);
        a_share_finds_and_clears_its_own_values(spawnpool_pool_fixed(64, 602, &plain), 64);
        a_refusal_and_an_overrun_lead_to_their_actor();
        a_handle_goes_stale_and_its_table_is_within_the_limit();
        a_scope_frees_only_its_own_and_a_test_sees_growth_and_calls();
    }
    spawnpool_stop_recording();
    return remove("c_engine.jsonl");
}

#include <spawnpool.h>
#include <string.h>

#include "check.h"

static size_t below(size_t n) {
    static uint64_t state = 1;
    state = state * 0x5851F42D4C957F2Du + 1;
    return (size_t)(state >> 33) % n;
}

static int failed_with(spawnpool_status status, const char *words) {
    return spawnpool_last_status() == status && strstr(spawnpool_last_message(), words) != NULL;
}

static size_t destructor_calls;
static void count_call(void *value) { destructor_calls += value != NULL; }

typedef struct {
    unsigned char *memory;
    size_t size;
} block;

static void fill(block *it, size_t tag) {
    CHECK(it->memory);
    memset(it->memory, (int)(tag % 251), it->size);
}

static void verify(const block *it, size_t size, size_t tag) {
    CHECK(it->memory || size == 0);
    for (size_t at = 0; it->memory && at < size; at += 1 + size / 50) CHECK(it->memory[at] == tag % 251);
}

static void a_pool_frees_by_address_and_clears_everything(const spawnpool_config *config) {
    enum { COUNT = 5000 };
    static block blocks[COUNT];
    const size_t classes[] = {8, 24, 64, 200, 4096};
    spawnpool_pool *pool = spawnpool_pool_new(classes, 5, config);
    for (int round = 0; round < 3; round++) {
        size_t live = 0;
        memset(blocks, 0, sizeof blocks);
        for (int step = 0; step < 40000; step++) {
            const size_t tag = below(step % 20000 < 15000 ? COUNT : 100), align = (size_t)1 << below(8);
            block *it = &blocks[tag];
            if (it->memory) {
                verify(it, it->size, tag);
                spawnpool_pool_free(pool, it->memory);
                it->memory = NULL;
                live--;
            } else {
                it->size = below((size_t)2 << below(13));
                it->memory = spawnpool_pool_alloc_aligned(pool, it->size, align);
                fill(it, tag);
                CHECK((uintptr_t)it->memory % align == 0);
                live++;
            }
            if (step % 5000 == 0) spawnpool_pool_trim(pool);
        }
        destructor_calls = 0;
        spawnpool_pool_clear(pool, count_call);
        const spawnpool_stats stats = spawnpool_pool_stats(pool);
        CHECK(destructor_calls == live && stats.allocs == stats.frees && stats.live_bytes == 0);
    }
    spawnpool_pool_trim(pool);
    CHECK(spawnpool_pool_stats(pool).reserved_bytes == 0);
    spawnpool_pool_destroy(pool);
}

static void a_fixed_pool_fills_up_and_stays_in_its_buffer(void) {
    static uint64_t buffer[30];
    const spawnpool_config config = {.buffer = buffer, .buffer_size = sizeof buffer};
    spawnpool_pool *pool = spawnpool_pool_fixed(24, 10, &config);
    for (size_t at = 0; at < 10; at++) CHECK(spawnpool_pool_alloc(pool, 24) == &buffer[3 * at]);
    CHECK(!spawnpool_pool_alloc(pool, 24) && failed_with(SPAWNPOOL_FULL, "10 chunks of 24 B"));
    CHECK(!spawnpool_pool_alloc(pool, 25) && failed_with(SPAWNPOOL_DOES_NOT_FIT, "25 B"));
    spawnpool_class_stats classes[2];
    CHECK(spawnpool_pool_class_stats(pool, classes, 2) == 1 && classes[0].live == 10);
    spawnpool_pool_free(pool, NULL);
    spawnpool_pool_destroy(pool);
}

static void a_limit_refuses_and_destroying_releases(void) {
    spawnpool_budget *ai = spawnpool_budget_new("ai", NULL), *actor = spawnpool_budget_new("actor", ai);
    const spawnpool_config config = {.budget = actor, .name = "tasks"};
    spawnpool_pool *pool = spawnpool_pool_new(NULL, 0, &config);
    spawnpool_arena *arena = spawnpool_arena_new(&config);
    spawnpool_budget_set_limit(ai, 8192);
    spawnpool_charge *texture = spawnpool_charge_new(actor, 1000);
    CHECK(spawnpool_pool_alloc(pool, 2000) && spawnpool_arena_alloc(arena, 100) && spawnpool_budget_limit(ai) == 8192);
    while (spawnpool_pool_alloc(pool, 64)) continue;
    CHECK(failed_with(SPAWNPOOL_OVER_BUDGET, "\"ai\"") && !spawnpool_arena_alloc(arena, 1000));
    CHECK(spawnpool_pool_reserve(pool, 8, 0, 100) == SPAWNPOOL_OVER_BUDGET && !spawnpool_charge_new(ai, 100));

    char table[2000], start[8];
    CHECK(spawnpool_report(table, sizeof table) == strlen(table) && strstr(table, "tasks [pool]"));
    CHECK(spawnpool_report(start, sizeof start) == spawnpool_report(NULL, 0) && !strcmp(start, "owner  "));
    spawnpool_budget_destroy(actor);
    spawnpool_pool_destroy(pool);
    spawnpool_arena_destroy(arena);
    spawnpool_charge_destroy(texture);
    const spawnpool_stats stats = spawnpool_budget_stats(ai);
    CHECK(stats.reserved_bytes == 0 && stats.allocs == stats.frees && stats.refused == 4);
    spawnpool_budget_destroy(ai);
}

static void nonsense_is_an_error(void) {
    const size_t descending[] = {16, 8};
    const spawnpool_config unknown = {.flags = 1 << 20}, shared = {.flags = SPAWNPOOL_THREAD_SAFE};
    spawnpool_pool *pool = spawnpool_pool_new(NULL, 0, NULL);
    CHECK(!spawnpool_pool_new(descending, 2, NULL) && failed_with(SPAWNPOOL_BAD_CONFIG, "larger"));
    CHECK(!spawnpool_pool_fixed(64, SIZE_MAX / 8, NULL) && !spawnpool_pool_fixed(0, 1, NULL));
    CHECK(!spawnpool_pool_fixed(8, 1, &unknown) && !spawnpool_ring_new(0, &shared) && !spawnpool_budget_new(NULL, NULL));
    CHECK(!spawnpool_pool_alloc_aligned(pool, 8, 3) && failed_with(SPAWNPOOL_BAD_CONFIG, "power of two"));
    for (size_t size = SIZE_MAX; size > SIZE_MAX / 8; size /= 2) {
        CHECK(!spawnpool_pool_alloc(pool, size) && !spawnpool_malloc(size) && !spawnpool_calloc(size, 4));
        CHECK(!spawnpool_malloc_aligned(size, 4096) && spawnpool_last_status() == SPAWNPOOL_OUT_OF_MEMORY);
    }
    CHECK(!spawnpool_plan_parse("\nx =", 4) && failed_with(SPAWNPOOL_BAD_CONFIG, "line 2"));
    CHECK(spawnpool_record("/no/such/folder") == SPAWNPOOL_IO);
    spawnpool_pool_destroy(pool);
}

static void a_plan_sizes_a_pool(void) {
    const char text[] = "format = 'spawnpool-plan'\nversion = 1\npool.a = {classes = [40], capacities = [2]}";
    spawnpool_plan *plan = spawnpool_plan_parse(text, sizeof text - 1);
    const spawnpool_config config = {.name = "a", .plan = plan, .flags = SPAWNPOOL_NO_GROWTH};
    spawnpool_pool *pool = spawnpool_pool_new(NULL, 0, &config);
    CHECK(spawnpool_plan_contains(plan, "a") && !spawnpool_plan_contains(plan, "b"));
    spawnpool_plan_destroy(plan);
    for (int count = 0; count < 3; count++) CHECK(spawnpool_pool_alloc(pool, 40));
    CHECK(spawnpool_pool_stats(pool).overflows == 1 && spawnpool_pool_stats(pool).reserved_bytes == 120);
    spawnpool_pool_destroy(pool);
}

static void note_change(const spawnpool_change *change, void *allocs) {
    if (!strcmp(change->path, "heap")) *(uint64_t *)allocs = change->allocs;
}

static void note_overrun(const spawnpool_overrun *overrun, void *user) {
    spawnpool_budget **watched = (spawnpool_budget **)user;
    if (*watched && overrun->budget && spawnpool_budget_equal(overrun->budget, *watched)) {
        CHECK(overrun->limit == 100 && overrun->peak_bytes == 112);
        *watched = NULL;
    }
}

static void note_entry(const spawnpool_report_entry *entry, void *live) {
    if (entry->kind == SPAWNPOOL_KIND_BUDGET && !strcmp(entry->name, "heap")) *(size_t *)live = entry->stats.live_bytes;
}

static void the_heap_finds_each_blocks_size_and_owner(void) {
    enum { COUNT = 300 };
    static block blocks[COUNT];
    spawnpool_budget *budget = spawnpool_budget_new("heap", NULL);
    const spawnpool_scope scope = spawnpool_scope_enter(budget);
    for (int step = 0; step < 30000; step++) {
        const size_t tag = below(COUNT), size = below((size_t)2 << below(step % 200 ? 16 : 23));
        const size_t align = (size_t)1 << below(step % 3 ? 5 : 19);
        block *it = &blocks[tag];
        if (it->memory && step % 2) {
            it->memory = spawnpool_realloc(it->memory, size);
            verify(it, size < it->size ? size : it->size, tag);
        } else {
            verify(it, it->size, tag);
            spawnpool_free(it->memory);
            it->memory = spawnpool_malloc_aligned(size, align);
            CHECK((uintptr_t)it->memory % align == 0);
        }
        it->size = size;
        fill(it, tag);
    }
    spawnpool_mark_frame(NULL, NULL);
    unsigned char *zeroed = spawnpool_calloc(10, 10);
    spawnpool_scope_leave(scope);
    for (size_t at = 0; at < COUNT; at++) spawnpool_free(blocks[at].memory);

    uint64_t allocs = 0;
    size_t live = 0;
    spawnpool_mark_frame(note_change, &allocs);
    spawnpool_report_visit(note_entry, &live);
    CHECK(allocs == 1 && live == 112 && spawnpool_heap_stats().live_bytes == 112 && zeroed[99] == 0);
    spawnpool_budget_reset_peak(budget);
    spawnpool_budget_set_limit(budget, 100);
    spawnpool_budget *watched = budget;
    spawnpool_mark_frame_active(NULL, note_overrun, (void *)&watched);
    CHECK(watched == NULL);
    spawnpool_free(zeroed);
    spawnpool_mark_frame_active(note_change, NULL, &allocs);
    CHECK(allocs == 0);
    spawnpool_heap_set_huge_pages(0);
    spawnpool_heap_trim();
    CHECK(spawnpool_heap_stats().reserved_bytes < 65536 && spawnpool_heap_reserve(1 << 20) == SPAWNPOOL_OK);
    spawnpool_budget_destroy(budget);
}

int main(void) {
    const spawnpool_config plain = {0}, shared = {.flags = SPAWNPOOL_THREAD_SAFE}, named = {.name = "recorded"};
    a_pool_frees_by_address_and_clears_everything(&plain);
    a_pool_frees_by_address_and_clears_everything(&shared);
    a_fixed_pool_fills_up_and_stays_in_its_buffer();
    a_limit_refuses_and_destroying_releases();
    nonsense_is_an_error();
    a_plan_sizes_a_pool();
    the_heap_finds_each_blocks_size_and_owner();

    spawnpool_sample_sites(1 << 20);
    CHECK(spawnpool_record("c_api.jsonl") == SPAWNPOOL_OK);
    a_pool_frees_by_address_and_clears_everything(&named);
    spawnpool_mark("level one");
    spawnpool_stop_recording();
    static char profile[8 << 20];
    FILE *file = fopen("c_api.jsonl", "r");
    CHECK(file && fread(profile, 1, sizeof profile - 1, file) > 0 && fclose(file) == 0);
    CHECK(strstr(profile, "\"recorded\",\"classes\":[8,24,64,200,4096]") && strstr(profile, "\"stacks\""));
    CHECK(strstr(profile, "\"level one\""));

    const spawnpool_resident_parts it = spawnpool_resident();
    CHECK(it.bytes == it.heap_live + it.heap_free + it.pools_live + it.pools_spare + it.stacks + it.code_and_files +
                          it.other_mappings + it.recorder);
#if defined(__linux__) || defined(_WIN32)
    CHECK(it.bytes > 0);
#endif
    return remove("c_api.jsonl");
}

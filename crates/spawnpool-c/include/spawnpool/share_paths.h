/* The fast paths of a share, for the compiler to inline into C and C++. None of this is for the game to use.
 *
 * They work on words inside the library, which has a slow path for all else. The function that finishes a free has
 * the number of that layout in its name, so this header does not link with a library that lacks the layout. */
#ifndef SPAWNPOOL_SHARE_PATHS_H
#define SPAWNPOOL_SHARE_PATHS_H

#include "../spawnpool.h"

/* A share's handle points to its words, with 1 in the low bits, or 3 if it is thread-safe. */
#define SPAWNPOOL_DETAIL_SHARE_TAGS(pool) ((uintptr_t)(pool) & 3U)

#if defined(__GNUC__) && UINTPTR_MAX == UINT64_MAX

#ifdef __cplusplus
extern "C" {
#endif
void spawnpool_layout_2_finish_free(spawnpool_pool *share) SPAWNPOOL_NOEXCEPT;
#ifdef __cplusplus
}
#endif

/* A bit for each granule of 8 B that follows: whether it is free, and whether a value ends there. */
typedef struct spawnpool_detail_run {
    uint64_t free, ends;
} spawnpool_detail_run;

/* The granules of one class. */
typedef struct spawnpool_detail_fit {
    uint64_t mask;
    uint16_t bytes;
    uint8_t steps[6];
} spawnpool_detail_fit;

typedef struct spawnpool_detail_share {
    size_t live, floor, ceiling, high, allocs, frees;
    spawnpool_detail_run *current;
    const spawnpool_detail_fit *fits; /* for the alignments 8 and 16, and each 8 B of size up to 256 */
    void *record;
    uint16_t cell_bytes;
    uint8_t is_mixed, lock;
    uint32_t handles;
    spawnpool_detail_run first_run;
} spawnpool_detail_share;

/* Other threads read the counts, and close the window between the floor and the ceiling. */
#define SPAWNPOOL_DETAIL_GET(word) __atomic_load_n(&(word), __ATOMIC_RELAXED)
#define SPAWNPOOL_DETAIL_SET(word, value) __atomic_store_n(&(word), value, __ATOMIC_RELAXED)
#define SPAWNPOOL_DETAIL_COUNT(word) __atomic_store_n(&(word), (word) + 1, __ATOMIC_RELEASE)
/* Where one thread can impose a fence on all others, the thread that closes a window does that. */
#if (defined(__linux__) && !defined(__ANDROID__)) || defined(_WIN32)
#define SPAWNPOOL_DETAIL_FENCE() __atomic_signal_fence(__ATOMIC_SEQ_CST)
#else
#define SPAWNPOOL_DETAIL_FENCE() __atomic_thread_fence(__ATOMIC_SEQ_CST)
#endif

SPAWNPOOL_DETAIL_INLINE spawnpool_detail_share *spawnpool_inline_words_of(spawnpool_pool *share) {
    return (spawnpool_detail_share *)((uintptr_t)share - 1); /* NOLINT(performance-no-int-to-ptr) */
}

/* Gives 0, having done nothing, if the slow path is needed. */
SPAWNPOOL_DETAIL_INLINE int spawnpool_inline_share_alloc(spawnpool_pool *pool, size_t size, size_t align, void **memory) {
    if (SPAWNPOOL_DETAIL_SHARE_TAGS(pool) != 1 || size - 1 >= 256 || align - 1 >= 16 || (align & (align - 1)) != 0) return 0;
    spawnpool_detail_share *const share = spawnpool_inline_words_of(pool);
    const spawnpool_detail_fit fit = share->fits[align / 16 * 32 + (size - 1) / 8];
    spawnpool_detail_run *const run = share->current;
    const uint64_t free_bits = run->free, starts = align > 8 ? UINT64_C(0x5555555555555555) : UINT64_MAX;
    if (__builtin_expect((free_bits & starts) == 0, 0)) return 0;
    const unsigned position = (unsigned)__builtin_ctzll(free_bits & starts);
    if (__builtin_expect((~(free_bits >> position) & fit.mask) != 0, 0)) return 0;
    const size_t live = share->live + fit.bytes;
    SPAWNPOOL_DETAIL_SET(share->live, live);
    SPAWNPOOL_DETAIL_FENCE();
    if (__builtin_expect(live > SPAWNPOOL_DETAIL_GET(share->ceiling), 0)) {
        SPAWNPOOL_DETAIL_SET(share->live, live - fit.bytes);
        return 0;
    }
    if (live > SPAWNPOOL_DETAIL_GET(share->high)) SPAWNPOOL_DETAIL_SET(share->high, live);
    SPAWNPOOL_DETAIL_COUNT(share->allocs);
    const uint64_t mask = fit.mask << position;
    run->free = free_bits ^ mask;
    run->ends = (run->ends | mask) ^ (mask & mask >> 1);
    *memory = (char *)(run + 1) + (size_t)position * 8;
    if (!*memory) __builtin_unreachable();
    return 1;
}

/* The same. `memory` is not NULL. */
SPAWNPOOL_DETAIL_INLINE int spawnpool_inline_share_free(spawnpool_pool *pool, void *memory) {
    if (SPAWNPOOL_DETAIL_SHARE_TAGS(pool) != 1) return 0;
    spawnpool_detail_share *const share = spawnpool_inline_words_of(pool);
    if (__builtin_expect(share->is_mixed, 0)) return 0;
    /* Any run but the first has 512 B and is aligned so, and its bits follow two links. */
    const uintptr_t address = (uintptr_t)memory;
    const uintptr_t header = address - (uintptr_t)share < share->cell_bytes ? (uintptr_t)&share->first_run : address / 512 * 512 + 16;
    spawnpool_detail_run *const run = (spawnpool_detail_run *)header; /* NOLINT(performance-no-int-to-ptr) */
    const unsigned position = (unsigned)((address - header - sizeof *run) / 8);
    const uint64_t later_ends = run->ends >> position, mask = (later_ends ^ (later_ends - 1)) << position;
    const uint64_t free_bits = run->free | mask;
    const size_t live = share->live - ((size_t)__builtin_ctzll(later_ends) + 1) * 8;
    run->free = free_bits;
    share->current = run;
    SPAWNPOOL_DETAIL_COUNT(share->frees);
    SPAWNPOOL_DETAIL_SET(share->live, live);
    SPAWNPOOL_DETAIL_FENCE();
    /* From 60 free granules up, the run is empty or had been passed over. */
    if (__builtin_expect(live < SPAWNPOOL_DETAIL_GET(share->floor) || free_bits >= (UINT64_C(1) << 60) - 1, 0)) {
        spawnpool_layout_2_finish_free(pool);
    }
    return 1;
}

SPAWNPOOL_DETAIL_INLINE void *spawnpool_inline_alloc_aligned(spawnpool_pool *pool, size_t size, size_t align) {
    void *memory;
    return spawnpool_inline_share_alloc(pool, size, align, &memory) ? memory : spawnpool_pool_alloc_aligned(pool, size, align);
}

SPAWNPOOL_DETAIL_INLINE void *spawnpool_inline_alloc(spawnpool_pool *pool, size_t size) {
    void *memory;
    return spawnpool_inline_share_alloc(pool, size, size % 16 == 0 ? 16 : 8, &memory) ? memory : spawnpool_pool_alloc(pool, size);
}

SPAWNPOOL_DETAIL_INLINE void spawnpool_inline_free(spawnpool_pool *pool, void *memory) {
    if (!memory || !spawnpool_inline_share_free(pool, memory)) spawnpool_pool_free(pool, memory);
}

SPAWNPOOL_DETAIL_INLINE void spawnpool_inline_free_sized(spawnpool_pool *pool, void *memory, size_t size) {
    if (!memory || !spawnpool_inline_share_free(pool, memory)) spawnpool_pool_free_sized(pool, memory, size);
}

SPAWNPOOL_DETAIL_INLINE void spawnpool_inline_prefetch(const spawnpool_pool *pool) {
    if (SPAWNPOOL_DETAIL_SHARE_TAGS(pool) == 0) return;
    const char *const cell = (const char *)pool;
    __builtin_prefetch(cell), __builtin_prefetch(cell + 64), __builtin_prefetch(cell + 128), __builtin_prefetch(cell + 192);
    __builtin_prefetch(cell + 256), __builtin_prefetch(cell + 320), __builtin_prefetch(cell + 384), __builtin_prefetch(cell + 448);
}

/* As with the C library's own macros, the name alone or in parentheses is still the function. */
#define spawnpool_pool_alloc(...) spawnpool_inline_alloc(__VA_ARGS__)
#define spawnpool_pool_alloc_aligned(...) spawnpool_inline_alloc_aligned(__VA_ARGS__)
#define spawnpool_pool_free(...) spawnpool_inline_free(__VA_ARGS__)
#define spawnpool_pool_free_sized(...) spawnpool_inline_free_sized(__VA_ARGS__)
#define spawnpool_pool_prefetch(...) spawnpool_inline_prefetch(__VA_ARGS__)

#endif
#endif

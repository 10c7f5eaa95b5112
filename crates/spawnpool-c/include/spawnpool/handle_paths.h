/* Lookups and walks in a table of handles, for the compiler to inline into C and C++. spawnpool.h says how to use them.
 *
 * They read words inside the library. The functions for all else have the number of that layout in their names, so
 * this header does not link with a library that lacks the layout. */
#ifndef SPAWNPOOL_HANDLE_PATHS_H
#define SPAWNPOOL_HANDLE_PATHS_H

#include "../spawnpool.h"

#if !defined(__GNUC__)
#include <intrin.h>
#endif

/* A count. As a type of its own, it lets the compiler see that writing to an object does not change it. */
typedef struct spawnpool_detail_change *spawnpool_detail_changes;

typedef struct spawnpool_detail_handles {
    spawnpool_detail_changes changes;
    size_t slot_size;
    size_t direct_slots; /* those that the next two cover */
    const uint32_t *generations;
    const uintptr_t *origins; /* for each 8 slots, where slot 0 would be; 0 if they are in several blocks */
} spawnpool_detail_handles;

/* The live ones among 64 slots that are in one block. The rest describes the first of the 64. */
typedef struct spawnpool_detail_stretch {
    uint64_t live;
    uintptr_t memory;
    const uint32_t *generations;
    size_t first;
    size_t end; /* where the next stretch may start */
} spawnpool_detail_stretch;

struct spawnpool_handles_walk {
    spawnpool_handle handle; /* that of the object which the last step gave; the rest is not for the game */
    const spawnpool_handles *handles;
    spawnpool_detail_changes changes;
    size_t slot; /* that object's, within its stretch */
    spawnpool_detail_stretch stretch;
};

#ifdef __cplusplus
extern "C" {
#endif
void *spawnpool_layout_2_get(const spawnpool_handles *handles, spawnpool_handle handle) SPAWNPOOL_NOEXCEPT;
spawnpool_detail_stretch spawnpool_layout_2_stretch(const spawnpool_handles *handles, size_t from) SPAWNPOOL_NOEXCEPT;
#ifdef __cplusplus
}
#endif

SPAWNPOOL_DETAIL_INLINE const spawnpool_detail_handles *spawnpool_inline_handle_words(const spawnpool_handles *handles) {
    return (const spawnpool_detail_handles *)handles;
}

SPAWNPOOL_DETAIL_INLINE size_t spawnpool_inline_lowest_bit(uint64_t bits) {
#if defined(__GNUC__)
    return (unsigned)__builtin_ctzll(bits);
#else
    unsigned long bit;
    return _BitScanForward(&bit, (unsigned long)bits) ? bit : (_BitScanForward(&bit, (unsigned long)(bits >> 32)), bit + 32);
#endif
}

SPAWNPOOL_DETAIL_INLINE void *spawnpool_inline_object_at(uintptr_t address) {
#if defined(__GNUC__)
    if (address == 0) __builtin_unreachable();
#endif
    return (void *)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* C++ has the size of a slot as a constant, here and below. */
SPAWNPOOL_DETAIL_INLINE void *spawnpool_inline_get_sized(const spawnpool_handles *handles, spawnpool_handle handle, size_t size) {
    const spawnpool_detail_handles *const words = spawnpool_inline_handle_words(handles);
    const size_t slot = (uint32_t)handle;
    if (SPAWNPOOL_DETAIL_LIKELY(slot < words->direct_slots)) {
        /* A slot's generation is odd while it holds an object. */
        if (words->generations[slot] != handle >> 32 || (handle >> 32) % 2 == 0) return NULL;
        const uintptr_t origin = words->origins[slot / 8];
        if (SPAWNPOOL_DETAIL_LIKELY(origin != 0)) return spawnpool_inline_object_at(origin + slot * size);
    }
    return spawnpool_layout_2_get(handles, handle);
}

SPAWNPOOL_DETAIL_INLINE void *spawnpool_inline_step_sized(spawnpool_handles_walk *walk, size_t size) {
    const int is_changed = walk->changes != spawnpool_inline_handle_words(walk->handles)->changes;
    if (!SPAWNPOOL_DETAIL_LIKELY(!is_changed && walk->stretch.live != 0)) {
        const size_t from = is_changed ? walk->stretch.first + walk->slot + 1 : walk->stretch.end;
        const spawnpool_detail_stretch next = spawnpool_layout_2_stretch(walk->handles, from);
        walk->stretch = next;
        walk->changes = spawnpool_inline_handle_words(walk->handles)->changes;
        if (next.live == 0) {
            walk->handle = 0;
            walk->slot = 0;
            return NULL;
        }
    }
    const size_t slot = spawnpool_inline_lowest_bit(walk->stretch.live);
    walk->stretch.live &= walk->stretch.live - 1;
    walk->slot = slot;
    walk->handle = (uint64_t)walk->stretch.generations[slot] << 32 | (walk->stretch.first + slot);
    return spawnpool_inline_object_at(walk->stretch.memory + slot * size);
}

SPAWNPOOL_DETAIL_INLINE void *spawnpool_inline_get(const spawnpool_handles *handles, spawnpool_handle handle) {
    return spawnpool_inline_get_sized(handles, handle, spawnpool_inline_handle_words(handles)->slot_size);
}

SPAWNPOOL_DETAIL_INLINE spawnpool_handles_walk spawnpool_handles_begin(const spawnpool_handles *handles) {
    /* Whether or not the first step sees a change, it starts at slot 0. */
    const spawnpool_handles_walk walk = {0, handles, NULL, 0, {0, 0, NULL, SIZE_MAX, 0}};
    return walk;
}

SPAWNPOOL_DETAIL_INLINE void *spawnpool_handles_step(spawnpool_handles_walk *walk) {
    return spawnpool_inline_step_sized(walk, spawnpool_inline_handle_words(walk->handles)->slot_size);
}

/* As with the C library's own macros, the name alone or in parentheses is still the function. */
#define spawnpool_handles_get(...) spawnpool_inline_get(__VA_ARGS__)

#endif

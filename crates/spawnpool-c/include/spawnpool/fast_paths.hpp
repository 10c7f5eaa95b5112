// The library's fast paths, for the compiler to inline. None of this is for the game to use.
//
// They work on words inside the library, which has a slow path for all else. It disables a path to learn of the next
// call, from any thread, so those words are atomic. The functions that find them have the number of their layout
// in their names, so this header does not link with a library that lacks that layout.
#ifndef SPAWNPOOL_FAST_PATHS_HPP
#define SPAWNPOOL_FAST_PATHS_HPP

#include <atomic>
#include <cstdint>

#include "base.hpp"

#if defined(__GNUC__)
#define SPAWNPOOL_DETAIL_COLD __attribute__((cold, noinline))
#else
#define SPAWNPOOL_DETAIL_COLD __declspec(noinline)
#endif

namespace SPAWNPOOL_DETAIL_OWN_COPY spawnpool {
namespace detail {

constexpr bool has_fast_paths = sizeof(void *) == 8;
constexpr std::memory_order relaxed = std::memory_order_relaxed;

// A stack of free chunks, whose top follows from the counts.
struct bin {
    std::atomic<std::size_t> allocs, frees;
    std::atomic<std::ptrdiff_t> ceiling, floor;
    std::uintptr_t origin;

    bool pop(void *&chunk) noexcept {
        const std::size_t count = allocs.load(relaxed), live = count - frees.load(relaxed);
        if (!SPAWNPOOL_DETAIL_LIKELY(has_fast_paths && static_cast<std::ptrdiff_t>(live) < ceiling.load(relaxed))) return false;
        chunk = *slot(live);
        allocs.store(count + 1, relaxed);
#if defined(__GNUC__)
        if (!chunk) __builtin_unreachable();
#endif
        return true;
    }

    bool push(void *chunk) noexcept {
        const std::size_t count = frees.load(relaxed), live = allocs.load(relaxed) - count;
        if (!SPAWNPOOL_DETAIL_LIKELY(has_fast_paths && static_cast<std::ptrdiff_t>(live) > floor.load(relaxed))) return false;
        *slot(live - 1) = chunk;
        frees.store(count + 1, relaxed);
        return true;
    }

    void **slot(std::size_t at) const noexcept {
        return reinterpret_cast<void **>(origin + at * sizeof(void *)); // NOLINT(performance-no-int-to-ptr)
    }
};
static_assert(sizeof(bin) == 5 * sizeof(void *));

// It has no chunk and no space.
inline bin disabled_bin{};

// For one size and alignment. That for frees is disabled if such a value might be in the fallback.
struct bins {
    bin *for_allocs = &disabled_bin;
    bin *for_frees = &disabled_bin;
};

// The same for the alignments 8 and 16, and each 8 B of size. The first word of a pool that is no share points to it.
struct bin_table {
    static constexpr std::size_t largest = 512;
    bin *for_allocs[2][largest / 8];
    bin *for_frees[2][largest / 8];

    static const bin_table &of(const spawnpool_pool *pool) noexcept { return **reinterpret_cast<const bin_table *const *>(pool); }
    static bool has(const spawnpool_pool *pool, std::size_t size, std::size_t align) noexcept {
        return SPAWNPOOL_DETAIL_SHARE_TAGS(pool) == 0 && size - 1 < largest && align - 1 < 16 && (align & (align - 1)) == 0;
    }
};

// The first word of an arena or a scratch points to one. That of a thread-safe arena never has space.
struct bump {
    std::uintptr_t origin;
    // A count of live values, above the offset of the next from the origin.
    std::atomic<std::uint64_t> position;
    // The offset stays below this.
    std::atomic<std::uint32_t> limit;
};

} // namespace detail
} // namespace spawnpool

extern "C" {
void spawnpool_layout_2_bins(spawnpool_pool *, std::size_t size, std::size_t align, spawnpool::detail::bins *) noexcept;
void spawnpool_layout_2_free(spawnpool_pool *, void *memory, std::size_t size, std::size_t align) noexcept;
void *spawnpool_layout_2_start_of(const spawnpool_pool *, const void *address) noexcept;
void spawnpool_layout_2_open_table(spawnpool_pool *) noexcept;
void *spawnpool_layout_2_arena_alloc(spawnpool_arena *, std::size_t size, std::size_t align) noexcept;
}

namespace SPAWNPOOL_DETAIL_OWN_COPY spawnpool {
namespace detail {

// A type's alignment divides its size.
constexpr std::size_t natural_align(std::size_t size) noexcept {
    const std::size_t bits = (size ? size : 1) | 16;
    return bits & (0 - bits);
}

// On a share, the C calls are inlined themselves.
inline void *pool_alloc(spawnpool_pool *pool, std::size_t size, std::size_t align) noexcept {
    void *chunk = nullptr;
    const bool is_popped = bin_table::has(pool, size, align) && bin_table::of(pool).for_allocs[align / 16][(size - 1) / 8]->pop(chunk);
    return is_popped ? chunk : spawnpool_pool_alloc_aligned(pool, size, align);
}

// It was allocated with this size and alignment.
inline void pool_free(spawnpool_pool *pool, void *memory, std::size_t size, std::size_t align) noexcept {
    if (!memory || SPAWNPOOL_DETAIL_SHARE_TAGS(pool) != 0) {
        spawnpool_pool_free_sized(pool, memory, size);
    } else if (!(bin_table::has(pool, size, align) && bin_table::of(pool).for_frees[align / 16][(size - 1) / 8]->push(memory))) {
        spawnpool_layout_2_free(pool, memory, size, align);
    }
}

class arena_path {
public:
    explicit arena_path(spawnpool_arena *arena) noexcept : arena_(arena), bump_(*reinterpret_cast<bump *const *>(arena)) {}

    void *alloc(std::size_t size, std::size_t align) const noexcept {
        constexpr std::size_t largest = 1U << 30;
        if (has_fast_paths && size - 1 < largest && align - 1 < 16 && (align & (align - 1)) == 0) {
            const std::uint64_t start = (bump_->position.load(relaxed) + (align - 1)) & ~std::uint64_t{align - 1};
            const std::uint64_t end = start + size + (std::uint64_t{1} << 32);
            if (SPAWNPOOL_DETAIL_LIKELY(static_cast<std::uint32_t>(end) < bump_->limit.load(relaxed))) {
                bump_->position.store(end, relaxed);
                return reinterpret_cast<void *>(bump_->origin + static_cast<std::uint32_t>(start)); // NOLINT(performance-no-int-to-ptr)
            }
        }
        return spawnpool_layout_2_arena_alloc(arena_, size, align);
    }
    spawnpool_arena *get() const noexcept { return arena_; }
    void forget() noexcept { arena_ = nullptr; }

private:
    spawnpool_arena *arena_;
    bump *bump_;
};

} // namespace detail
} // namespace spawnpool
#endif

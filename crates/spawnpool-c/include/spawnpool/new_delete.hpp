// Every form of `new` and `delete`, on the tracked heap. SPAWNPOOL_REPLACE_NEW_DELETE includes it.
#ifndef SPAWNPOOL_HAS_REPLACED_NEW_DELETE
#define SPAWNPOOL_HAS_REPLACED_NEW_DELETE

#include <atomic>
#include <cstddef>
#ifdef _WIN32
#include <malloc.h>
#endif

#include "base.hpp"

// On Windows, lets `free` and `delete` in every module take this heap's blocks. It fails if another copy of the
// library has done so.
extern "C" spawnpool_status spawnpool_detail_share_heap() noexcept;

namespace spawnpool::detail {

#ifdef _WIN32
// There these operators bind only this module, so blocks cross to and from the others' in both directions.
inline void share_heap() noexcept {
    static std::atomic<bool> is_shared{false};
    if (is_shared.load(std::memory_order_relaxed)) return;
    if (spawnpool_detail_share_heap() != SPAWNPOOL_OK) {
        std::fprintf(stderr, "spawnpool: %s\n", spawnpool_last_message());
        std::abort();
    }
    is_shared.store(true, std::memory_order_relaxed);
}
static const bool is_shared_at_start_up = (share_heap(), true);

inline bool free_if_foreign(void *memory) noexcept { return !spawnpool_heap_owns(memory) && (std::free(memory), true); }
inline bool free_if_foreign(void *memory, std::align_val_t) noexcept { return !spawnpool_heap_owns(memory) && (_aligned_free(memory), true); }
#else
inline void share_heap() noexcept {}
template <class... Form> bool free_if_foreign(void *, Form...) noexcept { return false; }
#endif

template <class... Form> void release(void *memory, Form... form) noexcept {
    if (!free_if_foreign(memory, form...)) spawnpool_free(memory);
}

template <class... Form> void release_sized(void *memory, std::size_t size, Form... form) noexcept {
    if (!free_if_foreign(memory, form...)) spawnpool_free_sized(memory, size);
}

inline void *try_new(std::size_t size, std::align_val_t align) {
    share_heap();
    for (;;) {
        if (void *memory = spawnpool_malloc_aligned(size, static_cast<std::size_t>(align))) return memory;
        const std::new_handler make_space = std::get_new_handler();
        if (!make_space) return nullptr;
        make_space();
    }
}

inline void *try_new(std::size_t size) {
    share_heap();
    void *memory = spawnpool_malloc(size);
    return memory ? memory : try_new(size, std::align_val_t{alignof(std::max_align_t)});
}

template <class... Args> void *new_or_null(Args... args) noexcept {
#if defined(__cpp_exceptions) || defined(_CPPUNWIND)
    try {
        return try_new(args...);
    } catch (...) { // The handler has given up.
        return nullptr;
    }
#else
    return try_new(args...);
#endif
}

} // namespace spawnpool::detail

// Every form, since a sanitizer has its own of each, and those do not lead to the plain ones.
void *operator new(std::size_t size) { return spawnpool::detail::checked(spawnpool::detail::try_new(size)); }
void *operator new(std::size_t size, std::align_val_t align) { return spawnpool::detail::checked(spawnpool::detail::try_new(size, align)); }
void *operator new(std::size_t size, const std::nothrow_t &) noexcept { return spawnpool::detail::new_or_null(size); }
void *operator new(std::size_t size, std::align_val_t align, const std::nothrow_t &) noexcept { return spawnpool::detail::new_or_null(size, align); }
void *operator new[](std::size_t size) { return spawnpool::detail::checked(spawnpool::detail::try_new(size)); }
void *operator new[](std::size_t size, std::align_val_t align) { return spawnpool::detail::checked(spawnpool::detail::try_new(size, align)); }
void *operator new[](std::size_t size, const std::nothrow_t &) noexcept { return spawnpool::detail::new_or_null(size); }
void *operator new[](std::size_t size, std::align_val_t align, const std::nothrow_t &) noexcept { return spawnpool::detail::new_or_null(size, align); }
void operator delete(void *memory) noexcept { spawnpool::detail::release(memory); }
void operator delete(void *memory, std::align_val_t align) noexcept { spawnpool::detail::release(memory, align); }
void operator delete(void *memory, const std::nothrow_t &) noexcept { spawnpool::detail::release(memory); }
void operator delete(void *memory, std::align_val_t align, const std::nothrow_t &) noexcept { spawnpool::detail::release(memory, align); }
void operator delete(void *memory, std::size_t size) noexcept { spawnpool::detail::release_sized(memory, size); }
void operator delete(void *memory, std::size_t size, std::align_val_t align) noexcept { spawnpool::detail::release_sized(memory, size, align); }
void operator delete[](void *memory) noexcept { spawnpool::detail::release(memory); }
void operator delete[](void *memory, std::align_val_t align) noexcept { spawnpool::detail::release(memory, align); }
void operator delete[](void *memory, const std::nothrow_t &) noexcept { spawnpool::detail::release(memory); }
void operator delete[](void *memory, std::align_val_t align, const std::nothrow_t &) noexcept { spawnpool::detail::release(memory, align); }
void operator delete[](void *memory, std::size_t size) noexcept { spawnpool::detail::release_sized(memory, size); }
void operator delete[](void *memory, std::size_t size, std::align_val_t align) noexcept { spawnpool::detail::release_sized(memory, size, align); }
#endif

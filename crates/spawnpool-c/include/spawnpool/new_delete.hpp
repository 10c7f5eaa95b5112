// Every form of `new` and `delete`, on the tracked heap. SPAWNPOOL_REPLACE_NEW_DELETE includes it.
#ifndef SPAWNPOOL_HAS_REPLACED_NEW_DELETE
#define SPAWNPOOL_HAS_REPLACED_NEW_DELETE

// A sanitizer must see each block, so there its own operators stay.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_HWADDRESS__) || defined(__SANITIZE_THREAD__)
#define SPAWNPOOL_DETAIL_IS_SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(hwaddress_sanitizer) || __has_feature(thread_sanitizer) || \
    __has_feature(memory_sanitizer) || __has_feature(leak_sanitizer)
#define SPAWNPOOL_DETAIL_IS_SANITIZED
#endif
#endif

#ifndef SPAWNPOOL_DETAIL_IS_SANITIZED
#include <atomic>
#include <cstddef>
#ifdef _WIN32
#include <malloc.h>
#endif

#include "base.hpp"

extern "C" {
// Lets `free` in every module take this heap's blocks. On Windows it fails if another copy of the library has done so.
spawnpool_status spawnpool_detail_share_heap() noexcept;
int spawnpool_detail_has_sanitizer() noexcept;
// Gives a block that is not this heap's to `free_foreign`. `size` is SIZE_MAX if it is not known.
void spawnpool_detail_delete(void *memory, std::size_t size, void (*free_foreign)(void *)) noexcept;
}

// Unnamed, since each module that includes this may have its own copy of the library.
namespace spawnpool::detail {
namespace {

enum class heap_in_use : unsigned char { undecided, ours, sanitizers };
std::atomic<heap_in_use> heap_of_new{heap_in_use::undecided};

heap_in_use choose_heap() noexcept {
    heap_in_use chosen = heap_of_new.load(std::memory_order_relaxed);
    if (chosen != heap_in_use::undecided) return chosen;
    chosen = spawnpool_detail_has_sanitizer() ? heap_in_use::sanitizers : heap_in_use::ours;
    if (chosen == heap_in_use::ours && spawnpool_detail_share_heap() != SPAWNPOOL_OK) {
        std::fprintf(stderr, "spawnpool: %s\n", spawnpool_last_message());
        std::abort();
    }
    heap_of_new.store(chosen, std::memory_order_relaxed);
    return chosen;
}

// The choice is made at start-up. It goes through the operator, so that none is made where another one hides ours.
const struct first_new {
    first_new() {
        void *volatile memory = ::operator new(1);
        ::operator delete(memory);
    }
} at_start_up;

#ifdef _WIN32
void *system_alloc(std::size_t, std::size_t) noexcept { return nullptr; } // Here only the macros tell of a sanitizer.
void system_free_aligned(void *memory) { _aligned_free(memory); }
#else
void *system_alloc(std::size_t size, std::size_t align) noexcept {
    void *memory = nullptr;
    return posix_memalign(&memory, align < sizeof memory ? sizeof memory : align, size) == 0 ? memory : nullptr;
}
void system_free_aligned(void *memory) { std::free(memory); }
#endif
void system_free(void *memory) { std::free(memory); }

void release(void *memory, std::size_t size = SIZE_MAX) noexcept { spawnpool_detail_delete(memory, size, system_free); }
void release_aligned(void *memory, std::size_t size = SIZE_MAX) noexcept { spawnpool_detail_delete(memory, size, system_free_aligned); }

void *try_new(std::size_t size, std::align_val_t alignment) {
    const auto align = static_cast<std::size_t>(alignment);
    for (const bool is_ours = choose_heap() == heap_in_use::ours;;) {
        if (void *memory = is_ours ? spawnpool_malloc_aligned(size, align) : system_alloc(size, align)) return memory;
        const std::new_handler make_space = std::get_new_handler();
        if (!make_space) return nullptr;
        make_space();
    }
}

inline void *try_new(std::size_t size) {
    void *memory = heap_of_new.load(std::memory_order_relaxed) == heap_in_use::ours ? spawnpool_malloc(size) : nullptr;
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

} // namespace
} // namespace spawnpool::detail

// valgrind replaces the operators by their names, so no call may be inlined or go to a clone.
#if defined(__clang__)
#define SPAWNPOOL_DETAIL_OPERATOR __attribute__((noinline))
#elif defined(__GNUC__)
#define SPAWNPOOL_DETAIL_OPERATOR __attribute__((noipa))
#else
#define SPAWNPOOL_DETAIL_OPERATOR
#endif

// Every form, since an allocator that is linked too may have its own of each, which do not lead to the plain ones.
SPAWNPOOL_DETAIL_OPERATOR void *operator new(std::size_t size) { return spawnpool::detail::checked(spawnpool::detail::try_new(size)); }
SPAWNPOOL_DETAIL_OPERATOR void *operator new(std::size_t size, std::align_val_t align) {
    return spawnpool::detail::checked(spawnpool::detail::try_new(size, align));
}
SPAWNPOOL_DETAIL_OPERATOR void *operator new(std::size_t size, const std::nothrow_t &) noexcept {
    return spawnpool::detail::new_or_null(size);
}
SPAWNPOOL_DETAIL_OPERATOR void *operator new(std::size_t size, std::align_val_t align, const std::nothrow_t &) noexcept {
    return spawnpool::detail::new_or_null(size, align);
}
SPAWNPOOL_DETAIL_OPERATOR void *operator new[](std::size_t size) { return spawnpool::detail::checked(spawnpool::detail::try_new(size)); }
SPAWNPOOL_DETAIL_OPERATOR void *operator new[](std::size_t size, std::align_val_t align) {
    return spawnpool::detail::checked(spawnpool::detail::try_new(size, align));
}
SPAWNPOOL_DETAIL_OPERATOR void *operator new[](std::size_t size, const std::nothrow_t &) noexcept {
    return spawnpool::detail::new_or_null(size);
}
SPAWNPOOL_DETAIL_OPERATOR void *operator new[](std::size_t size, std::align_val_t align, const std::nothrow_t &) noexcept {
    return spawnpool::detail::new_or_null(size, align);
}
SPAWNPOOL_DETAIL_OPERATOR void operator delete(void *memory) noexcept { spawnpool::detail::release(memory); }
SPAWNPOOL_DETAIL_OPERATOR void operator delete(void *memory, std::align_val_t) noexcept { spawnpool::detail::release_aligned(memory); }
SPAWNPOOL_DETAIL_OPERATOR void operator delete(void *memory, const std::nothrow_t &) noexcept { spawnpool::detail::release(memory); }
SPAWNPOOL_DETAIL_OPERATOR void operator delete(void *memory, std::align_val_t, const std::nothrow_t &) noexcept {
    spawnpool::detail::release_aligned(memory);
}
SPAWNPOOL_DETAIL_OPERATOR void operator delete(void *memory, std::size_t size) noexcept { spawnpool::detail::release(memory, size); }
SPAWNPOOL_DETAIL_OPERATOR void operator delete(void *memory, std::size_t size, std::align_val_t) noexcept {
    spawnpool::detail::release_aligned(memory, size);
}
SPAWNPOOL_DETAIL_OPERATOR void operator delete[](void *memory) noexcept { spawnpool::detail::release(memory); }
SPAWNPOOL_DETAIL_OPERATOR void operator delete[](void *memory, std::align_val_t) noexcept { spawnpool::detail::release_aligned(memory); }
SPAWNPOOL_DETAIL_OPERATOR void operator delete[](void *memory, const std::nothrow_t &) noexcept { spawnpool::detail::release(memory); }
SPAWNPOOL_DETAIL_OPERATOR void operator delete[](void *memory, std::align_val_t, const std::nothrow_t &) noexcept {
    spawnpool::detail::release_aligned(memory);
}
SPAWNPOOL_DETAIL_OPERATOR void operator delete[](void *memory, std::size_t size) noexcept { spawnpool::detail::release(memory, size); }
SPAWNPOOL_DETAIL_OPERATOR void operator delete[](void *memory, std::size_t size, std::align_val_t) noexcept {
    spawnpool::detail::release_aligned(memory, size);
}
#endif
#endif

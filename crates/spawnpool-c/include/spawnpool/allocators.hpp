// Standard containers in pools, arenas and budgets.
#ifndef SPAWNPOOL_ALLOCATORS_HPP
#define SPAWNPOOL_ALLOCATORS_HPP

// Apple's C++ library has the header for every target, but the code only from macOS 14 and iOS 17.
#if __has_include(<memory_resource>) && \
    !(defined(__ENVIRONMENT_MAC_OS_X_VERSION_MIN_REQUIRED__) && __ENVIRONMENT_MAC_OS_X_VERSION_MIN_REQUIRED__ < 140000) && \
    !(defined(__ENVIRONMENT_IPHONE_OS_VERSION_MIN_REQUIRED__) && __ENVIRONMENT_IPHONE_OS_VERSION_MIN_REQUIRED__ < 170000)
#define SPAWNPOOL_HAS_MEMORY_RESOURCE 1
#include <memory_resource>
#endif

#include "arena.hpp"
#include "pool.hpp"

namespace SPAWNPOOL_DETAIL_OWN_COPY spawnpool {

namespace detail {

inline void *budget_alloc(const spawnpool_budget *owner, std::size_t size, std::size_t align) noexcept {
    return align <= 16 ? spawnpool_malloc_in(owner, size) : spawnpool_malloc_aligned_in(owner, size, align);
}

} // namespace detail

// Puts a standard container in a pool, which must outlive it.
template <class T> class allocator {
public:
    using value_type = T;
    using propagate_on_container_move_assignment = std::true_type;
    using propagate_on_container_swap = std::true_type;

    allocator(pool &source) noexcept : pool_(source.get()) {}
    template <class U> allocator(const allocator<U> &other) noexcept : pool_(other.get()) {}

    [[nodiscard]] T *allocate(std::size_t count) {
        return static_cast<T *>(detail::checked(detail::pool_alloc(pool_, bytes_of(count), alignof(T))));
    }
    void deallocate(T *memory, std::size_t count) noexcept { detail::pool_free(pool_, memory, bytes_of(count), alignof(T)); }
    spawnpool_pool *get() const noexcept { return pool_; }

    template <class U> bool operator==(const allocator<U> &other) const noexcept { return pool_ == other.get(); }
    template <class U> bool operator!=(const allocator<U> &other) const noexcept { return pool_ != other.get(); }

private:
    // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer
    static std::size_t bytes_of(std::size_t count) noexcept { return detail::product(count, sizeof(T)); }

    spawnpool_pool *pool_;
};

// Puts a standard container in an arena or a scope. The container must go before that is reset or ends.
template <class T> class arena_allocator {
public:
    using value_type = T;
    using propagate_on_container_move_assignment = std::true_type;
    using propagate_on_container_swap = std::true_type;

    arena_allocator(basic_arena &source) noexcept : path_(source.path_) {}
    template <class U> arena_allocator(const arena_allocator<U> &other) noexcept : path_(other.path_) {}

    [[nodiscard]] T *allocate(std::size_t count) { return static_cast<T *>(detail::checked(path_.alloc(bytes_of(count), alignof(T)))); }
    void deallocate(T *, std::size_t) noexcept {}
    spawnpool_arena *get() const noexcept { return path_.get(); }

    template <class U> bool operator==(const arena_allocator<U> &other) const noexcept { return get() == other.get(); }
    template <class U> bool operator!=(const arena_allocator<U> &other) const noexcept { return get() != other.get(); }

private:
    template <class U> friend class arena_allocator;
    // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer
    static std::size_t bytes_of(std::size_t count) noexcept { return detail::product(count, sizeof(T)); }

    detail::arena_path path_;
};

// Puts a standard container on the tracked heap, under a budget's limit. That handle of the budget must outlive it.
template <class T> class budget_allocator {
public:
    using value_type = T;
    using propagate_on_container_move_assignment = std::true_type;
    using propagate_on_container_swap = std::true_type;

    budget_allocator(const budget &owner) noexcept : budget_(owner.get()) {}
    budget_allocator(const budget &&) = delete;
    template <class U> budget_allocator(const budget_allocator<U> &other) noexcept : budget_(other.get()) {}

    [[nodiscard]] T *allocate(std::size_t count) {
        // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer
        return static_cast<T *>(detail::checked(detail::budget_alloc(budget_, detail::product(count, sizeof(T)), alignof(T))));
    }
    void deallocate(T *memory, std::size_t) noexcept { spawnpool_free(memory); }
    const spawnpool_budget *get() const noexcept { return budget_; }

    template <class U> bool operator==(const budget_allocator<U> &other) const noexcept { return spawnpool_budget_equal(budget_, other.get()) != 0; }
    template <class U> bool operator!=(const budget_allocator<U> &other) const noexcept { return !(*this == other); }

private:
    const spawnpool_budget *budget_;
};

#ifdef SPAWNPOOL_HAS_MEMORY_RESOURCE
// Puts `std::pmr` containers in a pool, an arena or a budget, which must outlive them.
class memory_resource final : public std::pmr::memory_resource {
public:
    explicit memory_resource(pool &source) noexcept : pool_(source.get()) {}
    explicit memory_resource(basic_arena &source) noexcept : arena_(source.get()) {}
    explicit memory_resource(const budget &owner) noexcept : budget_(owner.get()) {}
    explicit memory_resource(const budget &&) = delete;

private:
    void *do_allocate(std::size_t size, std::size_t align) override {
        if (budget_) return detail::checked(detail::budget_alloc(budget_, size, align));
        return detail::checked(pool_ ? detail::pool_alloc(pool_, size, align) : spawnpool_arena_alloc_aligned(arena_, size, align));
    }
    void do_deallocate(void *memory, std::size_t size, std::size_t align) override {
        if (pool_) detail::pool_free(pool_, memory, size, align);
        if (budget_) spawnpool_free(memory);
    }
    bool do_is_equal(const std::pmr::memory_resource &other) const noexcept override { return this == &other; }

    spawnpool_pool *pool_ = nullptr;
    spawnpool_arena *arena_ = nullptr;
    const spawnpool_budget *budget_ = nullptr;
};
#endif

} // namespace spawnpool
#endif

// Arenas, whose values are freed all at once.
#ifndef SPAWNPOOL_ARENA_HPP
#define SPAWNPOOL_ARENA_HPP

#include "budget.hpp"
#include "fast_paths.hpp"

namespace SPAWNPOOL_DETAIL_OWN_COPY spawnpool {

// What an arena and its scopes have in common.
class basic_arena {
public:
    [[nodiscard]] void *try_allocate(std::size_t size) noexcept { return try_allocate(size, detail::natural_align(size)); }
    [[nodiscard]] void *try_allocate(std::size_t size, std::size_t align) noexcept { return path_.alloc(size, align); }
    [[nodiscard]] void *allocate(std::size_t size) { return detail::checked(try_allocate(size)); }
    [[nodiscard]] void *allocate(std::size_t size, std::size_t align) { return detail::checked(try_allocate(size, align)); }
    template <class T, class... Args> T *try_make(Args &&...args) {
        static_assert(std::is_trivially_destructible_v<T>, "an arena runs no destructors");
        void *memory = try_allocate(sizeof(T), alignof(T));
        return memory ? detail::build<T>(memory, std::forward<Args>(args)...) : nullptr;
    }
    template <class T, class... Args> T *make(Args &&...args) { return detail::checked(try_make<T>(std::forward<Args>(args)...)); }

    void reserve(std::size_t bytes) { detail::expect_ok(spawnpool_arena_reserve(get(), bytes)); }
    void trim() noexcept { spawnpool_arena_trim(get()); }
    spawnpool::stats stats() const noexcept { return spawnpool_arena_stats(get()); }
    spawnpool_arena *get() const noexcept { return path_.get(); }

protected:
    explicit basic_arena(spawnpool_arena *raw) noexcept : path_(raw) {}
    basic_arena(basic_arena &&other) noexcept : path_(other.path_) { other.path_.forget(); }
    basic_arena &operator=(basic_arena &&other) noexcept {
        const detail::arena_path path = other.path_;
        other.path_.forget();
        path_ = path;
        return *this;
    }
    ~basic_arena() = default;

private:
    template <class T> friend class arena_allocator;
    detail::arena_path path_;
};

// Values that are all freed at once, by `reset`.
class arena : public basic_arena {
public:
    explicit arena(const config &options = {}) : basic_arena(detail::checked(spawnpool_arena_new(options.get()))), handle_(basic_arena::get()) {}
    // It must have no scope.
    void reset() noexcept { spawnpool_arena_reset(get()); }

    // Declared again so that `&arena::trim` points to a member of `arena`, which script binders rely on.
    void reserve(std::size_t bytes) { basic_arena::reserve(bytes); }
    void trim() noexcept { basic_arena::trim(); }
    spawnpool::stats stats() const noexcept { return basic_arena::stats(); }
    spawnpool_arena *get() const noexcept { return basic_arena::get(); }

private:
    detail::handle<spawnpool_arena> handle_;
};

// Scratch memory within an arena or another scope, which is freed when this goes. That may allocate meanwhile.
class arena_scope : private spawnpool_arena_scope, public basic_arena {
public:
    explicit arena_scope(basic_arena &outer) noexcept : basic_arena(spawnpool_arena_scope_begin(outer.get(), this)) {}
    explicit arena_scope(arena_scope &outer) noexcept : arena_scope(static_cast<basic_arena &>(outer)) {}
    arena_scope &operator=(const arena_scope &) = delete;
    ~arena_scope() { spawnpool_arena_scope_end(get()); }
};

} // namespace spawnpool
#endif

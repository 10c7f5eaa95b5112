// Arenas, whose values are freed all at once, and rings, whose values are freed a frame at a time.
#ifndef SPAWNPOOL_ARENA_HPP
#define SPAWNPOOL_ARENA_HPP

#include <memory>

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

// An arena that all threads may use at once, but for `reset`.
class sync_arena : public arena {
public:
    explicit sync_arena(config options = {}) : arena(options.thread_safe()) {}
};

// Scratch memory within an arena or another scope, which is freed when this goes. That may allocate meanwhile.
class arena_scope : private spawnpool_arena_scope, public basic_arena {
public:
    explicit arena_scope(basic_arena &outer) : basic_arena(detail::checked(spawnpool_arena_scope_begin(outer.get(), this))) {}
    explicit arena_scope(arena_scope &outer) : arena_scope(static_cast<basic_arena &>(outer)) {}
    arena_scope &operator=(const arena_scope &) = delete;
    ~arena_scope() { spawnpool_arena_scope_end(get()); }
};

// The same where `outer` is not used meanwhile. It goes on where the values of that end.
class arena_scope_mut : private spawnpool_arena_scope, public basic_arena {
public:
    explicit arena_scope_mut(basic_arena &outer) : basic_arena(detail::checked(spawnpool_arena_scope_begin_mut(outer.get(), this))) {}
    explicit arena_scope_mut(arena_scope_mut &outer) : arena_scope_mut(static_cast<basic_arena &>(outer)) {}
    arena_scope_mut &operator=(const arena_scope_mut &) = delete;
    ~arena_scope_mut() { spawnpool_arena_scope_end(get()); }
};

// An `arena_scope` that is charged to a budget, whose limit binds.
class arena_scope_in : private spawnpool_arena_job, public basic_arena {
public:
    arena_scope_in(basic_arena &outer, const budget &owner)
        : basic_arena(detail::checked(spawnpool_arena_scope_begin_in(outer.get(), owner.get(), this))) {}
    arena_scope_in(const arena_scope_in &) = delete;
    arena_scope_in &operator=(const arena_scope_in &) = delete;
    ~arena_scope_in() { spawnpool_arena_scope_end(get()); }
};

// Names `size()` values in a ring. It may be copied and kept for any time. One that is false names nothing.
template <class T> class kept {
public:
    std::size_t size() const noexcept { return size_; }
    explicit operator bool() const noexcept { return raw_.unchecked != nullptr; }

private:
    friend class ring_arena;
    spawnpool_kept raw_{};
    std::size_t size_ = 0;
};

// Values that live through a number of frames, their own included. All threads may use it at once, but for `advance`.
class ring_arena {
public:
    explicit ring_arena(std::size_t frames, const config &options = {}) : handle_(detail::checked(spawnpool_ring_new(frames, options.get()))) {}

    template <class T, class... Args> kept<T> try_make(Args &&...args) {
        kept<T> made;
        if (void *memory = try_allocate(made, 1)) detail::build<T>(memory, std::forward<Args>(args)...);
        return made;
    }
    template <class T, class... Args> kept<T> make(Args &&...args) { return checked(try_make<T>(std::forward<Args>(args)...)); }
    template <class T> kept<T> try_copy(const T *first, std::size_t count) {
        kept<T> made;
        if (void *memory = try_allocate(made, count)) std::uninitialized_copy_n(first, count, static_cast<T *>(memory));
        return made;
    }
    template <class T> kept<T> copy(const T *first, std::size_t count) { return checked(try_copy(first, count)); }

    // Null if its frame has expired, or if it is from another ring.
    template <class T> T *get(const kept<T> &value) const noexcept { return static_cast<T *>(spawnpool_ring_get(get(), &value.raw_)); }
    // Ends the current frame, and frees the values of the oldest.
    void advance() noexcept { spawnpool_ring_advance(get()); }

    void reserve(std::size_t bytes) { detail::expect_ok(spawnpool_ring_reserve(get(), bytes)); }
    void trim() noexcept { spawnpool_ring_trim(get()); }
    spawnpool::stats stats() const noexcept { return spawnpool_ring_stats(get()); }
    spawnpool_ring *get() const noexcept { return handle_.get(); }

private:
    template <class T> void *try_allocate(kept<T> &made, std::size_t count) noexcept {
        static_assert(std::is_trivially_destructible_v<T>, "a ring runs no destructors");
        // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer
        void *memory = spawnpool_ring_alloc_aligned(get(), detail::product(count, sizeof(T)), alignof(T), &made.raw_);
        made.size_ = memory ? count : 0;
        return memory;
    }
    template <class T> static kept<T> checked(kept<T> made) {
        if (!made) detail::fail();
        return made;
    }

    detail::handle<spawnpool_ring> handle_;
};

} // namespace spawnpool
#endif

// spawnpool for C++17. `spawnpool.h` says more about each call.
//
// A refusal throws `spawnpool::error`, or aborts where exceptions are off; `try_` calls give null.
// Define SPAWNPOOL_REPLACE_NEW_DELETE before including this in exactly one source file to put every
// `new` on the tracked heap. With a library that has checks, define SPAWNPOOL_CHECKS in all of them.
#ifndef SPAWNPOOL_HPP
#define SPAWNPOOL_HPP

#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <memory>
#include <new>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#if __has_include(<memory_resource>)
#include <memory_resource>
#endif

#include "spawnpool.h"

namespace spawnpool {

using stats = spawnpool_stats;

// The calling thread's last failure.
class error : public std::bad_alloc {
public:
    error() noexcept { std::snprintf(message_, sizeof message_, "%s", spawnpool_last_message()); }
    spawnpool_status status() const noexcept { return status_; }
    const char *what() const noexcept override { return message_; }

private:
    spawnpool_status status_ = spawnpool_last_status();
    char message_[256];
};

namespace detail {

[[noreturn]] inline void fail() {
#if defined(__cpp_exceptions) || defined(_CPPUNWIND)
    throw error();
#else
    std::fprintf(stderr, "spawnpool: %s\n", spawnpool_last_message());
    std::abort();
#endif
}

template <class T> T *checked(T *result) {
    if (!result) fail();
    return result;
}

inline void expect_ok(spawnpool_status status) {
    if (status != SPAWNPOOL_OK) fail();
}

// A destructor that ran again would crash before the free could say why.
inline void check_in_use([[maybe_unused]] spawnpool_pool *pool, [[maybe_unused]] const volatile void *object) noexcept {
#ifdef SPAWNPOOL_CHECKS
    spawnpool_pool_check(pool, const_cast<const void *>(object));
#endif
}

struct destroyer {
    void operator()(spawnpool_budget *budget) const noexcept { spawnpool_budget_destroy(budget); }
    void operator()(spawnpool_plan *plan) const noexcept { spawnpool_plan_destroy(plan); }
    void operator()(spawnpool_pool *pool) const noexcept { spawnpool_pool_destroy(pool); }
    void operator()(spawnpool_arena *arena) const noexcept { spawnpool_arena_destroy(arena); }
};

template <class T> using handle = std::unique_ptr<T, destroyer>;

template <class T, class... Args> T *build(void *memory, Args &&...args) {
    if constexpr (std::is_constructible_v<T, Args...>) {
        return ::new (memory) T(std::forward<Args>(args)...);
    } else {
        return ::new (memory) T{std::forward<Args>(args)...};
    }
}

// Null if the pool refuses. If the constructor throws, the chunk goes back.
template <class T, class... Args> T *try_construct(spawnpool_pool *pool, Args &&...args) {
    const auto give_back = [pool](void *chunk) { spawnpool_pool_free(pool, chunk); };
    std::unique_ptr<void, decltype(give_back)> chunk(spawnpool_pool_alloc_aligned(pool, sizeof(T), alignof(T)), give_back);
    if (!chunk) return nullptr;
    T *object = build<T>(chunk.get(), std::forward<Args>(args)...);
    static_cast<void>(chunk.release()); // NOLINT(bugprone-unused-return-value): `object` is the same address
    return object;
}

} // namespace detail

// A named account in a tree. Pools that charge it may outlive this handle.
class budget {
public:
    explicit budget(const char *name) : budget(name, nullptr) {}
    budget child(const char *name) const { return {name, get()}; }
    void set_limit(std::size_t bytes) const noexcept { spawnpool_budget_set_limit(get(), bytes); }
    void reset_peak() const noexcept { spawnpool_budget_reset_peak(get()); }
    void fail_allocation(std::size_t nth) const { detail::expect_ok(spawnpool_budget_fail_allocation(get(), nth)); }
    std::size_t limit() const noexcept { return spawnpool_budget_limit(get()); }
    spawnpool::stats stats() const noexcept { return spawnpool_budget_stats(get()); }
    spawnpool_budget *get() const noexcept { return handle_.get(); }

private:
    budget(const char *name, const spawnpool_budget *parent) : handle_(detail::checked(spawnpool_budget_new(name, parent))) {}
    detail::handle<spawnpool_budget> handle_;
};

// While it lives, this thread's tracked heap is charged to a budget, which must live as long.
class scope {
public:
    [[nodiscard]] explicit scope(const budget &owner) noexcept : outer_(spawnpool_scope_enter(owner.get())) {}
    explicit scope(const budget &&) = delete;
    scope(const scope &) = delete;
    scope &operator=(const scope &) = delete;
    ~scope() { spawnpool_scope_leave(outer_); }

private:
    spawnpool_scope outer_;
};

class plan {
public:
    explicit plan(std::string_view text) : handle_(detail::checked(spawnpool_plan_parse(text.data(), text.size()))) {}
    bool contains(const char *name) const noexcept { return spawnpool_plan_contains(get(), name) != 0; }
    spawnpool_plan *get() const noexcept { return handle_.get(); }

private:
    detail::handle<spawnpool_plan> handle_;
};

// It refers to what it is given, until a pool or arena has been made from it.
class config {
public:
    config &budget(const spawnpool::budget &owner) noexcept { return raw_.budget = owner.get(), *this; }
    config &name(const char *text) noexcept { return raw_.name = text, *this; }
    config &plan(const spawnpool::plan &sizes) noexcept { return raw_.plan = sizes.get(), *this; }
    config &buffer(void *memory, std::size_t size) noexcept { return raw_.buffer = memory, raw_.buffer_size = size, *this; }
    config &no_growth() noexcept { return raw_.flags |= SPAWNPOOL_NO_GROWTH, *this; }
    config &no_fallback() noexcept { return raw_.flags |= SPAWNPOOL_NO_FALLBACK, *this; }
    config &thread_safe() noexcept { return raw_.flags |= SPAWNPOOL_THREAD_SAFE, *this; }
    const spawnpool_config *get() const noexcept { return &raw_; }

private:
    spawnpool_config raw_{};
};

// Destroys an object in a pool, also through a base class that has a virtual destructor.
template <class T> struct deleter {
    spawnpool_pool *pool = nullptr;

    deleter() = default;
    explicit deleter(spawnpool_pool *home) noexcept : pool(home) {}
    // Unlike `||`, a disjunction leaves alone a T that is not yet complete.
    template <class U, class = std::enable_if_t<
        std::disjunction_v<std::is_same<const volatile U, const volatile T>, std::has_virtual_destructor<T>>>>
    deleter(const deleter<U> &other) noexcept : pool(other.pool) {}

    void operator()(T *object) const noexcept {
        detail::check_in_use(pool, object);
        const volatile void *chunk = object;
        if constexpr (std::is_polymorphic_v<T>) chunk = dynamic_cast<const volatile void *>(object);
        object->~T();
        spawnpool_pool_free(pool, const_cast<void *>(chunk));
    }
};

// It must go before its pool does.
template <class T> using unique_ptr = std::unique_ptr<T, deleter<T>>;

// Values of any type, freed one by one. What is left at the end is freed without destructors.
class pool {
public:
    // The classes 8, 16, 32, ... 512.
    explicit pool(const config &options = {}) : pool(spawnpool_pool_new(nullptr, 0, options.get())) {}
    pool(std::initializer_list<std::size_t> classes, const config &options = {})
        : pool(spawnpool_pool_new(classes.begin(), classes.size(), options.get())) {}
    static pool fixed(std::size_t chunk_size, std::size_t count, const config &options = {}) {
        return pool(spawnpool_pool_fixed(chunk_size, count, options.get()));
    }

    [[nodiscard]] void *try_allocate(std::size_t size) noexcept { return spawnpool_pool_alloc(get(), size); }
    [[nodiscard]] void *try_allocate(std::size_t size, std::size_t align) noexcept { return spawnpool_pool_alloc_aligned(get(), size, align); }
    [[nodiscard]] void *allocate(std::size_t size) { return detail::checked(try_allocate(size)); }
    [[nodiscard]] void *allocate(std::size_t size, std::size_t align) { return detail::checked(try_allocate(size, align)); }
    void deallocate(void *memory) noexcept { spawnpool_pool_free(get(), memory); }

    template <class T, class... Args> unique_ptr<T> try_make(Args &&...args) {
        return {detail::try_construct<T>(get(), std::forward<Args>(args)...), deleter<T>(get())};
    }
    template <class T, class... Args> unique_ptr<T> make(Args &&...args) {
        return {detail::checked(detail::try_construct<T>(get(), std::forward<Args>(args)...)), deleter<T>(get())};
    }

    void reserve(std::size_t size, std::size_t count) { detail::expect_ok(spawnpool_pool_reserve(get(), size, 0, count)); }
    // Frees every value, without destructors.
    void clear() noexcept { spawnpool_pool_clear(get(), nullptr); }
    void trim() noexcept { spawnpool_pool_trim(get()); }
    spawnpool::stats stats() const noexcept { return spawnpool_pool_stats(get()); }
    spawnpool_pool *get() const noexcept { return handle_.get(); }

private:
    template <class Raw, class = std::enable_if_t<std::is_same_v<Raw, spawnpool_pool>>>
    explicit pool(Raw *raw) : handle_(detail::checked(raw)) {}
    detail::handle<spawnpool_pool> handle_;
};

// Objects of one type at stable addresses. It destroys those that are left when it goes.
template <class T> class object_pool {
public:
    explicit object_pool(const config &options = {}) : pool_({(sizeof(T) + 7) / 8 * 8}, options) {}
    static object_pool fixed(std::size_t count, const config &options = {}) {
        static_assert(alignof(T) <= 64, "no chunk is aligned to more than 64, and a fixed pool has no fallback");
        return object_pool(pool::fixed(sizeof(T), count, options));
    }
    object_pool(object_pool &&) noexcept = default;
    object_pool &operator=(object_pool &&other) noexcept {
        if (this != &other) {
            clear();
            pool_ = std::move(other.pool_);
        }
        return *this;
    }
    ~object_pool() { clear(); }

    template <class... Args> T *try_construct(Args &&...args) { return detail::try_construct<T>(pool_.get(), std::forward<Args>(args)...); }
    template <class... Args> T *construct(Args &&...args) { return detail::checked(try_construct(std::forward<Args>(args)...)); }

    // O(1). During `clear` it does nothing, so an object may destroy its children in any case.
    void destroy(T *object) noexcept {
        if (!object || (!std::is_trivially_destructible_v<T> && is_clearing_)) return;
        detail::check_in_use(get(), object);
        object->~T();
        pool_.deallocate(const_cast<std::remove_cv_t<T> *>(object));
    }

    // Destroys every object, in no set order. Their destructors must not construct more.
    void clear() noexcept {
        if (!pool_.get() || is_clearing_) return;
        void (*destructor)(void *) = [](void *object) { static_cast<T *>(object)->~T(); };
        is_clearing_ = true;
        spawnpool_pool_clear(pool_.get(), std::is_trivially_destructible_v<T> ? nullptr : destructor);
        is_clearing_ = false;
    }

    void reserve(std::size_t count) {
        static_assert(alignof(T) <= 64, "no chunk is aligned to more than 64, so such objects are all in the fallback");
        detail::expect_ok(spawnpool_pool_reserve(pool_.get(), sizeof(T), alignof(T), count));
    }
    void trim() noexcept { pool_.trim(); }
    spawnpool::stats stats() const noexcept { return pool_.stats(); }
    std::size_t size() const noexcept {
        const spawnpool::stats now = stats();
        return static_cast<std::size_t>(now.allocs - now.frees);
    }
    spawnpool_pool *get() const noexcept { return pool_.get(); }

private:
    explicit object_pool(pool &&chunks) noexcept : pool_(std::move(chunks)) {}
    pool pool_;
    bool is_clearing_ = false;
};

// Values that are all freed at once, by `reset`.
class arena {
public:
    explicit arena(const config &options = {}) : handle_(detail::checked(spawnpool_arena_new(options.get()))) {}

    [[nodiscard]] void *try_allocate(std::size_t size) noexcept { return spawnpool_arena_alloc(get(), size); }
    [[nodiscard]] void *try_allocate(std::size_t size, std::size_t align) noexcept { return spawnpool_arena_alloc_aligned(get(), size, align); }
    [[nodiscard]] void *allocate(std::size_t size) { return detail::checked(try_allocate(size)); }
    [[nodiscard]] void *allocate(std::size_t size, std::size_t align) { return detail::checked(try_allocate(size, align)); }
    template <class T, class... Args> T *try_make(Args &&...args) {
        static_assert(std::is_trivially_destructible_v<T>, "an arena runs no destructors");
        void *memory = try_allocate(sizeof(T), alignof(T));
        return memory ? detail::build<T>(memory, std::forward<Args>(args)...) : nullptr;
    }
    template <class T, class... Args> T *make(Args &&...args) { return detail::checked(try_make<T>(std::forward<Args>(args)...)); }

    void reserve(std::size_t bytes) { detail::expect_ok(spawnpool_arena_reserve(get(), bytes)); }
    void reset() noexcept { spawnpool_arena_reset(get()); }
    void trim() noexcept { spawnpool_arena_trim(get()); }
    spawnpool::stats stats() const noexcept { return spawnpool_arena_stats(get()); }
    spawnpool_arena *get() const noexcept { return handle_.get(); }

private:
    detail::handle<spawnpool_arena> handle_;
};

// Puts a standard container in a pool, which must outlive it.
template <class T> class allocator {
public:
    using value_type = T;
    using propagate_on_container_move_assignment = std::true_type;
    using propagate_on_container_swap = std::true_type;

    allocator(pool &source) noexcept : pool_(source.get()) {}
    template <class U> allocator(const allocator<U> &other) noexcept : pool_(other.get()) {}

    [[nodiscard]] T *allocate(std::size_t count) {
        return static_cast<T *>(detail::checked(spawnpool_pool_alloc_aligned(pool_, bytes_of(count), alignof(T))));
    }
    void deallocate(T *memory, std::size_t count) noexcept { spawnpool_pool_free_sized(pool_, memory, bytes_of(count)); }
    spawnpool_pool *get() const noexcept { return pool_; }

    template <class U> bool operator==(const allocator<U> &other) const noexcept { return pool_ == other.get(); }
    template <class U> bool operator!=(const allocator<U> &other) const noexcept { return pool_ != other.get(); }

private:
    static std::size_t bytes_of(std::size_t count) noexcept {
        constexpr std::size_t size = sizeof(T); // NOLINT(bugprone-sizeof-expression): T may be a pointer
        return count > SIZE_MAX / size ? SIZE_MAX : count * size;
    }

    spawnpool_pool *pool_;
};

#if __has_include(<memory_resource>)
// Puts `std::pmr` containers in a pool or an arena, which must outlive them.
class memory_resource final : public std::pmr::memory_resource {
public:
    explicit memory_resource(pool &source) noexcept : pool_(source.get()) {}
    explicit memory_resource(arena &source) noexcept : arena_(source.get()) {}

private:
    void *do_allocate(std::size_t size, std::size_t align) override {
        return detail::checked(pool_ ? spawnpool_pool_alloc_aligned(pool_, size, align) : spawnpool_arena_alloc_aligned(arena_, size, align));
    }
    void do_deallocate(void *memory, std::size_t size, std::size_t) override {
        if (pool_) spawnpool_pool_free_sized(pool_, memory, size);
    }
    bool do_is_equal(const std::pmr::memory_resource &other) const noexcept override { return this == &other; }

    spawnpool_pool *pool_ = nullptr;
    spawnpool_arena *arena_ = nullptr;
};
#endif

inline void mark_frame() noexcept { spawnpool_mark_frame(nullptr, nullptr); }

// The budget tree as a table.
inline std::string report() {
    std::string text(4096, '\0');
    for (;;) {
        const std::size_t room = text.size();
        const std::size_t length = spawnpool_report(text.data(), room);
        text.resize(length < room ? length : 2 * length);
        if (length < room) return text;
    }
}

} // namespace spawnpool
#endif

#if defined(SPAWNPOOL_REPLACE_NEW_DELETE) && !defined(SPAWNPOOL_HAS_REPLACED_NEW_DELETE)
#define SPAWNPOOL_HAS_REPLACED_NEW_DELETE
namespace spawnpool::detail {

inline void *try_new(std::size_t size, std::align_val_t align) {
    for (;;) {
        if (void *memory = spawnpool_malloc_aligned(size, static_cast<std::size_t>(align))) return memory;
        const std::new_handler make_room = std::get_new_handler();
        if (!make_room) return nullptr;
        make_room();
    }
}

inline void *try_new(std::size_t size) {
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
void operator delete(void *memory) noexcept { spawnpool_free(memory); }
void operator delete(void *memory, std::align_val_t) noexcept { spawnpool_free(memory); }
void operator delete(void *memory, const std::nothrow_t &) noexcept { spawnpool_free(memory); }
void operator delete(void *memory, std::align_val_t, const std::nothrow_t &) noexcept { spawnpool_free(memory); }
void operator delete(void *memory, std::size_t size) noexcept { spawnpool_free_sized(memory, size); }
void operator delete(void *memory, std::size_t size, std::align_val_t) noexcept { spawnpool_free_sized(memory, size); }
void operator delete[](void *memory) noexcept { spawnpool_free(memory); }
void operator delete[](void *memory, std::align_val_t) noexcept { spawnpool_free(memory); }
void operator delete[](void *memory, const std::nothrow_t &) noexcept { spawnpool_free(memory); }
void operator delete[](void *memory, std::align_val_t, const std::nothrow_t &) noexcept { spawnpool_free(memory); }
void operator delete[](void *memory, std::size_t size) noexcept { spawnpool_free_sized(memory, size); }
void operator delete[](void *memory, std::size_t size, std::align_val_t) noexcept { spawnpool_free_sized(memory, size); }
#endif

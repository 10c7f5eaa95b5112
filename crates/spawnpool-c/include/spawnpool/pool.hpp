// Pools, whose values are freed one by one.
#ifndef SPAWNPOOL_POOL_HPP
#define SPAWNPOOL_POOL_HPP

#include <initializer_list>

#include "budget.hpp"
#include "fast_paths.hpp"

// The start of the value that holds this address.
extern "C" void *spawnpool_detail_start_of(const spawnpool_pool *, const void *address) noexcept;

namespace SPAWNPOOL_DETAIL_OWN_COPY spawnpool {

namespace detail {

// Null if the chunk is. If the constructor throws, the chunk goes back.
template <class T, class... Args> T *try_construct(spawnpool_pool *pool, void *chunk, Args &&...args) {
    if (!chunk) return nullptr;
    at_end if_it_throws([pool, chunk] { (spawnpool_pool_free)(pool, chunk); });
    T *object = build<T>(chunk, std::forward<Args>(args)...);
    if_it_throws.call_off();
    return object;
}

} // namespace detail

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
        void *chunk = const_cast<void *>(static_cast<const volatile void *>(object));
#if defined(__cpp_rtti) || defined(_CPPRTTI) || !defined(_MSC_VER)
        if constexpr (std::is_polymorphic_v<T>) chunk = const_cast<void *>(dynamic_cast<const volatile void *>(object));
#else
        // Only in MSVC's ABI does that cast need RTTI.
        if constexpr (std::is_polymorphic_v<T>) chunk = spawnpool_detail_start_of(pool, chunk);
#endif
        object->~T();
        spawnpool_pool_free(pool, chunk);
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
    // A pool for one actor, which draws on this one's blocks, keeps its values side by side, and charges `owner` by the chunk.
    pool for_budget(const spawnpool::budget &owner) const { return pool(spawnpool_pool_for_budget(get(), owner.get())); }
    // A hint that this share's values are about to be used.
    void prefetch() const noexcept { spawnpool_pool_prefetch(get()); }
    spawnpool::budget budget() const { return spawnpool::budget(spawnpool_pool_budget(get())); }

    [[nodiscard]] void *try_allocate(std::size_t size) noexcept { return try_allocate(size, detail::natural_align(size)); }
    [[nodiscard]] void *try_allocate(std::size_t size, std::size_t align) noexcept { return detail::pool_alloc(get(), size, align); }
    [[nodiscard]] void *allocate(std::size_t size) { return detail::checked(try_allocate(size)); }
    [[nodiscard]] void *allocate(std::size_t size, std::size_t align) { return detail::checked(try_allocate(size, align)); }
    void deallocate(void *memory) noexcept { spawnpool_pool_free(get(), memory); }
    // These are inlined. They take the arguments that `allocate` had, so they are not for a value that was reallocated.
    void deallocate_sized(void *memory, std::size_t size) noexcept { deallocate_sized(memory, size, detail::natural_align(size)); }
    void deallocate_sized(void *memory, std::size_t size, std::size_t align) noexcept { detail::pool_free(get(), memory, size, align); }
    [[nodiscard]] void *try_reallocate(void *memory, std::size_t size) noexcept { return spawnpool_pool_realloc(get(), memory, size); }
    [[nodiscard]] void *reallocate(void *memory, std::size_t size) { return detail::checked(try_reallocate(memory, size)); }
    std::size_t usable_size(const void *memory) const noexcept { return spawnpool_pool_usable_size(get(), memory); }
    bool owns(const void *address) const noexcept { return spawnpool_pool_owns(get(), address) != 0; }

    template <class T, class... Args> unique_ptr<T> try_make(Args &&...args) {
        return {detail::try_construct<T>(get(), try_allocate(sizeof(T), alignof(T)), std::forward<Args>(args)...), deleter<T>(get())};
    }
    template <class T, class... Args> unique_ptr<T> make(Args &&...args) {
        return {detail::checked(detail::try_construct<T>(get(), try_allocate(sizeof(T), alignof(T)), std::forward<Args>(args)...)), deleter<T>(get())};
    }
    // A copy in this pool. The original is exactly a T.
    template <class T> unique_ptr<T> try_clone(const unique_ptr<T> &original) {
        static_assert(!std::is_polymorphic_v<T> || std::is_final_v<T>, "a copy through a base class would slice the object");
        return try_make<T>(*original);
    }

    void reserve(std::size_t size, std::size_t count) { detail::expect_ok(spawnpool_pool_reserve(get(), size, 0, count)); }
    // Frees every value, without destructors.
    void clear() noexcept { spawnpool_pool_clear(get(), nullptr); }
    void trim() noexcept { spawnpool_pool_trim(get()); }
    spawnpool::stats stats() const noexcept { return spawnpool_pool_stats(get()); }
    spawnpool_pool *get() const noexcept { return handle_.get(); }

private:
    template <class Raw, class = std::enable_if_t<std::is_same_v<Raw, spawnpool_pool>>>
    explicit pool(Raw *raw) : handle_(detail::checked(raw)) {
        if (SPAWNPOOL_DETAIL_SHARE_TAGS(raw) == 0) spawnpool_layout_2_open_table(raw);
    }
    detail::handle<spawnpool_pool> handle_;
};

// Objects of one type at stable addresses. It destroys those that are left when it goes.
template <class T> class object_pool {
public:
    explicit object_pool(const config &options = {}) : object_pool(with_one_class((sizeof(T) + 7) / 8 * 8, options)) {}
    static object_pool fixed(std::size_t count, const config &options = {}) {
        static_assert(alignof(T) <= 64, "no chunk is aligned to more than 64, and a fixed pool has no fallback");
        return object_pool(chunks(spawnpool_pool_fixed(sizeof(T), count, options.get())));
    }
    object_pool(object_pool &&) noexcept = default;
    object_pool &operator=(object_pool &&other) noexcept {
        if (this != &other) {
            clear();
            pool_ = std::move(other.pool_);
            bins_ = other.bins_;
        }
        return *this;
    }
    ~object_pool() { clear(); }

    template <class... Args> T *try_construct(Args &&...args) {
        void *chunk = nullptr;
        if (!bins_.for_allocs->pop(chunk)) chunk = (spawnpool_pool_alloc_aligned)(get(), sizeof(T), alignof(T));
        return detail::try_construct<T>(get(), chunk, std::forward<Args>(args)...);
    }
    template <class... Args> T *construct(Args &&...args) { return detail::checked(try_construct(std::forward<Args>(args)...)); }

    // O(1). During `clear` it does nothing, so an object may destroy its children in any case.
    void destroy(T *object) noexcept {
        if (!object || (!std::is_trivially_destructible_v<T> && is_clearing_)) return;
        detail::check_in_use(get(), object);
        object->~T();
        void *chunk = const_cast<std::remove_cv_t<T> *>(object);
        if (!bins_.for_frees->push(chunk)) (spawnpool_pool_free)(get(), chunk);
    }
    bool owns(const T *object) const noexcept { return spawnpool_pool_owns(get(), const_cast<const std::remove_cv_t<T> *>(object)) != 0; }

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
    void trim() noexcept { spawnpool_pool_trim(get()); }
    spawnpool::stats stats() const noexcept { return spawnpool_pool_stats(get()); }
    std::size_t size() const noexcept {
        const spawnpool::stats now = pool_ ? stats() : spawnpool::stats{};
        return static_cast<std::size_t>(now.allocs - now.frees);
    }
    spawnpool_pool *get() const noexcept { return pool_.get(); }

private:
    using chunks = detail::handle<spawnpool_pool>;

    static chunks with_one_class(std::size_t size, const config &options) noexcept { return chunks(spawnpool_pool_new(&size, 1, options.get())); }
    explicit object_pool(chunks &&raw) : pool_(std::move(raw)) {
        spawnpool_layout_2_bins(detail::checked(get()), sizeof(T), alignof(T), &bins_);
    }

    chunks pool_;
    detail::bins bins_;
    bool is_clearing_ = false;
};

} // namespace spawnpool
#endif

// The interface of Boost.Pool, on spawnpool's pools. docs/boost.md says how to port, and what differs.
//
// `malloc` and `free` are in brackets throughout, since some programs define them as macros.
#ifndef SPAWNPOOL_BOOST_POOL_HPP
#define SPAWNPOOL_BOOST_POOL_HPP

#include <algorithm>
#include <cstddef>
#include <limits>
#include <mutex>

#include "pool.hpp"

// The modules that share one library also share its singletons.
#ifdef SPAWNPOOL_STATIC
namespace SPAWNPOOL_DETAIL_OWN_COPY spawnpool {
#else
namespace spawnpool {
#endif
namespace boost_pool {

struct default_user_allocator_new_delete {
    using size_type = std::size_t;
    using difference_type = std::ptrdiff_t;
    static char *(malloc)(size_type bytes) { return new (std::nothrow) char[bytes]; }
    static void(free)(char *block) { delete[] block; } // NOLINT(readability-non-const-parameter)
};

struct default_user_allocator_malloc_free {
    using size_type = std::size_t;
    using difference_type = std::ptrdiff_t;
    static char *(malloc)(size_type bytes) { return static_cast<char *>((std::malloc)(bytes)); }
    static void(free)(char *block) { (std::free)(block); }
};

namespace details::pool {

struct null_mutex {
    static void lock() noexcept {}
    static void unlock() noexcept {}
};

#if defined(BOOST_POOL_NO_MT) || defined(BOOST_NO_MT)
using default_mutex = null_mutex;
#else
using default_mutex = std::mutex;
#endif

} // namespace details::pool

namespace detail {

using namespace spawnpool::detail;

// A user allocator promises no alignment. So a block starts a little way in, and the byte before it says how far.
template <class UserAllocator> struct source_of {
    static void *take(std::size_t size, std::size_t align, void *) noexcept {
        using size_type = typename UserAllocator::size_type;
        const auto bytes = static_cast<size_type>(size + align);
        char *start = static_cast<std::size_t>(bytes) == size + align ? ask(bytes) : nullptr;
        if (!start) return nullptr;
        const std::size_t gap = align - reinterpret_cast<std::uintptr_t>(start) % align;
        start[gap - 1] = static_cast<char>(gap);
        return start + gap;
    }
    static void give_back(void *memory, std::size_t, std::size_t, void *) noexcept {
        char *block = static_cast<char *>(memory);
        (UserAllocator::free)(block - block[-1]);
    }
    template <class Size> static char *ask(Size bytes) noexcept {
#if defined(__cpp_exceptions) || defined(_CPPUNWIND)
        try {
            return (UserAllocator::malloc)(bytes);
        } catch (...) { // It cannot pass through the library.
            return nullptr;
        }
#else
        return (UserAllocator::malloc)(bytes);
#endif
    }
    static constexpr spawnpool_source functions{take, give_back, nullptr};

    // The defaults stand for our own heap. Through a replaced `new`, a block would be charged twice.
    static const spawnpool_source *get() noexcept {
        constexpr bool is_default = std::is_same_v<UserAllocator, default_user_allocator_new_delete> ||
                                    std::is_same_v<UserAllocator, default_user_allocator_malloc_free>;
        return is_default ? nullptr : &functions;
    }
};

inline constexpr char singleton[] = "singleton_pool";

// All of a pool but its types. It makes the library's pool at its first allocation.
class chunks {
public:
    chunks(const char *kind, const spawnpool_source *source, std::size_t size, std::size_t next_size, std::size_t max_size) noexcept
        : requested_size(size), next_count(next_size), first_count(next_size), most_count(max_size), kind_(kind), source_(source) {}
    chunks(const chunks &) = delete;
    chunks &operator=(const chunks &) = delete;

    void *take() noexcept {
        void *chunk = nullptr;
        return bins_.for_allocs->pop(chunk) ? chunk : take_slowly();
    }
    void give_back(void *chunk) noexcept {
        if (!SPAWNPOOL_DETAIL_LIKELY(chunk && bins_.for_frees->push(chunk))) give_back_slowly(chunk);
    }

    // One that is larger than a chunk is a value in the fallback.
    void *take_run(std::size_t count) noexcept {
        const std::size_t bytes = product(count, requested_size);
        if (count == 0 || bytes <= chunk_size()) return count > 0 ? take() : nullptr;
        void *run = is_open() ? spawnpool_pool_alloc_aligned(pool_.get(), bytes, align()) : nullptr;
        // The fast path would take a run for a chunk, should that be freed without its length.
        if (run && runs_++ == 0) bins_.for_frees = &disabled_bin;
        return run;
    }
    void give_back_run(void *run, std::size_t count) noexcept {
        if (product(count, requested_size) <= chunk_size()) return count > 0 ? give_back(run) : void();
        if (!run) return;
        if (spawnpool_pool_usable_size(pool_.get(), run) > chunk_size()) {
            spawnpool_pool_free(pool_.get(), run);
            if (--runs_ == 0) find_bins();
            return;
        }
        // Neighbours that were taken one by one.
        for (std::size_t offset = 0; offset < count * requested_size; offset += chunk_size()) give_back(static_cast<char *>(run) + offset);
    }

    bool owns(const void *address) const noexcept { return pool_ && spawnpool_pool_owns(pool_.get(), address) != 0; }

    // Both say whether memory went back.
    bool trim() noexcept {
        const std::size_t before = reserved_bytes();
        if (pool_) spawnpool_pool_trim(pool_.get());
        next_count = first_count;
        return reserved_bytes() < before;
    }
    bool purge(void (*destructor)(void *) = nullptr) noexcept {
        const std::size_t before = reserved_bytes();
        if (before == 0) return false;
        spawnpool_pool_clear(pool_.get(), destructor);
        runs_ = 0;
        find_bins();
        trim();
        return true;
    }

    const std::size_t requested_size;
    std::size_t next_count, first_count, most_count;

private:
    std::size_t chunk_size() const noexcept { return requested_size > SIZE_MAX - 8 ? SIZE_MAX : ((std::max)(requested_size, std::size_t{1}) + 7) / 8 * 8; }
    std::size_t align() const noexcept { return (chunk_size() | 64) & (0 - (chunk_size() | 64)); }
    std::size_t reserved_bytes() const noexcept { return pool_ ? spawnpool_pool_stats(pool_.get()).reserved_bytes : 0; }
    void find_bins() noexcept { spawnpool_layout_2_bins(pool_.get(), chunk_size(), align(), &bins_); }

    bool is_open() noexcept {
        if (pool_) return true;
        char name[64];
        std::snprintf(name, sizeof name, "%s<%llu>", kind_, static_cast<unsigned long long>(requested_size));
        // A singleton serves the whole game, so it does not belong to whoever comes first.
        const spawnpool::detail::handle<spawnpool_budget> owner(kind_ == singleton ? nullptr : spawnpool_budget_current());
        spawnpool_config options{};
        options.budget = owner.get();
        options.name = name;
        const std::size_t size = chunk_size();
        pool_.reset(spawnpool_pool_from_source(&size, 1, &options, source_));
        if (pool_) find_bins();
        return pool_ != nullptr;
    }

    SPAWNPOOL_DETAIL_COLD void *take_slowly() noexcept {
        if (!is_open()) return nullptr;
        spawnpool_class_stats own{};
        spawnpool_pool_class_stats(pool_.get(), &own, 1);
        if (own.live == own.capacity) grow();
        return spawnpool_pool_alloc_aligned(pool_.get(), chunk_size(), align());
    }
    SPAWNPOOL_DETAIL_COLD void give_back_slowly(void *chunk) noexcept { spawnpool_pool_free(pool_.get(), chunk); }

    // If this fails, the pool grows by as little as it can get.
    void grow() noexcept {
        if (most_count > 0) next_count = (std::min)(next_count, most_count);
        if (spawnpool_pool_reserve(pool_.get(), chunk_size(), align(), next_count) != SPAWNPOOL_OK) {
            next_count = (std::max)(next_count / 2, std::size_t{1});
        } else {
            next_count = (std::min)(product(next_count, 2), most_count > 0 ? most_count : SIZE_MAX);
        }
    }

    bins bins_;
    spawnpool::detail::handle<spawnpool_pool> pool_;
    std::size_t runs_ = 0;
    const char *kind_;
    const spawnpool_source *source_;
};

} // namespace detail

template <class UserAllocator = default_user_allocator_new_delete> class pool {
public:
    using user_allocator = UserAllocator;
    using size_type = typename UserAllocator::size_type;
    using difference_type = typename UserAllocator::difference_type;

    explicit pool(size_type requested_size, size_type next_size = 32, size_type max_size = 0) noexcept
        : chunks_("pool", detail::source_of<UserAllocator>::get(), requested_size, next_size, max_size) {}

    void *(malloc)() noexcept { return chunks_.take(); }
    void *ordered_malloc() noexcept { return chunks_.take(); }
    void *ordered_malloc(size_type count) noexcept { return chunks_.take_run(count); }
    void(free)(void *chunk) noexcept { chunks_.give_back(chunk); }
    void ordered_free(void *chunk) noexcept { chunks_.give_back(chunk); }
    void(free)(void *run, size_type count) noexcept { chunks_.give_back_run(run, count); }
    void ordered_free(void *run, size_type count) noexcept { chunks_.give_back_run(run, count); }
    bool is_from(const void *chunk) const noexcept { return chunks_.owns(chunk); }

    bool release_memory() noexcept { return chunks_.trim(); }
    bool purge_memory() noexcept { return chunks_.purge(); }

    size_type get_requested_size() const noexcept { return static_cast<size_type>(chunks_.requested_size); }
    size_type get_next_size() const noexcept { return static_cast<size_type>(chunks_.next_count); }
    size_type get_max_size() const noexcept { return static_cast<size_type>(chunks_.most_count); }
    void set_next_size(size_type count) noexcept { chunks_.next_count = chunks_.first_count = count; }
    void set_max_size(size_type count) noexcept { chunks_.most_count = count; }

private:
    detail::chunks chunks_;
};

template <class T, class UserAllocator = default_user_allocator_new_delete> class object_pool {
public:
    using element_type = T;
    using user_allocator = UserAllocator;
    using size_type = typename UserAllocator::size_type;
    using difference_type = typename UserAllocator::difference_type;

    explicit object_pool(size_type next_size = 32, size_type max_size = 0) noexcept
        : chunks_("object_pool", detail::source_of<UserAllocator>::get(), sizeof(T), next_size, max_size) {
        static_assert(alignof(T) <= 64, "no chunk is aligned to more than 64");
    }
    ~object_pool() {
        is_ending_ = true;
        void (*destructor)(void *) = [](void *object) { static_cast<T *>(object)->~T(); };
        chunks_.purge(std::is_trivially_destructible_v<T> ? nullptr : destructor);
    }

    T *(malloc)() noexcept { return static_cast<T *>(chunks_.take()); }
    void(free)(T *chunk) noexcept {
        if (!is_ending()) chunks_.give_back(const_cast<std::remove_cv_t<T> *>(chunk));
    }
    bool is_from(const T *chunk) const noexcept { return chunks_.owns(chunk); }

    // Null if there is no memory.
    template <class... Args> T *construct(Args &&...args) {
        void *chunk = chunks_.take();
        if (!chunk) return nullptr;
        detail::at_end if_it_throws([&] { chunks_.give_back(chunk); });
        // Here and not in a helper, since T may have made this class its friend.
        T *object = ::new (chunk) T(std::forward<Args>(args)...);
        if_it_throws.call_off();
        return object;
    }
    // While the pool itself is being destroyed it does nothing, so an object may destroy its children in any case.
    void destroy(T *object) {
        if (!object || is_ending()) return;
        object->~T();
        (free)(object);
    }

    size_type get_next_size() const noexcept { return static_cast<size_type>(chunks_.next_count); }
    void set_next_size(size_type count) noexcept { chunks_.next_count = chunks_.first_count = count; }

private:
    bool is_ending() const noexcept { return !std::is_trivially_destructible_v<T> && is_ending_; }

    detail::chunks chunks_;
    bool is_ending_ = false;
};

// Its pool is made at its first use and is never destroyed, so other statics may use it at any time.
template <class Tag, unsigned RequestedSize, class UserAllocator = default_user_allocator_new_delete,
          class Mutex = details::pool::default_mutex, unsigned NextSize = 32, unsigned MaxSize = 0>
class singleton_pool {
public:
    using tag = Tag;
    using mutex = Mutex;
    using user_allocator = UserAllocator;
    using size_type = typename UserAllocator::size_type;
    using difference_type = typename UserAllocator::difference_type;
    static constexpr unsigned requested_size = RequestedSize;
    static constexpr unsigned next_size = NextSize;

    singleton_pool() = delete;

    static void *(malloc)() { return locked()->take(); }
    static void *ordered_malloc() { return locked()->take(); }
    static void *ordered_malloc(size_type count) { return locked()->take_run(count); }
    static void(free)(void *chunk) { locked()->give_back(chunk); }
    static void ordered_free(void *chunk) { locked()->give_back(chunk); }
    static void(free)(void *run, size_type count) { locked()->give_back_run(run, count); }
    static void ordered_free(void *run, size_type count) { locked()->give_back_run(run, count); }
    static bool is_from(const void *chunk) { return locked()->owns(chunk); }
    static bool release_memory() { return locked()->trim(); }
    static bool purge_memory() { return locked()->purge(); }

private:
    struct state {
        Mutex lock;
        detail::chunks chunks{detail::singleton, detail::source_of<UserAllocator>::get(), RequestedSize, NextSize, MaxSize};
    };

    static state &shared() {
        alignas(state) static unsigned char storage[sizeof(state)];
        static state *const made = ::new (static_cast<void *>(storage)) state;
        return *made;
    }

    // It holds the lock until the end of the expression.
    class locked {
    public:
        detail::chunks *operator->() const noexcept { return &state_.chunks; }

    private:
        state &state_ = shared();
        std::lock_guard<Mutex> guard_{state_.lock};
    };
};

struct pool_allocator_tag {};
struct fast_pool_allocator_tag {};

namespace detail {

// All that the two allocators share. `T` may be void, or not yet complete.
template <class Tag, template <class, class, class, unsigned, unsigned> class Own, class T, class UserAllocator, class Mutex,
          unsigned NextSize, unsigned MaxSize>
class allocator {
public:
    using value_type = T;
    using user_allocator = UserAllocator;
    using mutex = Mutex;
    using pointer = T *;
    using const_pointer = const T *;
    using reference = std::add_lvalue_reference_t<T>;
    using const_reference = std::add_lvalue_reference_t<const T>;
    using size_type = typename UserAllocator::size_type;
    using difference_type = typename UserAllocator::difference_type;
    using is_always_equal = std::true_type;
    static constexpr unsigned next_size = NextSize;

    template <class U> struct rebind {
        using other = Own<U, UserAllocator, Mutex, NextSize, MaxSize>;
    };

    template <class U> static U *address(U &value) noexcept { return std::addressof(value); }
    static size_type max_size() noexcept { return (std::numeric_limits<size_type>::max)(); }
    template <class U, class... Args> static void construct(U *place, Args &&...args) {
        ::new (const_cast<std::remove_cv_t<U> *>(place)) U(std::forward<Args>(args)...);
    }
    template <class U> static void destroy(U *object) { object->~U(); }

    static T *allocate(size_type count, const void * = nullptr) {
        static_assert(alignof(T) <= 64, "no chunk is aligned to more than 64");
        return count > 0 ? static_cast<T *>(checked(storage<T>::ordered_malloc(count))) : nullptr;
    }
    static void deallocate(T *memory, size_type count) { storage<T>::ordered_free(memory, count); }

    template <class U> bool operator==(const Own<U, UserAllocator, Mutex, NextSize, MaxSize> &) const noexcept { return true; }
    template <class U> bool operator!=(const Own<U, UserAllocator, Mutex, NextSize, MaxSize> &) const noexcept { return false; }

private:
    // NOLINTNEXTLINE(bugprone-sizeof-expression): U may be a pointer
    template <class U> using storage = singleton_pool<Tag, sizeof(U), UserAllocator, Mutex, NextSize, MaxSize>;
};

} // namespace detail

template <class T, class UserAllocator = default_user_allocator_new_delete, class Mutex = details::pool::default_mutex,
          unsigned NextSize = 32, unsigned MaxSize = 0>
class pool_allocator;

template <class T, class UserAllocator = default_user_allocator_new_delete, class Mutex = details::pool::default_mutex,
          unsigned NextSize = 32, unsigned MaxSize = 0>
class fast_pool_allocator;

template <class T, class UserAllocator, class Mutex, unsigned NextSize, unsigned MaxSize>
class pool_allocator : public detail::allocator<pool_allocator_tag, boost_pool::pool_allocator, T, UserAllocator, Mutex, NextSize, MaxSize> {
public:
    pool_allocator() = default;
    template <class U> pool_allocator(const pool_allocator<U, UserAllocator, Mutex, NextSize, MaxSize> &) noexcept {}
};

template <class T, class UserAllocator, class Mutex, unsigned NextSize, unsigned MaxSize>
class fast_pool_allocator
    : public detail::allocator<fast_pool_allocator_tag, boost_pool::fast_pool_allocator, T, UserAllocator, Mutex, NextSize, MaxSize> {
public:
    fast_pool_allocator() = default;
    template <class U> fast_pool_allocator(const fast_pool_allocator<U, UserAllocator, Mutex, NextSize, MaxSize> &) noexcept {}

    using fast_pool_allocator::allocator::allocate;
    using fast_pool_allocator::allocator::deallocate;
    static T *allocate() { return allocate(1); }
    static void deallocate(T *memory) { deallocate(memory, 1); }
};

} // namespace boost_pool
} // namespace spawnpool
#endif

// The interface of Boost.Pool, on spawnpool's pools. docs/boost.md says how to port, and what differs.
//
// `malloc` and `free` are in brackets throughout, since some programs define them as macros.
#ifndef SPAWNPOOL_BOOST_POOL_HPP
#define SPAWNPOOL_BOOST_POOL_HPP

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <cstring>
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

// One of the library's pools, of one class.
class size_class {
public:
    bool open(std::size_t size, const char *name, const spawnpool_budget *owner, const spawnpool_source *source) noexcept {
        spawnpool_config options{};
        options.budget = owner;
        options.name = name;
        pool_.reset(spawnpool_pool_from_source(&size, 1, &options, source));
        if (pool_) spawnpool_layout_2_bins(get(), size, 1, &bins_);
        return pool_ != nullptr;
    }

    // The fast paths, which fail until it is open.
    bool pop(void *&chunk) const noexcept { return bins_.for_allocs->pop(chunk); }
    bin *for_frees() const noexcept { return bins_.for_frees; }

    // The start of the chunk or fallback value that has this address, or null.
    void *start_of(const void *address) const noexcept { return pool_ && address ? spawnpool_layout_2_start_of(get(), address) : nullptr; }
    spawnpool_pool *get() const noexcept { return pool_.get(); }

private:
    bins bins_;
    spawnpool::detail::handle<spawnpool_pool> pool_;
};

// All of a pool but its types. It makes each of the library's pools at its first allocation there.
class chunks {
public:
    chunks(const char *kind, const spawnpool_source *source, std::size_t size, std::size_t next_size, std::size_t max_size) noexcept
        : requested_size(size), next_count(next_size), first_count(next_size), most_count(max_size), chunk_size_(chunk_size_for(size)),
          kind_(kind), source_(source) {}
    chunks(const chunks &) = delete;
    chunks &operator=(const chunks &) = delete;

    void *take() noexcept {
        void *chunk = nullptr;
        return pools_[own].pop(chunk) ? chunk : take_slowly();
    }
    void give_back(void *chunk) noexcept {
        if (!SPAWNPOOL_DETAIL_LIKELY(chunk && for_frees_->push(chunk))) give_back_slowly(chunk);
    }

    // A run is one value of ours, but Boost lets its chunks be freed one by one. So a header has the bytes still in use.
    void *take_run(std::size_t count) noexcept {
        const std::size_t bytes = in_whole_chunks(product(count, requested_size));
        if (bytes <= chunk_size_) return count > 0 ? take() : nullptr;
        const std::size_t home = home_of_run(bytes);
        void *header = nullptr;
        if ((home == own || !pools_[home].pop(header)) && !(header = take_run_slowly(home, bytes))) return nullptr;
        count_runs(runs_ + 1);
        ::new (header) std::size_t(bytes);
        return static_cast<char *>(header) + align();
    }
    // These may be a whole run, a part of one, or neighbours that were taken one by one. So the address decides.
    void give_back_run(void *first, std::size_t count) noexcept {
        const std::size_t bytes = in_whole_chunks(product(count, requested_size));
        if (bytes <= chunk_size_) return count > 0 ? give_back(first) : void();
        if (!first || give_back_part(first, bytes, home_of_run(bytes)) || give_back_part(first, bytes)) return;
        for (std::size_t offset = 0; offset < bytes; offset += chunk_size_) give_back(static_cast<char *>(first) + offset);
    }
    // For a container, which gives back just what it took.
    void give_back_exact(void *memory, std::size_t bytes) noexcept {
        if (!memory) return;
        if (bytes > chunk_size_) return end_run(static_cast<char *>(memory) - align(), home_of_run(in_whole_chunks(bytes)));
        if (!pools_[own].for_frees()->push(memory)) (spawnpool_pool_free)(pools_[own].get(), memory);
    }

    bool owns(const void *address) const noexcept {
        return std::any_of(pools_.begin(), pools_.end(), [address](const size_class &pool) { return pool.start_of(address) != nullptr; });
    }

    // Both say whether memory went back.
    bool trim() noexcept {
        const std::size_t before = reserved_bytes();
        each_pool(spawnpool_pool_trim);
        next_count = first_count;
        return reserved_bytes() < before;
    }
    bool purge() noexcept {
        if (reserved_bytes() == 0) return false;
        clear(nullptr);
        each_pool(spawnpool_pool_trim);
        next_count = first_count;
        return true;
    }
    void clear(void (*destructor)(void *)) noexcept {
        each_pool([destructor](spawnpool_pool *pool) { spawnpool_pool_clear(pool, destructor); });
        count_runs(0);
    }

    const std::size_t requested_size;
    std::size_t next_count, first_count, most_count;

private:
    static std::size_t chunk_size_for(std::size_t size) noexcept { return size > SIZE_MAX - 8 ? SIZE_MAX : ((std::max)(size, std::size_t{1}) + 7) / 8 * 8; }
    // As in Boost, all of a run's last chunk may be used.
    std::size_t in_whole_chunks(std::size_t bytes) const noexcept {
        if (requested_size == chunk_size_ || bytes > SIZE_MAX - chunk_size_) return bytes;
        return (bytes + chunk_size_ - 1) / chunk_size_ * chunk_size_;
    }
    std::size_t align() const noexcept { return (chunk_size_ | 64) & (0 - (chunk_size_ | 64)); }

    // The first pool has the chunks, and long runs in its fallback. Short ones have a pool for each power of two from 16 B,
    // since in one they would keep taking turns at its peak. A user allocator is asked for each run by itself.
    static constexpr std::size_t own = 0, pool_count = 8;
    using pool_list = std::array<size_class, pool_count>;
    static constexpr std::size_t run_bytes(std::size_t home) noexcept { return std::size_t{8} << home; }
    std::size_t home_of_run(std::size_t bytes) const noexcept {
        if (source_ || bytes > run_bytes(pool_count - 1)) return own;
        std::size_t home = 1;
        for (std::size_t rest = (bytes - 1) / run_bytes(1); rest > 0; rest /= 2) home++;
        return home;
    }

    // Returns false, having done nothing, unless `first` is in a run of this pool. A lone chunk has no header.
    bool give_back_part(void *first, std::size_t bytes, std::size_t home) noexcept {
        void *header = pools_[home].start_of(first);
        if (!header || (home == own && spawnpool_pool_usable_size(pools_[own].get(), header) <= chunk_size_)) return false;
        std::size_t &bytes_in_use = *static_cast<std::size_t *>(header);
        bytes_in_use -= (std::min)(bytes, bytes_in_use);
        if (bytes_in_use == 0) end_run(header, home);
        return true;
    }
    bool give_back_part(void *first, std::size_t bytes) noexcept {
        for (std::size_t home = 0; runs_ > 0 && home < pool_count; home++) {
            if (give_back_part(first, bytes, home)) return true;
        }
        return false;
    }
    void end_run(void *header, std::size_t home) noexcept {
        count_runs(runs_ - 1);
        if (home == own || !pools_[home].for_frees()->push(header)) (spawnpool_pool_free)(pools_[home].get(), header);
    }

    // While a run is in use, the fast path of a free might take it for a chunk.
    void count_runs(std::size_t count) noexcept {
        runs_ = count;
        for_frees_ = count == 0 ? pools_[own].for_frees() : &disabled_bin;
    }

    template <class Visit> void each_pool(Visit visit) const noexcept {
        for (const size_class &pool : pools_) {
            if (pool.get()) visit(pool.get());
        }
    }
    std::size_t reserved_bytes() const noexcept {
        std::size_t bytes = 0;
        each_pool([&bytes](const spawnpool_pool *pool) { bytes += spawnpool_pool_stats(pool).reserved_bytes; });
        return bytes;
    }

    // Such as "pool<48>". `snprintf` would take as long as making the pool.
    std::array<char, 64> name(const char *ending) const noexcept {
        std::array<char, 64> text{};
        char *end = std::copy_n(kind_, std::strlen(kind_), text.data());
        *end++ = '<';
        end = std::to_chars(end, end + std::numeric_limits<std::size_t>::digits10 + 1, requested_size).ptr;
        std::copy_n(ending, std::strlen(ending), end);
        return text;
    }
    bool is_open(std::size_t home) noexcept {
        using budget_handle = spawnpool::detail::handle<spawnpool_budget>;
        if (!pools_[own].get()) {
            // A singleton serves the whole game, so it does not belong to whoever comes first.
            const budget_handle owner(kind_ == singleton ? nullptr : spawnpool_budget_current());
            if (!pools_[own].open(chunk_size_, name(">").data(), owner.get(), source_)) return false;
            count_runs(0);
        }
        if (pools_[home].get()) return true;
        const budget_handle owner(spawnpool_pool_budget(pools_[own].get()));
        return pools_[home].open(align() + run_bytes(home), name("> runs").data(), owner.get(), nullptr);
    }

    SPAWNPOOL_DETAIL_COLD void *take_slowly() noexcept {
        if (!is_open(own)) return nullptr;
        spawnpool_class_stats usage{};
        spawnpool_pool_class_stats(pools_[own].get(), &usage, 1);
        if (usage.live == usage.capacity) grow();
        return spawnpool_pool_alloc_aligned(pools_[own].get(), chunk_size_, align());
    }
    SPAWNPOOL_DETAIL_COLD void *take_run_slowly(std::size_t home, std::size_t bytes) noexcept {
        const std::size_t size = align() + (home == own ? (std::min)(bytes, SIZE_MAX - align()) : run_bytes(home));
        return is_open(home) ? spawnpool_pool_alloc_aligned(pools_[home].get(), size, align()) : nullptr;
    }
    SPAWNPOOL_DETAIL_COLD void give_back_slowly(void *memory) noexcept {
        if (memory && !give_back_part(memory, chunk_size_)) spawnpool_pool_free(pools_[own].get(), memory);
    }

    // If this fails, the pool grows by as little as it can get.
    void grow() noexcept {
        if (most_count > 0) next_count = (std::min)(next_count, most_count);
        if (spawnpool_pool_reserve(pools_[own].get(), chunk_size_, align(), next_count) != SPAWNPOOL_OK) {
            next_count = (std::max)(next_count / 2, std::size_t{1});
        } else {
            next_count = (std::min)(product(next_count, 2), most_count > 0 ? most_count : SIZE_MAX);
        }
    }

    const std::size_t chunk_size_;
    pool_list pools_;
    bin *for_frees_ = &disabled_bin;
    std::size_t runs_ = 0;
    const char *kind_;
    const spawnpool_source *source_;
};

template <class Tag, template <class, class, class, unsigned, unsigned> class Own, class T, class UserAllocator, class Mutex,
          unsigned NextSize, unsigned MaxSize>
class allocator;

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
        if constexpr (!std::is_trivially_destructible_v<T>) chunks_.clear([](void *object) { static_cast<T *>(object)->~T(); });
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
    template <class, template <class, class, class, unsigned, unsigned> class, class, class, class, unsigned, unsigned> friend class detail::allocator;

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
    // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer
    static void deallocate(T *memory, size_type count) { typename storage<T>::locked()->give_back_exact(memory, count * sizeof(T)); }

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

// Objects behind handles that go stale.
#ifndef SPAWNPOOL_HANDLES_HPP
#define SPAWNPOOL_HANDLES_HPP

#include <cstddef>
#include <functional>
#include <iterator>

#include "budget.hpp"

namespace SPAWNPOOL_DETAIL_OWN_COPY spawnpool {

// Names an object of a `handle_pool<T>`. One that is made empty names none.
template <class T> struct object_handle {
    spawnpool_handle bits = 0;

    explicit operator bool() const noexcept { return bits != 0; }
    friend bool operator==(object_handle one, object_handle other) noexcept { return one.bits == other.bits; }
    friend bool operator!=(object_handle one, object_handle other) noexcept { return one.bits != other.bits; }
    friend bool operator<(object_handle one, object_handle other) noexcept { return one.bits < other.bits; }
};

// Goes through a `handle_pool` in the order of its slots. Meanwhile any object may be removed, and it may or may not come
// to one that is inserted. Once its own object is removed, it may only be advanced. `Seen` is `T` or `const T`.
template <class T, class Seen> class object_iterator {
public:
    using iterator_category = std::forward_iterator_tag;
    using value_type = std::remove_const_t<T>;
    using difference_type = std::ptrdiff_t;
    using pointer = Seen *;
    using reference = Seen &;

    object_iterator() = default;
    explicit object_iterator(const spawnpool_handles *table) noexcept : walk_(spawnpool_handles_begin(table)) {
        if (table) ++*this;
    }
    template <class U, class = std::enable_if_t<std::is_same_v<const U, Seen>>>
    object_iterator(const object_iterator<T, U> &other) noexcept : walk_(other.walk_), object_(other.object_) {}

    object_handle<T> handle() const noexcept { return {walk_.handle}; }
    Seen &operator*() const noexcept { return *object_; }
    Seen *operator->() const noexcept { return object_; }
    object_iterator &operator++() noexcept {
        object_ = static_cast<Seen *>(spawnpool_inline_step_sized(&walk_, sizeof(T)));
        return *this;
    }
    object_iterator operator++(int) noexcept {
        const object_iterator before = *this;
        ++*this;
        return before;
    }
    friend bool operator==(const object_iterator &one, const object_iterator &other) noexcept { return one.object_ == other.object_; }
    friend bool operator!=(const object_iterator &one, const object_iterator &other) noexcept { return one.object_ != other.object_; }

private:
    template <class, class> friend class object_iterator;
    spawnpool_handles_walk walk_{};
    Seen *object_ = nullptr;
};

// Objects at stable addresses. It destroys those that are left when it goes.
template <class T> class handle_pool {
public:
    using value_type = T;
    using iterator = object_iterator<T, T>;
    using const_iterator = object_iterator<T, const T>;

    explicit handle_pool(const config &options = {}) : table_(detail::checked(spawnpool_handles_new(sizeof(T), alignof(T), options.get()))) {}
    handle_pool(handle_pool &&) noexcept = default;
    handle_pool &operator=(handle_pool &&other) noexcept {
        if (this != &other) {
            clear();
            table_ = std::move(other.table_);
        }
        return *this;
    }
    ~handle_pool() { clear(); }

    // An empty handle if it is refused. The constructor must not walk or clear this pool.
    template <class... Args> object_handle<T> try_insert(Args &&...args) {
        spawnpool_handle bits = 0;
        if (void *memory = spawnpool_handles_insert(table_.get(), &bits)) {
            detail::at_end if_it_throws([&] { spawnpool_handles_remove(table_.get(), bits, nullptr); });
            detail::build<T>(memory, std::forward<Args>(args)...);
            if_it_throws.call_off();
        }
        return {bits};
    }
    template <class... Args> object_handle<T> insert(Args &&...args) {
        const object_handle<T> inserted = try_insert(std::forward<Args>(args)...);
        if (!inserted) detail::fail();
        return inserted;
    }

    // Null if the handle is stale.
    T *get(object_handle<T> name) noexcept { return find(name); }
    const T *get(object_handle<T> name) const noexcept { return find(name); }
    bool contains(object_handle<T> name) const noexcept { return find(name) != nullptr; }
    // False if the handle is stale. The object's destructor may use this pool.
    bool remove(object_handle<T> name) noexcept { return spawnpool_handles_remove(table_.get(), name.bits, destructor()) != 0; }
    // Gives the iterator that follows.
    iterator erase(iterator at) noexcept {
        remove(at.handle());
        return ++at;
    }
    void clear() noexcept {
        if (table_) spawnpool_handles_clear(table_.get(), destructor());
    }

    iterator begin() noexcept { return iterator(table_.get()); }
    const_iterator begin() const noexcept { return const_iterator(table_.get()); }
    iterator end() noexcept { return {}; }
    const_iterator end() const noexcept { return {}; }
    // Calls `visit(handle, object)` for each.
    template <class Visit> void for_each(Visit &&visit) { visit_from(begin(), visit); }
    template <class Visit> void for_each(Visit &&visit) const { visit_from(begin(), visit); }

    // Makes sure that `count` more objects fit without growing.
    void reserve(std::size_t count) { detail::expect_ok(spawnpool_handles_reserve(table_.get(), count)); }
    void trim() noexcept { spawnpool_handles_trim(table_.get()); }
    spawnpool::stats stats() const noexcept { return spawnpool_handles_stats(table_.get()); }
    std::size_t size() const noexcept { return table_ ? spawnpool_handles_count(table_.get()) : 0; }
    bool empty() const noexcept { return size() == 0; }

private:
    template <class Iterator, class Visit> static void visit_from(Iterator at, Visit &visit) {
        for (; at != Iterator(); ++at) {
            object_handle<T> name = at.handle();
            visit(name, *at);
        }
    }
    T *find(object_handle<T> name) const noexcept { return static_cast<T *>(spawnpool_inline_get_sized(table_.get(), name.bits, sizeof(T))); }
    static auto destructor() noexcept -> void (*)(void *) {
        if constexpr (std::is_trivially_destructible_v<T>) return nullptr;
        return [](void *object) { static_cast<T *>(object)->~T(); };
    }

    detail::handle<spawnpool_handles> table_;
};

} // namespace spawnpool

template <class T> struct std::hash<spawnpool::object_handle<T>> {
    std::size_t operator()(spawnpool::object_handle<T> name) const noexcept { return std::hash<spawnpool_handle>{}(name.bits); }
};

#endif

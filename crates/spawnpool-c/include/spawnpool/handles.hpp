// Objects behind handles that go stale.
#ifndef SPAWNPOOL_HANDLES_HPP
#define SPAWNPOOL_HANDLES_HPP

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

// Objects at stable addresses. It destroys those that are left when it goes.
template <class T> class handle_pool {
public:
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
    T *get(object_handle<T> name) noexcept { return static_cast<T *>(spawnpool_handles_get(table_.get(), name.bits)); }
    const T *get(object_handle<T> name) const noexcept { return static_cast<T *>(spawnpool_handles_get(table_.get(), name.bits)); }
    // False if the handle is stale. The object's destructor may use this pool.
    bool remove(object_handle<T> name) noexcept {
        return spawnpool_handles_remove(table_.get(), name.bits, [](void *object) { static_cast<T *>(object)->~T(); }) != 0;
    }

    // Calls `visit(handle, object)`, which may remove any. It may or may not come to one that it inserts.
    template <class Visit> void for_each(Visit &&visit) {
        for (object_handle<T> name = after({}); name; name = after(name)) visit(name, *get(name));
    }
    void clear() noexcept {
        while (table_ && after({})) for_each([this](object_handle<T> name, T &) { remove(name); });
    }

    spawnpool::stats stats() const noexcept { return spawnpool_handles_stats(table_.get()); }
    std::size_t size() const noexcept {
        const spawnpool::stats now = table_ ? stats() : spawnpool::stats{};
        return static_cast<std::size_t>(now.allocs - now.frees);
    }

private:
    object_handle<T> after(object_handle<T> name) const noexcept { return {spawnpool_handles_next(table_.get(), name.bits)}; }
    detail::handle<spawnpool_handles> table_;
};

} // namespace spawnpool
#endif

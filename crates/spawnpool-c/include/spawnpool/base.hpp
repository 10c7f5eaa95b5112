// Failures, and what the other headers share.
#ifndef SPAWNPOOL_BASE_HPP
#define SPAWNPOOL_BASE_HPP

#if __cplusplus < 201703L && !(defined(_MSVC_LANG) && _MSVC_LANG >= 201703L)
#error "spawnpool's C++ headers need C++17. In CMake: target_compile_features(game PRIVATE cxx_std_17)"
#endif

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

#include "../spawnpool.h"

// Each module may have its own copy of the library, so it must also call its own copies of these inline functions. If
// they were hidden, gcc would warn of every class that has one of ours as a member.
#ifdef __ELF__
#define SPAWNPOOL_DETAIL_OWN_COPY [[gnu::visibility("protected")]]
#else
#define SPAWNPOOL_DETAIL_OWN_COPY
#endif

// This type is one for all modules, so that any can catch it.
namespace spawnpool {

// The calling thread's last failure.
class error : public std::bad_alloc {
public:
    SPAWNPOOL_DETAIL_OWN_COPY error() noexcept { std::snprintf(message_, sizeof message_, "%s", spawnpool_last_message()); }
    spawnpool_status status() const noexcept { return status_; }
    // That of the budget which refused, or 0.
    std::uintptr_t user_data() const noexcept { return user_data_; }
    const char *what() const noexcept override { return message_; }

private:
    spawnpool_status status_ = spawnpool_last_status();
    std::uintptr_t user_data_ = spawnpool_last_user_data();
    char message_[256];
};

} // namespace spawnpool

namespace SPAWNPOOL_DETAIL_OWN_COPY spawnpool {

using stats = spawnpool_stats;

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
    void operator()(spawnpool_checkpoint *checkpoint) const noexcept { spawnpool_checkpoint_destroy(checkpoint); }
    void operator()(spawnpool_handles *handles) const noexcept { spawnpool_handles_destroy(handles); }
    void operator()(spawnpool_plan *plan) const noexcept { spawnpool_plan_destroy(plan); }
    void operator()(spawnpool_pool *pool) const noexcept { spawnpool_pool_destroy(pool); }
    void operator()(spawnpool_arena *arena) const noexcept { spawnpool_arena_destroy(arena); }
    void operator()(spawnpool_ring *ring) const noexcept { spawnpool_ring_destroy(ring); }
};

template <class T> using handle = std::unique_ptr<T, destroyer>;

template <class T, class... Args> T *build(void *memory, Args &&...args) {
    if constexpr (std::is_constructible_v<T, Args...>) {
        return ::new (memory) T(std::forward<Args>(args)...);
    } else {
        return ::new (memory) T{std::forward<Args>(args)...};
    }
}

// A size that no pool gives, if the product would wrap.
inline std::size_t product(std::size_t count, std::size_t size) noexcept {
    return size > 0 && count > SIZE_MAX / size ? SIZE_MAX : count * size;
}

// Runs `work` as it goes out of scope, unless that has been called off.
template <class Work> class at_end {
public:
    explicit at_end(Work work) noexcept : work_(std::move(work)) {}
    at_end(const at_end &) = delete;
    at_end &operator=(const at_end &) = delete;
    ~at_end() {
        if (is_due_) work_();
    }
    void call_off() noexcept { is_due_ = false; }

private:
    Work work_;
    bool is_due_ = true;
};

} // namespace detail

} // namespace spawnpool
#endif

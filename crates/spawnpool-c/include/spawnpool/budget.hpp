// Budgets and their scopes, plans and configs, frames and the report.
#ifndef SPAWNPOOL_BUDGET_HPP
#define SPAWNPOOL_BUDGET_HPP

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base.hpp"

namespace SPAWNPOOL_DETAIL_OWN_COPY spawnpool {

// A named account in a tree. Pools that charge it may outlive this handle.
class budget {
public:
    explicit budget(const char *name) : budget(name, nullptr) {}
    // That of this thread's innermost scope, or the built-in one.
    static budget current() { return budget(spawnpool_budget_current()); }
    budget child(const char *name) const { return {name, get()}; }
    void set_limit(std::size_t bytes) const noexcept { spawnpool_budget_set_limit(get(), bytes); }
    // It never refuses: passing it is an overrun.
    void set_soft_limit(std::size_t bytes) const noexcept { spawnpool_budget_set_soft_limit(get(), bytes); }
    // A number or pointer of the game's, which overruns and errors carry.
    void set_user_data(std::uintptr_t data) const noexcept { spawnpool_budget_set_user_data(get(), data); }
    void reset_peak() const noexcept { spawnpool_budget_reset_peak(get()); }
    void fail_allocation(std::size_t nth) const { detail::expect_ok(spawnpool_budget_fail_allocation(get(), nth)); }
    std::size_t limit() const noexcept { return spawnpool_budget_limit(get()); }
    std::size_t soft_limit() const noexcept { return spawnpool_budget_soft_limit(get()); }
    // Under the tightest limit from here up, or SPAWNPOOL_NO_LIMIT.
    std::size_t remaining() const noexcept { return spawnpool_budget_remaining(get()); }
    std::uintptr_t user_data() const noexcept { return spawnpool_budget_user_data(get()); }
    std::optional<budget> parent() const {
        spawnpool_budget *above = spawnpool_budget_parent(get());
        return above ? std::optional<budget>(budget(above)) : std::nullopt;
    }
    std::string path() const {
        std::string text(spawnpool_budget_path(get(), nullptr, 0), '\0');
        spawnpool_budget_path(get(), text.data(), text.size() + 1);
        return text;
    }
    // Whether this thread's last failure names it.
    bool refused_last() const noexcept { return spawnpool_last_budget_is(get()) != 0; }
    spawnpool::stats stats() const noexcept { return spawnpool_budget_stats(get()); }
    spawnpool_budget *get() const noexcept { return handle_.get(); }

private:
    friend class pool;
    template <class Raw, class = std::enable_if_t<std::is_same_v<Raw, spawnpool_budget>>>
    explicit budget(Raw *raw) : handle_(detail::checked(raw)) {}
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

// What a budget and those below it hold at one moment.
class checkpoint {
public:
    // Of all budgets.
    checkpoint() : handle_(detail::checked(spawnpool_checkpoint_new(nullptr))) {}
    explicit checkpoint(const budget &top) : handle_(detail::checked(spawnpool_checkpoint_new(top.get()))) {}
    // Fails, naming them, if any hold more live bytes than they did.
    void assert_no_growth() const { detail::expect_ok(spawnpool_checkpoint_no_growth(handle_.get())); }

private:
    detail::handle<spawnpool_checkpoint> handle_;
};

// Runs `work`, and fails, naming the call, if that used the tracked heap or made a pool or arena take a block.
template <class Work> void assert_no_alloc(Work &&work) {
    const spawnpool_no_alloc begun = spawnpool_no_alloc_begin();
    detail::at_end if_it_throws([begun] { spawnpool_no_alloc_end(begun); });
    std::forward<Work>(work)();
    if_it_throws.call_off();
    detail::expect_ok(spawnpool_no_alloc_end(begun));
}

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

inline void mark_frame() noexcept { spawnpool_mark_frame(nullptr, nullptr); }

// The same, and gives `on_overrun` a `const spawnpool_overrun &` for each budget that went over its limit. It must not throw.
template <class OnOverrun> void mark_frame(OnOverrun on_overrun) noexcept {
    const auto call = [](const spawnpool_overrun *overrun, void *own) noexcept { (*static_cast<OnOverrun *>(own))(*overrun); };
    spawnpool_mark_frame_active(nullptr, call, &on_overrun);
}

// Names this moment in the recording, if there is one.
inline void mark(const char *name) noexcept { spawnpool_mark(name); }

// The budget tree as a table.
inline std::string report() {
    std::string text(4096, '\0');
    for (;;) {
        const std::size_t capacity = text.size();
        const std::size_t length = spawnpool_report(text.data(), capacity);
        text.resize(length < capacity ? length : 2 * length);
        if (length < capacity) return text;
    }
}

} // namespace spawnpool
#endif

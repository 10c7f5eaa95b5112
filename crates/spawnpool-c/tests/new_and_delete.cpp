// Built without exceptions, and with AddressSanitizer, which has every form of `new` too.

#define SPAWNPOOL_REPLACE_NEW_DELETE
#include <spawnpool.hpp>

#include "check.h"

namespace {

template <class... Form> void both_kinds_are_ours(Form... form) {
    const spawnpool::budget budget("forms");
    const spawnpool::scope scope(budget);
    operator delete(operator new(64, form...), form...);
    operator delete[](operator new[](64, form...), form...);
    CHECK(budget.stats().allocs == 2 && budget.stats().frees == 2);
}

} // namespace

int main() {
    const std::align_val_t wide{64};
    both_kinds_are_ours();
    both_kinds_are_ours(wide);
    both_kinds_are_ours(std::nothrow);
    both_kinds_are_ours(wide, std::nothrow);

    const volatile std::size_t too_much = SIZE_MAX - 100;
    const std::unique_ptr<char[]> refused(static_cast<char *>(operator new[](too_much, std::nothrow)));
    CHECK(!refused);
}

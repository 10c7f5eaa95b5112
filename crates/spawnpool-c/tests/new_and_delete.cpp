// Built without exceptions or RTTI.

#define SPAWNPOOL_REPLACE_NEW_DELETE
#include <spawnpool.hpp>
#include <spawnpool/boost_pool.hpp>

#include "check.h"

namespace {

template <class... Form> void both_kinds_are_ours(Form... form) {
    const spawnpool::budget budget("forms");
    const spawnpool::scope scope(budget);
    operator delete(operator new(64, form...), form...);
    operator delete[](operator new[](64, form...), form...);
    CHECK(budget.stats().allocs == 2 && budget.stats().frees == 2);
}

struct Drawn {
    virtual ~Drawn() = default;
};
struct Heard {
    virtual ~Heard() = default;
};
template <int Bytes> struct Door : Drawn, Heard {
    char bytes[Bytes];
};

void a_later_base_leads_to_the_start_of_its_object() {
    spawnpool::pool pool;
    spawnpool::unique_ptr<Heard> in_a_chunk = pool.make<Door<8>>(), in_the_fallback = pool.make<Door<999>>();
    in_a_chunk.reset(), in_the_fallback.reset();
    CHECK(pool.stats().frees == 2 && pool.stats().live_bytes == 0);
}

} // namespace

int main() {
    a_later_base_leads_to_the_start_of_its_object();
    const std::align_val_t wide{64};
    both_kinds_are_ours();
    both_kinds_are_ours(wide);
    both_kinds_are_ours(std::nothrow);
    both_kinds_are_ours(wide, std::nothrow);

    const volatile std::size_t too_much = SIZE_MAX - 100;
    const std::unique_ptr<char[]> refused(static_cast<char *>(operator new[](too_much, std::nothrow)));
    CHECK(!refused);
}

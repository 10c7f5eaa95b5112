// The inlined paths against the library's counts, and the C++ faces of what an engine needs.

#define SPAWNPOOL_REPLACE_NEW_DELETE
#include <spawnpool.hpp>
#include <spawnpool/boost_pool.hpp>

#include <algorithm>
#include <array>
#include <cstring>
#include <list>
#include <map>
#include <numeric>
#include <random>
#include <thread>
#include <unordered_set>
#include <vector>

#include "check.h"

namespace {

template <class Work> spawnpool_status failure_of(Work work) {
    try {
        work();
    } catch (const spawnpool::error &error) {
        return error.status();
    }
    return SPAWNPOOL_OK;
}

// Frames shut the fast paths from another thread, and the C calls take the same chunks.
void inlined_calls_are_counted_exactly(const spawnpool::config &options) {
    struct Block {
        unsigned char *memory;
        std::size_t size, align;
    };
    spawnpool::pool pool({8, 24, 40, 48, 64, 200, 1024}, options);
    std::atomic<bool> is_done{false};
    std::thread frames([&] {
        while (!is_done) spawnpool::mark_frame(), std::this_thread::yield();
    });
    std::mt19937 random(1);
    std::vector<Block> blocks(3000);
    std::uint64_t calls = 0;
    for (int step = 0; step < 200'000; step++) {
        const std::size_t at = random() % blocks.size();
        Block &block = blocks[at];
        CHECK(!block.memory || (block.memory[0] == at % 251 && block.memory[block.size - 1] == at % 251));
        if (step % 3) pool.deallocate_sized(block.memory, block.size, block.align);
        else pool.deallocate(block.memory);
        block = {nullptr, 1 + random() % (step % 50 ? 64 : 1500), std::size_t{1} << random() % 6};
        if (step / 20'000 % 2 == 0 || random() % 4 == 0) {
            void *memory = step % 5 ? pool.allocate(block.size, block.align) : spawnpool_pool_alloc_aligned(pool.get(), block.size, block.align);
            CHECK(reinterpret_cast<std::uintptr_t>(memory) % block.align == 0);
            block.memory = static_cast<unsigned char *>(std::memset(memory, static_cast<int>(at % 251), block.size));
            calls++;
        }
    }
    is_done = true;
    frames.join();
    for (const Block &block : blocks) pool.deallocate_sized(block.memory, block.size, block.align);
    CHECK(pool.stats().allocs == calls && pool.stats().frees == calls && pool.stats().live_bytes == 0);
}

void an_object_pool_that_overflows_frees_each_to_its_place() {
    spawnpool::object_pool<std::array<int, 6>> pool(spawnpool::config().no_growth());
    pool.reserve(4);
    for (int round = 0; round < 3; round++) {
        std::vector<std::array<int, 6> *> objects(10);
        for (auto &object : objects) object = pool.construct();
        for (auto *object : objects) pool.destroy(object);
    }
    CHECK(pool.stats().overflows == 18 && pool.stats().live_bytes == 0);
}

// One that is descheduled within the few instructions of its fast path may add that one block.
void threads_do_not_pass_a_limit_between_them() {
    const spawnpool::budget physics("physics");
    physics.set_limit(1 << 20);
    std::array<std::vector<void *>, 8> blocks;
    std::vector<std::thread> threads;
    threads.reserve(blocks.size());
    for (auto &own : blocks) {
        threads.emplace_back([&] {
            while (void *block = spawnpool_malloc_in(physics.get(), 16 + own.size() % 64 * 16)) own.push_back(block);
        });
    }
    for (std::thread &thread : threads) thread.join();
    CHECK(physics.stats().live_bytes <= (1 << 20) + blocks.size() * 1024 && physics.stats().live_bytes > (1 << 20) - 16384);
    for (auto &own : blocks) std::for_each(own.begin(), own.end(), spawnpool_free);
}

void containers_live_in_an_arena_and_its_scopes() {
    spawnpool::arena first;
    spawnpool::arena frame = std::move(first);
    std::vector<int, spawnpool::arena_allocator<int>> kept(frame);
    for (int round = 0; round < 100; round++) {
        spawnpool::arena_scope scratch(frame);
        spawnpool::arena_scope inner(scratch);
        std::map<int, int, std::less<>, spawnpool::arena_allocator<std::pair<const int, int>>> squares(inner);
        for (int at = 0; at < 200; at++) squares[at] = at * at;
        kept.push_back(*scratch.make<int>(squares[round]));
    }
    CHECK(kept[99] == 99 * 99 && kept[10] == 100 && frame.stats().live_bytes < 2000 && frame.stats().allocs > 20'100);
    CHECK(frame.allocate(1) && reinterpret_cast<std::uintptr_t>(frame.allocate(3, 16)) % 16 == 0 && !frame.try_allocate(SIZE_MAX));
}

void scopes_that_overlap_never_fill_a_fixed_arena() {
    for (const std::size_t open : {3U, 40U}) {
        spawnpool::arena fixed(spawnpool::config().no_growth().no_fallback());
        fixed.reserve(2 * open * 1000);
        std::list<spawnpool::arena_scope> jobs;
        for (int job = 0; job < 10'000; job++) {
            CHECK(jobs.emplace_back(fixed).try_allocate(1000));
            if (jobs.size() == open) jobs.erase(std::next(jobs.begin(), job % 3));
        }
        CHECK(fixed.stats().peak_bytes == open * 1000);
    }
}

void workers_share_an_arena_and_keep_results_in_a_ring() {
    spawnpool::sync_arena frame;
    spawnpool::ring_arena results(2);
    const spawnpool::budget actor("actor");
    spawnpool::kept<int> paths[4];
    std::vector<std::thread> workers;
    for (auto &path : paths) {
        workers.emplace_back([&] {
            spawnpool::arena_scope scratch(frame);
            spawnpool::arena_scope_in charged(scratch, actor);
            spawnpool::arena_scope_mut inner(charged);
            std::vector<int, spawnpool::arena_allocator<int>> steps(inner);
            for (int step = 0; step < 1000; step++) steps.push_back(*frame.make<int>(step));
            path = results.copy(steps.data(), steps.size());
        });
    }
    for (auto &worker : workers) worker.join();
    CHECK(frame.stats().allocs == 4000 && actor.stats().peak_bytes >= 4000 && actor.stats().live_bytes == 0);
    frame.reset(), results.advance();
    const auto one = results.make<int>(1);
    for (const auto &path : paths) CHECK(path.size() == 1000 && results.get(path)[999] == 999);
    results.advance();
    CHECK(!results.get(paths[0]) && *results.get(one) == 1 && !results.get(spawnpool::kept<int>()));
}

struct Unit {
    static inline int alive = 0;
    spawnpool::handle_pool<Unit> *home;
    spawnpool::object_handle<Unit> escort;

    Unit(spawnpool::handle_pool<Unit> *pool, spawnpool::object_handle<Unit> other) : home(pool), escort(other) { alive++; }
    ~Unit() { alive--, home->remove(escort); }
};

void an_object_behind_a_handle_is_destroyed_once() {
    {
        spawnpool::handle_pool<Unit> units;
        const auto escort = units.insert(&units, spawnpool::object_handle<Unit>{});
        const auto ship = units.insert(&units, escort);
        CHECK(units.get(ship)->escort == escort && units.remove(ship) && !units.get(escort) && !units.remove(ship));
        spawnpool::object_handle<Unit> last;
        for (int at = 0; at < 100; at++) last = units.insert(&units, last);
        CHECK(units.size() == 100 && Unit::alive == 100 && !units.get(ship));
    }
    CHECK(Unit::alive == 0);
}

void a_handle_pool_is_a_range() {
    spawnpool::handle_pool<int> numbers;
    numbers.reserve(200);
    std::unordered_set<spawnpool::object_handle<int>> handles;
    for (int number = 0; number < 200; number++) handles.insert(numbers.insert(number));
    CHECK(handles.size() == 200 && numbers.stats().reserved_bytes == 200 * sizeof(int));
    for (auto at = numbers.begin(); at != numbers.end();) at = *at % 2 == 1 ? numbers.erase(at) : std::next(at);
    for (int &number : numbers) number /= 2;
    const auto &seen = numbers;
    CHECK(std::accumulate(seen.begin(), seen.end(), 0) == 4950 && std::is_sorted(seen.begin(), seen.end()));
    seen.for_each([&](spawnpool::object_handle<int> name, const int &number) { CHECK(seen.get(name) == &number && handles.erase(name) == 1); });
    CHECK(handles.size() == 100 && !seen.contains(*handles.begin()) && std::next(seen.begin(), 100) == numbers.end());
    numbers.clear();
    CHECK(numbers.empty() && numbers.begin() == numbers.end());

    spawnpool::handle_pool<const int> constants;
    const auto seven = constants.insert(7);
    constants.for_each([&](spawnpool::object_handle<const int> name, int number) { CHECK(name == seven && number == 7); });
}

void containers_keep_to_a_budget() {
    struct alignas(64) Wide {
        char bytes[64];
    };
    const spawnpool::budget paths("paths");
    paths.set_limit(10'000);
    {
        std::vector<Wide, spawnpool::budget_allocator<Wide>> list(10, paths);
        CHECK(reinterpret_cast<std::uintptr_t>(list.data()) % 64 == 0 && paths.stats().live_bytes >= 640);
        CHECK(failure_of([&] { list.resize(1000); }) == SPAWNPOOL_OVER_BUDGET && list.size() == 10);
#ifdef SPAWNPOOL_HAS_MEMORY_RESOURCE
        spawnpool::memory_resource resource(paths);
        std::pmr::vector<char> bytes(5000, &resource);
        CHECK(paths.stats().live_bytes >= 5640 && failure_of([&] { bytes.resize(9000); }) == SPAWNPOOL_OVER_BUDGET);
#endif
    }
    CHECK(paths.stats().live_bytes == 0);
}

void actors_have_limits_and_tests_have_checks() {
    const spawnpool::budget ai("ai"), actor = ai.child("actor");
    actor.set_limit(32);
    spawnpool::pool tasks = spawnpool::pool(spawnpool::config().budget(ai)).for_budget(actor);
    const spawnpool::checkpoint before(ai);
    auto task = tasks.make<std::array<char, 32>>();
    CHECK(!tasks.try_make<int>() && failure_of([&] { before.assert_no_growth(); }) == SPAWNPOOL_GREW);
    spawnpool::assert_no_alloc([&] { task.reset(); });
    before.assert_no_growth();
    std::vector<int> list;
    CHECK(failure_of([&] { spawnpool::assert_no_alloc([&] { list.push_back(1); }); }) == SPAWNPOOL_ALLOCATED);
}

void a_share_counts_its_inlined_calls_and_names_who_refused() {
    using Task = std::array<char, 32>;
    const spawnpool::budget ai("ai"), actor = ai.child("actor");
    actor.set_limit(3200);
    actor.set_user_data(7);
    spawnpool::pool all(spawnpool::config().budget(ai)), tasks = all.for_budget(actor);
    CHECK(tasks.budget().path() == "ai/actor" && !ai.parent() && actor.parent().value_or(ai.child("other")).path() == "ai");
    for (int round = 0; round < 3; round++) {
        std::vector<spawnpool::unique_ptr<Task>> held;
        tasks.prefetch();
        held.push_back(tasks.make<Task>(Task{'a'}));
        while (auto copy = tasks.try_clone(held.back())) held.push_back(std::move(copy));
        CHECK(held.size() == 100 && held.back()->front() == 'a' && actor.refused_last() && spawnpool::error().user_data() == 7);
        held.resize(40);
        CHECK(actor.remaining() == 1920 && all.stats().live_bytes == 1280);
    }
    const spawnpool::stats stats = actor.stats();
    CHECK(stats.allocs == 300 && stats.frees == 300 && stats.peak_bytes == 3200 && stats.refused == 3);
}

void a_frame_names_the_actor_over_its_soft_limit() {
    struct Actor {
        spawnpool::pool share;
        std::vector<int, spawnpool::allocator<int>> route{share};
    };
    const spawnpool::budget ai("ai");
    spawnpool::pool all_tasks(spawnpool::config().budget(ai));
    const spawnpool::budget budget = ai.child("actor");
    budget.set_soft_limit(100);
    budget.set_user_data(17);
    Actor actor{all_tasks.for_budget(budget)};
    spawnpool::mark_frame();
    actor.route.resize(50);
    std::uintptr_t named = 0;
    spawnpool::mark_frame([&](const spawnpool_overrun &overrun) { named = overrun.user_data; });
    CHECK(named == 17);
}

void a_ported_pool_shows_in_the_report_and_keeps_to_a_limit() {
    const spawnpool::budget particles("particles");
    const spawnpool::scope scope(particles);
    particles.set_limit(10'000);
    spawnpool::boost_pool::pool<> pool(40);
    int count = 0;
    while (pool.malloc()) count++;
    CHECK(count == 250 && spawnpool::report().find("pool<40>") != std::string::npos);
    particles.set_limit(SPAWNPOOL_NO_LIMIT);
    CHECK(pool.purge_memory() && !pool.ordered_malloc(SIZE_MAX / 40 + 2));
    pool.free(pool.malloc());
    for (const std::size_t length : {3U, 25U, 26U}) {
        void *run = pool.ordered_malloc(length);
        CHECK(pool.is_from(static_cast<char *>(run) + 40 * length - 1) && particles.stats().live_bytes >= 40 * length);
        pool.free(run); // Its first chunk.
        CHECK(particles.stats().live_bytes > 0);
        pool.free(static_cast<char *>(run) + 40, length - 1);
        pool.free(pool.ordered_malloc(2), length);
        CHECK(particles.stats().live_bytes == 0);
    }
    using longs = spawnpool::boost_pool::singleton_pool<spawnpool::boost_pool::pool_allocator_tag, sizeof(long)>;
    longs::free(spawnpool::boost_pool::pool_allocator<long>::allocate(4), 4);
    CHECK(longs::release_memory());
    CHECK(pool.release_memory() && particles.stats().reserved_bytes == 0);
}

void the_gaps_between_aligned_blocks_count() {
    for (const std::size_t align : {128U, 1024U, 4096U}) {
        spawnpool::budget physics("physics");
        physics.set_limit(100'000);
        std::vector<void *> blocks;
        while (void *block = spawnpool_malloc_aligned_in(physics.get(), 16, align)) blocks.push_back(block);
#ifndef SPAWNPOOL_CHECKS
        CHECK(blocks.size() == 100'000 / align);
#endif
        for (void *block : blocks) spawnpool_free(block);
    }
}

void a_shrink_at_the_limit_is_no_failure() {
    spawnpool::budget full("full");
    spawnpool::pool pool(spawnpool::config().budget(full));
    void *value = pool.allocate(500);
    full.set_limit(1);
    CHECK(!spawnpool_malloc_aligned(8, 3) && spawnpool_last_status() == SPAWNPOOL_BAD_CONFIG);
    CHECK(pool.try_reallocate(value, 8) == value && spawnpool_last_status() == SPAWNPOOL_BAD_CONFIG);
}

template <class Pool> void a_pool_that_was_moved_is_empty() {
    Pool first;
    const Pool second = std::move(first);
    CHECK(first.size() == 0 && second.size() == 0); // NOLINT(bugprone-use-after-move,clang-analyzer-cplusplus.Move)
}

// Script binders take the addresses of members.
static_assert(std::is_same_v<decltype(&spawnpool::pool::deallocate), void (spawnpool::pool::*)(void *) noexcept>);
static_assert(std::is_same_v<decltype(&spawnpool::arena::trim), void (spawnpool::arena::*)() noexcept>);

} // namespace

int main() try {
    the_gaps_between_aligned_blocks_count();
    a_shrink_at_the_limit_is_no_failure();
    a_pool_that_was_moved_is_empty<spawnpool::object_pool<int>>();
    a_pool_that_was_moved_is_empty<spawnpool::handle_pool<int>>();
    inlined_calls_are_counted_exactly({});
    inlined_calls_are_counted_exactly(spawnpool::config().no_growth());
    inlined_calls_are_counted_exactly(spawnpool::config().thread_safe());
    an_object_pool_that_overflows_frees_each_to_its_place();
    threads_do_not_pass_a_limit_between_them();
    containers_live_in_an_arena_and_its_scopes();
    scopes_that_overlap_never_fill_a_fixed_arena();
    workers_share_an_arena_and_keep_results_in_a_ring();
    an_object_behind_a_handle_is_destroyed_once();
    a_handle_pool_is_a_range();
    containers_keep_to_a_budget();
    actors_have_limits_and_tests_have_checks();
    a_share_counts_its_inlined_calls_and_names_who_refused();
    a_frame_names_the_actor_over_its_soft_limit();
    a_ported_pool_shows_in_the_report_and_keeps_to_a_limit();
} catch (const std::exception &error) {
    std::puts(error.what());
    return 1;
}

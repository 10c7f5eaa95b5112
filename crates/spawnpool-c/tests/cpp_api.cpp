#define SPAWNPOOL_REPLACE_NEW_DELETE
#define check(condition) // As some engines have.
#include <spawnpool.hpp>

#include <list>
#include <map>
#include <stdexcept>
#include <thread>
#include <vector>

#include "check.h"

namespace {

template <class Exception, class Work> bool throws(Work work) {
    try {
        work();
    } catch (const Exception &) {
        return true;
    }
    return false;
}

struct Node {
    static inline int alive = 0;
    spawnpool::object_pool<Node> *home;
    Node *child;

    Node(spawnpool::object_pool<Node> *pool, Node *below, bool fails = false) : home(pool), child(below) {
        if (fails) throw std::runtime_error("no node");
        alive++;
    }
    ~Node() {
        alive--;
        home->destroy(child);
    }
};

void an_object_pool_destroys_what_is_left_once() {
    const spawnpool::budget budget("nodes");
    {
        spawnpool::object_pool<Node> pool(spawnpool::config().budget(budget).no_growth());
        pool.reserve(300);
        std::vector<Node *> parents(200);
        for (Node *&parent : parents) parent = pool.construct(&pool, pool.construct(&pool, nullptr));
        for (std::size_t at = 0; at < parents.size(); at += 4) pool.destroy(parents[at]);
        CHECK(Node::alive == 300 && pool.size() == 300 && pool.stats().overflows == 100);
    }
    CHECK(Node::alive == 0 && budget.stats().frees == 400 && budget.stats().reserved_bytes == 0);
}

void a_constructor_that_throws_loses_no_chunk() {
    auto objects = spawnpool::object_pool<Node>::fixed(1);
    auto pool = spawnpool::pool::fixed(sizeof(Node), 1);
    CHECK(throws<std::runtime_error>([&] { objects.construct(&objects, nullptr, true); }));
    CHECK(throws<std::runtime_error>([&] { pool.make<Node>(&objects, nullptr, true); }));
    CHECK(objects.try_construct(&objects, nullptr) && pool.try_make<Node>(&objects, nullptr));
    CHECK(!objects.try_construct(&objects, nullptr));
    CHECK(throws<std::bad_alloc>([&] { objects.construct(&objects, nullptr); }));
    CHECK(throws<spawnpool::error>([] { spawnpool::pool({16, 8}); }));
}

void a_unique_ptr_frees_through_any_base() {
    struct First {
        virtual ~First() = default;
        long padding = 0;
    };
    struct Second {
        virtual ~Second() = default;
    };
    struct alignas(128) Both : First, Second {};
    struct Plain {};
    struct Derived : First, Plain {};
    static_assert(!std::is_convertible_v<spawnpool::unique_ptr<Derived>, spawnpool::unique_ptr<Plain>>);
    spawnpool::pool pool;
    spawnpool::unique_ptr<Second> second = pool.make<Both>();
    CHECK(reinterpret_cast<std::uintptr_t>(dynamic_cast<void *>(second.get())) % 128 == 0);
    second.reset();
    CHECK(pool.stats().frees == 1 && pool.stats().live_bytes == 0);
}

struct Link {
    spawnpool::unique_ptr<Link> next;
};

void a_type_can_hold_a_unique_ptr_to_its_own_kind() {
    spawnpool::pool pool;
    pool.make<Link>(pool.make<Link>()).reset();
    CHECK(pool.stats().frees == 2);
}

void containers_live_in_pools_and_arenas() {
    const spawnpool::budget budget("containers");
    spawnpool::pool pool(spawnpool::config().budget(budget));
    spawnpool::arena arena;
    {
        std::list<int, spawnpool::allocator<int>> list(1000, 7, pool);
        spawnpool::memory_resource in_pool(pool), in_arena(arena);
        std::pmr::map<int, std::pmr::string> names(&in_pool);
        names[1].assign(2000, 'x');
        const std::pmr::vector<int> scratch(50, &in_arena);
        CHECK(pool.stats().allocs == 1002 && arena.stats().live_bytes == 200 && *arena.make<int>(4) == 4);
        budget.set_limit(0);
        CHECK(throws<spawnpool::error>([&] { names[2].assign(5000, 'y'); }));
        CHECK(throws<std::bad_alloc>([&] { static_cast<void>(spawnpool::allocator<int>(pool).allocate(SIZE_MAX / 4 + 2)); }));
    }
    CHECK(pool.stats().live_bytes == 0);
}

void threads_share_a_thread_safe_pool() {
    spawnpool::object_pool<std::size_t> pool(spawnpool::config().thread_safe());
    const auto work = [&] {
        std::vector<std::size_t *> values(20000);
        for (std::size_t at = 0; at < values.size(); at++) values[at] = pool.construct(at);
        for (std::size_t at = 0; at < values.size(); at++) {
            CHECK(*values[at] == at);
            pool.destroy(values[at]);
            if (at % 4000 == 0) pool.trim();
        }
    };
    std::thread threads[] = {std::thread(work), std::thread(work), std::thread(work)};
    for (std::thread &thread : threads) thread.join();
    CHECK(pool.stats().frees == 60000 && pool.size() == 0);
}

void new_is_charged_to_the_scope() {
    struct alignas(256) Wide {
        char bytes[256];
    };
    const spawnpool::budget audio("audio");
    static std::vector<char> samples;
    static std::unique_ptr<Wide[]> wide;
    CHECK(throws<std::bad_alloc>([&] {
        const spawnpool::scope scope(audio);
        samples.resize(1024);
        wide = std::make_unique<Wide[]>(2);
        samples.reserve(SIZE_MAX / 4);
    }));
    CHECK(spawnpool::report().find("audio") != std::string::npos && audio.stats().live_bytes == 1536);
    samples = std::vector<char>();
    wide.reset();
    CHECK(audio.stats().live_bytes == 0);
}

} // namespace

int main() try {
    an_object_pool_destroys_what_is_left_once();
    a_constructor_that_throws_loses_no_chunk();
    a_unique_ptr_frees_through_any_base();
    a_type_can_hold_a_unique_ptr_to_its_own_kind();
    containers_live_in_pools_and_arenas();
    threads_share_a_thread_safe_pool();
    new_is_charged_to_the_scope();
} catch (const std::exception &error) {
    std::puts(error.what());
    return 1;
}

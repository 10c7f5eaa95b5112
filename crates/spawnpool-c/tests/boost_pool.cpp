// Boost.Pool's documented behaviour. With ON_BOOST the same tests run on Boost itself.

#ifdef ON_BOOST
#include <boost/pool/object_pool.hpp>
#include <boost/pool/pool_alloc.hpp>
namespace pools = boost;
#else
#include <spawnpool/boost_pool.hpp>
namespace pools = spawnpool::boost_pool;
#endif

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <set>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "check.h"

namespace {

struct counting_allocator {
    using size_type = std::size_t;
    using difference_type = std::ptrdiff_t;
    static inline std::set<char *> blocks;
    static inline std::size_t largest = SIZE_MAX;

    static char *malloc(size_type bytes) { return bytes > largest ? nullptr : *blocks.insert(new char[bytes]).first; }
    static void free(char *block) {
        CHECK(blocks.erase(block) == 1);
        delete[] block;
    }
};

void chunks_of_any_size_are_aligned_apart_and_known() {
    for (const std::size_t size : {1U, 3U, 8U, 12U, 16U, 33U, 48U, 1000U, 70'000U}) {
        pools::pool<> pool(size), other(size);
        std::set<char *> chunks;
        for (int at = 0; at < 100; at++) chunks.insert(static_cast<char *>(at % 2 ? pool.malloc() : pool.ordered_malloc()));
        CHECK(chunks.size() == 100 && pool.get_requested_size() == size && !pool.is_from(&pool));
        const char *end = nullptr;
        for (char *chunk : chunks) {
            CHECK(reinterpret_cast<std::uintptr_t>(chunk) % (size % 16 ? 8 : 16) == 0 && (!end || chunk >= end));
            CHECK(pool.is_from(chunk) && !other.is_from(chunk));
            end = static_cast<char *>(std::memset(chunk, 1, size)) + size;
            pool.free(chunk);
        }
    }
}

void blocks_double_up_to_the_maximum() {
    pools::pool<> pool(16, 4, 16);
    CHECK(pool.get_next_size() == 4 && pool.get_max_size() == 16);
    std::vector<std::size_t> sizes(60);
    for (std::size_t &size : sizes) size = (pool.malloc(), pool.get_next_size());
    CHECK(sizes[0] == 8 && sizes[3] == 8 && sizes[4] == 16 && sizes[59] == 16);
    CHECK(pool.purge_memory() && pool.get_next_size() == 4);
    pool.set_next_size(100), pool.set_max_size(0);
    CHECK(pool.malloc() && pool.get_next_size() == 200);
}

void the_user_allocator_gives_all_and_gets_all_back() {
    const auto &blocks = counting_allocator::blocks;
    {
        pools::pool<counting_allocator> pool(sizeof(int));
        CHECK(blocks.empty() && !pool.release_memory() && !pool.purge_memory());
        void *chunk = pool.ordered_malloc();
        CHECK(!pool.release_memory() && blocks.size() == 1);
        pool.ordered_free(chunk);
        CHECK(pool.release_memory() && blocks.empty());
        CHECK(pool.malloc() && pool.ordered_malloc(1000) && pool.purge_memory() && blocks.empty());
        for (int at = 0; at < 1000; at++) CHECK(pool.malloc());
    }
    CHECK(blocks.empty());

    counting_allocator::largest = 400;
    pools::pool<counting_allocator> pool(8, 10);
    for (int at = 0; at < 200; at++) CHECK(pool.malloc());
    CHECK(pool.ordered_malloc(40) && !pool.ordered_malloc(60));
    counting_allocator::largest = 0;
    CHECK(!pools::pool<counting_allocator>(8).malloc() && !pools::object_pool<int, counting_allocator>().construct(1));
    bool has_thrown = false;
    try {
        std::vector<int, pools::pool_allocator<int, counting_allocator>> list(1);
    } catch (const std::bad_alloc &) {
        has_thrown = true;
    }
    CHECK(has_thrown);
    counting_allocator::largest = SIZE_MAX;
}

void a_run_is_contiguous() {
    pools::pool<> pool(12);
    std::vector<char *> runs;
    for (std::size_t count = 1; count < 80; count++) {
        runs.push_back(static_cast<char *>(std::memset(pool.ordered_malloc(count), static_cast<int>(count), 12 * count)));
    }
    for (std::size_t count = 1; count < 80; count++) {
        char *run = runs[count - 1];
        CHECK(run[0] == static_cast<char>(count) && run[12 * count - 1] == run[0] && pool.is_from(run + 12 * (count - 1)));
        pool.ordered_free(run, count);
    }
    CHECK(!pool.ordered_malloc(0) && pool.release_memory());
}

struct Node {
    static inline int alive = 0;
    int sum;

    Node(int first, const int &second) : sum(first + second) {
        if (sum < 0) throw std::runtime_error("no node");
        alive++;
    }
    ~Node() { alive--; }
};

void an_object_pool_destroys_what_is_left() {
    {
        pools::object_pool<Node> pool(2);
        for (int at = 0; at < 100; at++) {
            Node *node = pool.construct(at, 1);
            CHECK(node->sum == at + 1 && pool.is_from(node));
            if (at % 2) pool.destroy(node);
        }
        pool.free(pool.malloc());
        try {
            pool.construct(-5, 1);
        } catch (const std::runtime_error &) {
            CHECK(Node::alive == 50 && pool.get_next_size() > 2);
        }
    }
    CHECK(Node::alive == 0);
}

class Secret {
    friend class pools::object_pool<Secret>;
    explicit Secret(std::vector<const Secret *> *log) : log_(log) {}
    ~Secret() { log_->push_back(this); }
    std::vector<const Secret *> *log_;
};

void an_object_pool_may_be_a_friend_and_destroys_by_address() {
    std::vector<const Secret *> log;
    {
        pools::object_pool<Secret> pool;
        for (int at = 0; at < 200; at++) pool.construct(&log);
    }
    CHECK(log.size() == 200 && std::is_sorted(log.begin(), log.end(), std::less<>()));
}

void a_run_is_freed_in_any_parts() {
    for (std::size_t size = 12; size <= 64; size += 4) {
        const std::size_t chunk = (size + 7) / 8 * 8;
        for (const std::size_t count : {std::size_t{4}, std::size_t{16}, std::size_t{400}}) {
            pools::pool<> pool(size);
            char *run = static_cast<char *>(pool.ordered_malloc(count));
            const std::size_t chunks = (count * size + chunk - 1) / chunk;
            char *last = static_cast<char *>(std::memset(run + (chunks - 1) * chunk, 7, chunk));
            pool.ordered_free(run);
            pool.ordered_free(run + chunk, (chunks - 2) * chunk / size);
            CHECK(!pool.release_memory());
            void *other = std::memset(pool.ordered_malloc(count), 0, count * size);
            CHECK(last[0] == 7 && last[chunk - 1] == 7);
            pool.ordered_free(last);
            for (std::size_t at = chunks; at-- > 0;) pool.ordered_free(static_cast<char *>(other) + at * chunk);
            pool.release_memory();
            CHECK(!pool.purge_memory());
        }
    }
}

void neighbours_are_freed_as_a_run() {
#ifndef SPAWNPOOL_CHECKS // Those put guards between chunks.
    pools::pool<> pool(16);
    char *one = static_cast<char *>(pool.ordered_malloc()), *other = static_cast<char *>(pool.ordered_malloc());
    CHECK(std::max(one, other) == std::min(one, other) + 16);
    pool.ordered_free(std::min(one, other), 2);
    CHECK(pool.release_memory());
#endif
}

void threads_share_a_singleton() {
    struct tag;
    using bullets = pools::singleton_pool<tag, 24>;
    static_assert(bullets::requested_size == 24 && bullets::next_size == 32);
    const auto play = [](char mark) {
        std::list<char *, pools::fast_pool_allocator<char *>> held;
        for (int step = 0; step < 20'000; step++) {
            held.push_back(static_cast<char *>(std::memset(bullets::malloc(), mark, 24)));
            if (step % 3 == 0) continue;
            CHECK(held.front()[23] == mark);
            bullets::free(held.front());
            held.pop_front();
        }
        CHECK(bullets::is_from(held.back()));
    };
    std::thread other(play, 'a');
    play('b');
    other.join();
    CHECK(bullets::purge_memory() && !bullets::purge_memory());
}

template <template <class> class Allocator> void containers_work() {
    std::vector<int, Allocator<int>> list;
    std::deque<int, Allocator<int>> queue;
    std::map<int, std::string, std::less<>, Allocator<std::pair<const int, std::string>>> names;
    for (int at = 0; at < 2000; at++) list.push_back(at), queue.push_front(at), names[at] = "name";
    const auto copy = list;
    CHECK(copy[1999] == 1999 && queue[0] == 1999 && names.at(7) == "name" && copy.get_allocator() == list.get_allocator());
    static_assert(std::is_same_v<typename Allocator<void>::template rebind<int>::other, Allocator<int>>);
    CHECK(*std::allocate_shared<int>(Allocator<int>(), 5) == 5);
}

template <class T> using ordered = pools::pool_allocator<T>;
template <class T> using fast = pools::fast_pool_allocator<T>;
template <class T> using unlocked = pools::fast_pool_allocator<T, pools::default_user_allocator_malloc_free, pools::details::pool::null_mutex, 8, 64>;

// It is made before its pool is first used, and so is destroyed after any static of that pool's.
std::list<double, fast<double>> lasting; // NOLINT(cert-err58-cpp)

} // namespace

int main() try {
    chunks_of_any_size_are_aligned_apart_and_known();
    blocks_double_up_to_the_maximum();
    the_user_allocator_gives_all_and_gets_all_back();
    a_run_is_contiguous();
    a_run_is_freed_in_any_parts();
    an_object_pool_destroys_what_is_left();
    an_object_pool_may_be_a_friend_and_destroys_by_address();
    neighbours_are_freed_as_a_run();
    threads_share_a_singleton();
    containers_work<ordered>(), containers_work<fast>(), containers_work<unlocked>();
    CHECK(pools::singleton_pool<pools::pool_allocator_tag, sizeof(int)>::release_memory());
    fast<int>::deallocate(fast<int>::allocate());
    lasting.resize(100);
} catch (const std::exception &error) {
    std::puts(error.what());
    return 1;
}

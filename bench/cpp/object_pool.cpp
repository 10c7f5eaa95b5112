// Times one pool on one pattern of bench/pools, from C++.
// Usage: object_pool_bench SUBJECT PATTERN LIVE

#include "../pools/src/loops.hpp"

#include <spawnpool.hpp>
#include <spawnpool/boost_pool.hpp>

#include <algorithm>
#include <boost/pool/pool.hpp>
#include <chrono>
#include <memory_resource>
#include <random>
#include <string>

namespace {

constexpr std::size_t CALLS = 400'000;

struct Ours {
    explicit Ours(std::size_t /*live*/) {}
    Value *make(std::uint64_t seed) { return pool.construct(Value{seed, seed, seed, seed}); }
    void destroy(Value *value) { pool.destroy(value); }
    spawnpool::object_pool<Value> pool;
};

template <class Pool> struct Boost {
    explicit Boost(std::size_t /*live*/) {}
    Value *make(std::uint64_t seed) { return new (pool.malloc()) Value{seed, seed, seed, seed}; }
    void destroy(Value *value) { pool.free(value); }
    Pool pool{sizeof(Value)};
};

struct Pmr {
    explicit Pmr(std::size_t /*live*/) {}
    Value *make(std::uint64_t seed) { return new (pool.allocate(sizeof(Value), alignof(Value))) Value{seed, seed, seed, seed}; }
    void destroy(Value *value) { pool.deallocate(value, sizeof(Value), alignof(Value)); }
    std::pmr::unsynchronized_pool_resource pool;
};

template <class Subject> void play(const std::string &pattern, std::size_t live) {
    std::mt19937 rng(1);
    std::vector<std::uint32_t> order(CALLS);
    for (std::size_t at = 0; at < CALLS; at++) order[at] = (pattern == "Churn" ? rng() : at) % live;
    for (std::size_t at = 0; at < CALLS; at += live) std::shuffle(order.data() + at, order.data() + at + live, rng);

    Loops<Subject> loops(live);
    const auto pass = [&] {
        if (pattern == "Pair") return loops.pair(CALLS);
        if (pattern == "Burst") return loops.burst(CALLS / 8);
        if (pattern == "Churn") return loops.churn(order.data(), CALLS);
        std::uint64_t sum = 0;
        for (std::size_t at = 0; at < CALLS; at += live) {
            sum += loops.free_all(order.data() + at, live);
            loops.fill();
        }
        return sum;
    };
    loops.fill();
    pass();
    const auto start = std::chrono::steady_clock::now();
    const std::uint64_t checksum = pass();
    const std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - start;
    std::printf("nanoseconds %f\nchecksum %f\n", elapsed.count() / CALLS, static_cast<double>(checksum));
}

} // namespace

int main(int count, char **words) try {
    const std::vector<std::string> arguments(words, words + count);
    const std::array subjects = {play<Boost<spawnpool::boost_pool::pool<>>>, play<Boost<boost::pool<>>>, play<Ours>, play<Pmr>};
    subjects.at(std::stoul(arguments.at(1)))(arguments.at(2), std::stoul(arguments.at(3)));
} catch (const std::exception &error) {
    std::puts(error.what());
    return 1;
}

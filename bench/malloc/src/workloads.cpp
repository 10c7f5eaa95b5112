// Seeded workloads for a malloc replacement. Usage: workloads NAME. It prints its time, a checksum and its peak.
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <fstream>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace {

constexpr size_t KIB = 1024, MIB = KIB * KIB, GIB = KIB * MIB, OS_PAGE = 4 * KIB;

struct Rng {
    uint64_t state;

    size_t below(size_t end) {
        state = state * 0x5851F42D4C957F2DU + 1;
        return (state >> 32) * end >> 32;
    }

    size_t between(size_t least, size_t most) { return least + below(most - least + 1); }
};

// How much of a new block is written.
enum class Use { Ends, EachPage, All };

struct Sizes {
    size_t least, most;
    Use use;
};

uint8_t *make(Rng &rng, Sizes sizes) {
    size_t size = rng.between(sizes.least, sizes.most);
    auto *block = static_cast<uint8_t *>(malloc(size));
    if (sizes.use == Use::All) memset(block, 1, size);
    for (size_t at = 0; sizes.use == Use::EachPage && at < size; at += OS_PAGE) block[at] = 1;
    block[size - 1] = 1;
    block[0] = static_cast<uint8_t>(size);
    return block;
}

uint64_t consume(uint8_t *block) {
    uint64_t first = block[0];
    free(block);
    return first;
}

using Blocks = std::vector<uint8_t *>;

Blocks make_many(Rng &rng, size_t count, Sizes sizes) {
    Blocks blocks(count);
    for (auto &block : blocks) block = make(rng, sizes);
    return blocks;
}

uint64_t consume_all(const Blocks &blocks) {
    uint64_t sum = 0;
    for (auto *block : blocks) sum += consume(block);
    return sum;
}

uint64_t churn(Rng &rng, Blocks &blocks, Sizes sizes, size_t steps) {
    uint64_t sum = 0;
    for (size_t step = 0; step < steps; step++) {
        auto &block = blocks[rng.below(blocks.size())];
        sum += consume(block);
        block = make(rng, sizes);
    }
    return sum;
}

// Replaces one of the live blocks at random, again and again.
uint64_t replace(size_t live, Sizes sizes, size_t steps) {
    Rng rng{1};
    Blocks blocks = make_many(rng, live, sizes);
    uint64_t sum = churn(rng, blocks, sizes, steps);
    return sum + consume_all(blocks);
}

// Two workers at a time, each going on with the blocks of one that has ended.
uint64_t takeover() {
    const Sizes sizes{8, KIB, Use::Ends};
    Rng rng{1};
    std::array<Blocks, 2> blocks{make_many(rng, 3000, sizes), make_many(rng, 3000, sizes)};
    std::atomic<uint64_t> sum{0};
    for (uint64_t round = 0; round < 80; round++) {
        auto work = [&](size_t side) {
            Rng own{2 * round + side};
            sum += churn(own, blocks[side], sizes, 250'000);
        };
        std::thread first(work, 0), second(work, 1);
        first.join();
        second.join();
    }
    return sum + consume_all(blocks[0]) + consume_all(blocks[1]);
}

// One thread makes messages, and another frees them.
uint64_t handoff() {
    constexpr size_t BATCHES = 30'000;
    std::array<Blocks, 16> ring;
    std::atomic<size_t> made{0}, freed{0};
    std::thread producer([&] {
        Rng rng{1};
        for (size_t batch = 0; batch < BATCHES; made = ++batch) {
            while (batch == freed + ring.size()) std::this_thread::yield();
            ring[batch % ring.size()] = make_many(rng, 256, {16, 256, Use::Ends});
        }
    });
    uint64_t sum = 0;
    for (size_t batch = 0; batch < BATCHES; freed = ++batch) {
        while (batch == made) std::this_thread::yield();
        sum += consume_all(ring[batch % ring.size()]);
    }
    producer.join();
    return sum;
}

// Two threads fill batches of jobs, and two others free them.
uint64_t jobs() {
    constexpr size_t BATCHES_EACH = 2000, MOST_WAITING = 100;
    std::deque<Blocks> queue;
    std::mutex mutex;
    std::condition_variable has_space, has_batch;
    std::atomic<uint64_t> sum{0};
    auto produce = [&](uint64_t seed) {
        Rng rng{seed};
        for (size_t left = BATCHES_EACH; left > 0; left--) {
            Blocks batch = make_many(rng, 4096, {64, 64, Use::Ends});
            std::unique_lock lock(mutex);
            has_space.wait(lock, [&] { return queue.size() < MOST_WAITING; });
            queue.push_back(std::move(batch));
            has_batch.notify_one();
        }
    };
    auto free_batches = [&] {
        for (size_t left = BATCHES_EACH; left > 0; left--) {
            std::unique_lock lock(mutex);
            has_batch.wait(lock, [&] { return !queue.empty(); });
            Blocks batch = std::move(queue.front());
            queue.pop_front();
            has_space.notify_one();
            lock.unlock();
            sum += consume_all(batch);
        }
    };
    std::array threads{std::thread(produce, 1), std::thread(produce, 2), std::thread(free_batches),
                       std::thread(free_batches)};
    for (auto &thread : threads) thread.join();
    return sum;
}

// A texture is loaded, and only then is the one that it replaces freed.
uint64_t streaming() {
    const Sizes sizes{5 * MIB, 25 * MIB, Use::All};
    Rng rng{1};
    Blocks textures = make_many(rng, 20, sizes);
    uint64_t sum = 0;
    for (int step = 0; step < 500; step++) {
        uint8_t *loaded = make(rng, sizes);
        sum += consume(std::exchange(textures[rng.below(textures.size())], loaded));
    }
    return sum + consume_all(textures);
}

// A world of 4 GiB, with a quarter of it in each of four ranges of size. All of them go on changing.
uint64_t large_world() {
    const std::array<Sizes, 4> kinds{{{16, 400, Use::Ends},
                                      {KIB, 16 * KIB, Use::All},
                                      {64 * KIB, MIB, Use::All},
                                      {4 * MIB, 16 * MIB, Use::All}}};
    Rng rng{1};
    std::vector<Blocks> world;
    world.reserve(kinds.size());
    for (Sizes sizes : kinds) world.push_back(make_many(rng, 2 * GIB / (sizes.least + sizes.most), sizes));
    uint64_t sum = 0;
    for (int round = 0; round < 50; round++) {
        for (size_t kind = 0; kind < kinds.size(); kind++) {
            sum += churn(rng, world[kind], kinds[kind], world[kind].size() / 50);
        }
    }
    for (const Blocks &blocks : world) sum += consume_all(blocks);
    return sum;
}

// Each frame makes some thousand temporaries, and frees them in order.
uint64_t frames() {
    Rng rng{1};
    uint64_t sum = 0;
    for (int frame = 0; frame < 4000; frame++) {
        sum += consume_all(make_many(rng, rng.between(1000, 8000), {8, 160, Use::Ends}));
    }
    return sum;
}

// Strings grow by `realloc`, a little at a time.
uint64_t append() {
    struct Text {
        uint8_t *bytes = nullptr;
        size_t size = 0;
    };
    Rng rng{1};
    std::vector<Text> texts(200);
    uint64_t sum = 0;
    for (int step = 0; step < 6'000'000; step++) {
        Text &text = texts[rng.below(texts.size())];
        size_t more = rng.between(1, 16 + text.size / 4);
        text.bytes = static_cast<uint8_t *>(realloc(text.bytes, text.size + more));
        memset(text.bytes + text.size, step, more);
        text.size += more;
        if (text.size > 64 * KIB || rng.below(12) == 0) {
            sum += consume(text.bytes);
            text = {};
        }
    }
    for (Text &text : texts) free(text.bytes);
    return sum;
}

// Each level has larger objects than the last, of which one in 16 survives.
uint64_t drift() {
    Rng rng{1};
    Blocks survivors;
    uint64_t sum = 0;
    for (size_t size = 48; size < 200 * KIB; size = size * 5 / 2) {
        for (auto *block : make_many(rng, 64 * MIB / size, {size / 2, size * 3 / 2, Use::All})) {
            if (rng.below(16) == 0) {
                survivors.push_back(block);
            } else {
                sum += consume(block);
            }
        }
    }
    return sum + consume_all(survivors);
}

// The standard containers, through `new` and sized `delete`.
uint64_t containers() {
    Rng rng{1};
    std::map<size_t, std::shared_ptr<std::vector<std::string>>> inventories;
    uint64_t sum = 0;
    for (int step = 0; step < 800'000; step++) {
        auto items = std::make_shared<std::vector<std::string>>();
        for (size_t left = rng.below(10); left > 0; left--) items->emplace_back(rng.between(8, 80), 'x');
        inventories[rng.below(4000)] = items;
        sum += inventories.erase(rng.below(4000));
    }
    return sum;
}

// What `wait4` tells would include the programs that this process was before its `exec`.
size_t peak_kib() {
    std::ifstream status("/proc/self/status");
    std::string word;
    while (status >> word && word != "VmHWM:") continue;
    size_t kib = 0;
    status >> kib;
    return kib;
}

}  // namespace

int main(int count, char **arguments) {
    const std::map<std::string, std::function<uint64_t()>> workloads{
        {"8-64B", [] { return replace(64, {8, 64, Use::Ends}, 30'000'000); }},
        {"8-300B", [] { return replace(100'000, {8, 300, Use::Ends}, 8'000'000); }},
        {"300B-2K", [] { return replace(2000, {300, 2 * KIB, Use::Ends}, 12'000'000); }},
        {"1-31K", [] { return replace(500, {KIB, 31 * KIB, Use::Ends}, 8'000'000); }},
        {"32-512K", [] { return replace(100, {32 * KIB, 512 * KIB, Use::EachPage}, 400'000); }},
        {"0.5-4M", [] { return replace(24, {MIB / 2, 4 * MIB, Use::All}, 2500); }},
        {"4-24M", [] { return replace(12, {4 * MIB, 24 * MIB, Use::All}, 400); }},
        {"takeover", takeover},
        {"handoff", handoff},
        {"jobs", jobs},
        {"streaming", streaming},
        {"4GiB", large_world},
        {"frames", frames},
        {"append", append},
        {"drift", drift},
        {"containers", containers},
    };
    auto found = workloads.find(count == 2 ? arguments[1] : "");
    if (found == workloads.end()) {
        for (const auto &workload : workloads) fprintf(stderr, "%s\n", workload.first.c_str());
        return 2;
    }
    auto start = std::chrono::steady_clock::now();
    uint64_t checksum = found->second();
    std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    printf("seconds %f\nchecksum %ju\npeak_kib %zu\n", time.count(), static_cast<uintmax_t>(checksum), peak_kib());
}

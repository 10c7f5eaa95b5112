// A share for each actor beside malloc: single calls, and the game of shares/src/colony.rs.
// Usage: shares heap|shares CASE ACTORS FRAMES
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string_view>
#include <vector>

#include <spawnpool.hpp>

namespace {

class Rng {
public:
    explicit Rng(std::uint64_t seed) : state_(seed ^ 0x9E3779B97F4A7C15) {}
    std::size_t below(std::size_t n) {
        state_ = state_ * 0x5851F42D4C957F2D + 1;
        return ((state_ >> 32) * n) >> 32;
    }

private:
    std::uint64_t state_;
};

struct Heap {
    template <class T> using Owner = std::unique_ptr<T>;
    Heap for_actor() const { return *this; }
    template <class T, class... Args> Owner<T> make(Args &&...args) { return std::make_unique<T>(std::forward<Args>(args)...); }
};

struct Shares {
    template <class T> using Owner = spawnpool::unique_ptr<T>;
    const spawnpool::budget *all;
    spawnpool::pool pool;

    Shares for_actor() const {
        const spawnpool::budget budget = all->child("actor");
        budget.set_limit(std::size_t{64} * 1024);
        return {all, pool.for_budget(budget)};
    }
    template <class T, class... Args> Owner<T> make(Args &&...args) { return pool.make<T>(std::forward<Args>(args)...); }
};

struct Step {
    virtual ~Step() = default;
    virtual bool work(std::uint64_t &stock) = 0;
};

template <std::size_t Words> struct Chore final : Step {
    std::uint64_t frames_left;
    std::array<std::uint64_t, Words> notes;

    Chore(std::uint64_t frames, std::uint64_t note) : frames_left(frames) { notes.fill(note); }
    bool work(std::uint64_t &stock) override {
        std::uint64_t &note = notes[frames_left % Words];
        note = note * 31 + stock;
        stock ^= note >> 7;
        return --frames_left == 0;
    }
};

template <class Memory> using StepOwner = typename Memory::template Owner<Step>;

template <class Memory> StepOwner<Memory> plan(Memory &memory, std::size_t leaves, Rng &rng);

template <class Memory> struct Both final : Step {
    std::array<StepOwner<Memory>, 2> branches;
    bool is_side_by_side;

    Both(Memory &memory, std::array<std::size_t, 2> leaves, bool side_by_side, Rng &rng)
        : branches{plan(memory, leaves[0], rng), plan(memory, leaves[1], rng)}, is_side_by_side(side_by_side) {}
    bool work(std::uint64_t &stock) override {
        for (StepOwner<Memory> &branch : branches) {
            if (!branch) continue;
            if (branch->work(stock)) branch.reset();
            if (!is_side_by_side) break;
        }
        return !branches[0] && !branches[1];
    }
};

template <class Memory> StepOwner<Memory> plan(Memory &memory, std::size_t leaves, Rng &rng) {
    if (leaves > 1) {
        const std::size_t count = 1 + rng.below(leaves - 1);
        const bool is_side_by_side = rng.below(2) == 0;
        return memory.template make<Both<Memory>>(memory, std::array{count, leaves - count}, is_side_by_side, rng);
    }
    const std::uint64_t frames = 1 + rng.below(8), kind = rng.below(8);
    if (kind < 4) return memory.template make<Chore<1>>(frames, 1);
    if (kind < 6) return memory.template make<Chore<3>>(frames, 2);
    if (kind < 7) return memory.template make<Chore<7>>(frames, 3);
    return memory.template make<Chore<14>>(frames, 4);
}

template <class Memory> struct Creature {
    Memory memory;
    StepOwner<Memory> steps;
    Rng rng;
    std::uint64_t stock;
    std::uint32_t most_leaves = 0, frames_left = 0;

    Creature(const Memory &all, Rng seeded, std::uint64_t inherited) : memory(all.for_actor()), rng(seeded), stock(inherited) {
        const std::size_t draw = rng.below(1000);
        most_leaves = draw < 600 ? 3 : draw < 930 ? 8 : draw < 995 ? 40 : 300;
        frames_left = static_cast<std::uint32_t>(1 + rng.below(400));
    }
};

template <class Memory> std::uint64_t colony(const Memory &all, std::size_t count, std::size_t frames) {
    std::vector<std::optional<Creature<Memory>>> creatures(count);
    for (std::size_t seed = 0; seed < count; ++seed) creatures[seed].emplace(all, Rng(seed << 32 | seed), 0);
    std::uint64_t sum = 0;
    for (std::size_t frame = 0; frame < frames; ++frame) {
        sum = 0;
        for (std::optional<Creature<Memory>> &place : creatures) {
            if (!place) continue;
            Creature<Memory> &creature = *place;
            if (!creature.steps) creature.steps = plan(creature.memory, 1 + creature.rng.below(creature.most_leaves), creature.rng);
            if (creature.steps->work(creature.stock)) creature.steps.reset();
            sum += creature.stock;
            if (--creature.frames_left == 0) place.emplace(all, Rng(creature.rng), std::uint64_t{creature.stock});
        }
    }
    return sum;
}

struct Value {
    std::array<std::uint64_t, 4> words;
    explicit Value(std::uint64_t seed) : words{seed, seed, seed, seed} {}
};

// What Rust's black_box does to a pointer.
void escape(const void *pointer) { asm volatile("" : : "r"(pointer) : "memory"); }

// The patterns of shares/src/main.rs. Each makes `count * frames` allocations.
template <class Memory> std::uint64_t calls(const Memory &all, std::string_view pattern, std::size_t count, std::size_t frames) {
    using Owner = typename Memory::template Owner<Value>;
    std::vector<Memory> actors;
    while (actors.size() < (pattern == "by turns" ? count : 1)) actors.push_back(all.for_actor());
    Memory &first = actors.front();
    std::uint64_t sum = 0;
    if (pattern == "pair") {
        for (std::size_t seed = 0; seed < count * frames; ++seed) escape(first.template make<Value>(seed).get());
    } else if (pattern == "burst") {
        for (std::size_t seed = 0; seed < count * frames / 8; ++seed) {
            std::array<Owner, 8> values;
            for (Owner &value : values) value = first.template make<Value>(seed);
            escape(&values);
        }
    } else {
        const bool is_by_turns = actors.size() > 1;
        std::vector<Owner> held(is_by_turns ? 4 * count : 640);
        Rng rng(1);
        for (std::size_t frame = 0; frame < frames; ++frame) {
            for (std::size_t at = 0; at < count; ++at) {
                Owner &slot = held[is_by_turns ? 4 * at + frame % 4 : rng.below(held.size())];
                sum += slot ? slot->words[0] : 0;
                slot.reset();
                slot = actors[is_by_turns ? at : 0].template make<Value>(frame);
            }
        }
    }
    return sum;
}

template <class Memory> void measure(const Memory &all, std::string_view what, std::size_t count, std::size_t frames) {
    const auto start = std::chrono::steady_clock::now();
    const std::uint64_t sum = what == "in order" ? colony(all, count, frames) : calls(all, what, count, frames);
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    std::printf("nanoseconds %f\nchecksum %u\n", time.count() / static_cast<double>(count * frames), static_cast<unsigned>(sum));
}

} // namespace

int main(int argc, char **argv) try {
    if (argc != 5) return 2;
    const std::size_t count = std::strtoul(argv[3], nullptr, 10), frames = std::strtoul(argv[4], nullptr, 10);
    const spawnpool::budget all("colony");
    if (std::string_view(argv[1]) == "heap") {
        measure(Heap{}, argv[2], count, frames);
    } else {
        measure(Shares{&all, spawnpool::pool({24, 32, 40, 48, 72, 128}, spawnpool::config().budget(all))}, argv[2], count, frames);
    }
} catch (const std::exception &error) {
    std::puts(error.what());
    return 1;
}

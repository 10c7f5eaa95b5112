// Times every call that a frame makes in C and C++ beside its peer, for bench/calls to print.
// Usage: calls_bench [WORD]

#include <spawnpool.hpp>
#include <spawnpool/boost_pool.hpp>

#include <algorithm>
#include <array>
#include <boost/pool/pool.hpp>
#include <chrono>
#include <cstring>
#include <entt/entity/storage.hpp>
#include <functional>
#include <list>
#include <memory_resource>
#include <random>
#include <string>
#include <unordered_map>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;
using Value = std::array<std::uint64_t, 4>;
// Each call is a run, and gives the nanoseconds for one unit of its work.
using Timer = std::function<double()>;
using Contestant = std::function<Timer(std::size_t size)>;

constexpr std::size_t DRAWS = 100'000;
constexpr int PAIRS = 20;
const char *wanted = "";

template <class T> void escape(T &&value) { asm volatile("" : : "g"(value) : "memory"); }

template <class State, class Work> [[gnu::noinline]] void call(Work &work, State &state) { work(state); }

// `work` does that many units, and leaves the state fit for the next. A run repeats it for 2 ms.
template <class State, class Work> Timer timer(std::shared_ptr<State> state, std::size_t units, Work work) {
    return [=, repeats = std::size_t{1}]() mutable {
        call(work, *state);
        const auto start = Clock::now();
        for (std::size_t done = 0; done < repeats; done++) call(work, *state);
        const double each = std::chrono::duration<double, std::nano>(Clock::now() - start).count() / static_cast<double>(repeats);
        repeats = std::max<std::size_t>(1, static_cast<std::size_t>(2e6 / each));
        return each / static_cast<double>(units);
    };
}

struct Table {
    const char *title, *peer;

    void row(const std::string &name, const Contestant &ours, const Contestant &theirs) const {
        if (!std::strstr(title, wanted) && name.find(wanted) == std::string::npos) return;
        for (const std::size_t size : {1'000, 200'000}) {
            const std::array timers = {ours(size), theirs(size)};
            std::printf("%s\t%s\t%s", title, peer, name.c_str());
            for (int pair = -1; pair < PAIRS; pair++) {
                std::array<double, 2> times{};
                for (const int who : {pair & 1, ~pair & 1}) times.at(who) = timers.at(who)();
                if (pair >= 0) std::printf("\t%f %f", times[0], times[1]);
            }
            std::puts("");
        }
    }
};

std::vector<std::uint32_t> draws(std::size_t below) {
    std::mt19937 rng(1);
    std::vector<std::uint32_t> order(DRAWS);
    for (std::uint32_t &at : order) at = static_cast<std::uint32_t>(rng() % below);
    return order;
}

// ---- Handles ----

struct HandlePool {
    using Key = spawnpool::object_handle<Value>;
    Key insert(std::uint64_t seed) { return pool.insert(Value{seed, seed, seed, seed}); }
    void remove(Key key) { pool.remove(key); }
    Value *get(Key key) { return pool.get(key); }
    void clear() { pool.clear(); }
    template <class Visit> void each_value(Visit visit) {
        for (Value &value : pool) visit(value);
    }
    template <class Visit> void each(Visit visit) { pool.for_each(visit); }
    spawnpool::handle_pool<Value> pool;
};

struct CHandles {
    using Key = spawnpool_handle;
    Key insert(std::uint64_t seed) const {
        Key key = 0;
        new (spawnpool_handles_insert(table.get(), &key)) Value{seed, seed, seed, seed};
        return key;
    }
    void remove(Key key) const { spawnpool_handles_remove(table.get(), key, nullptr); }
    Value *get(Key key) const { return static_cast<Value *>(spawnpool_handles_get(table.get(), key)); }
    void clear() const { spawnpool_handles_clear(table.get(), nullptr); }
    template <class Visit> void each_value(Visit visit) const {
        each([&](Key, Value &value) { visit(value); });
    }
    template <class Visit> void each(Visit visit) const {
        spawnpool_handles_walk walk = spawnpool_handles_begin(table.get());
        while (void *value = spawnpool_handles_step(&walk)) visit(walk.handle, *static_cast<Value *>(value));
    }
    std::unique_ptr<spawnpool_handles, void (*)(spawnpool_handles *)> table{spawnpool_handles_new(sizeof(Value), 0, nullptr), spawnpool_handles_destroy};
};

// The two storages that a registry would have, without its search for them.
struct Entt {
    using Key = entt::entity;
    Key insert(std::uint64_t seed) {
        const Key key = entities.generate();
        values.emplace(key, Value{seed, seed, seed, seed});
        return key;
    }
    void remove(Key key) {
        if (values.remove(key)) entities.erase(key);
    }
    Value *get(Key key) { return values.contains(key) ? &values.get(key) : nullptr; }
    void clear() {
        values.clear();
        entities.clear();
    }
    template <class Visit> void each_value(Visit visit) {
        for (Value &value : values) visit(value);
    }
    template <class Visit> void each(Visit visit) {
        for (auto [key, value] : values.each()) visit(key, value);
    }
    entt::storage<entt::entity> entities;
    entt::storage<Value> values;
};

// One slot in `sparseness` is live. The keys are in a random order, and the live ones come first.
template <class Pool> struct World {
    World(std::size_t slots, std::size_t sparseness) : order(draws(slots)) {
        for (std::size_t seed = 0; seed < slots; seed++) keys.push_back(pool.insert(seed));
        std::shuffle(keys.begin(), keys.end(), std::mt19937(2));
        for (std::size_t at = slots / sparseness; at < slots; at++) pool.remove(keys[at]);
        for (const std::uint32_t at : order) drawn.push_back(keys[at]);
    }
    Pool pool;
    std::vector<std::uint32_t> order;
    std::vector<typename Pool::Key> keys, drawn;
};

template <class Ours> void handles(const Table &table) {
    // With no units given, there is one for each live object.
    const auto row = [&](const std::string &name, std::size_t sparseness, std::size_t units, auto work) {
        table.row(
            name, [=](std::size_t slots) { return timer(std::make_shared<World<Ours>>(slots, sparseness), units ? units : slots / sparseness, work); },
            [=](std::size_t slots) { return timer(std::make_shared<World<Entt>>(slots, sparseness), units ? units : slots / sparseness, work); });
    };
    for (const auto &[fill, sparseness] : {std::pair{", all live", 1}, {", half live", 2}, {", a twentieth live", 20}}) {
        row(std::string("a walk") + fill, sparseness, 0, [](auto &world) { world.pool.each_value([](Value &value) { value[0] += value[1]; }); });
        row(std::string("a walk with handles") + fill, sparseness, 0, [](auto &world) {
            world.pool.each([](auto key, Value &value) {
                if (value[0]++ == UINT64_MAX) escape(key);
            });
        });
    }
    for (const auto &[name, sparseness] : {std::pair{"get", 1}, {"get, half stale", 2}}) {
        row(name, sparseness, DRAWS, [](auto &world) {
            for (const auto key : world.drawn) {
                if (Value *value = world.pool.get(key)) ++value->front();
            }
        });
    }
    row("insert and remove, at random", 1, DRAWS, [](auto &world) {
        for (const std::uint32_t at : world.order) {
            world.pool.remove(world.keys[at]);
            world.keys[at] = world.pool.insert(at);
        }
    });
    row("clear and fill again", 1, 0, [](auto &world) {
        world.pool.clear();
        for (auto &key : world.keys) key = world.pool.insert(1);
    });
}

// ---- Values that are freed one by one ----

struct Budgets {
    spawnpool::budget game{"game"}, ai = game.child("ai"), actor = ai.child("actor");
    spawnpool::pool pool{spawnpool::config().budget(ai)}, share = pool.for_budget(actor);
    spawnpool::object_pool<Value> objects{spawnpool::config().budget(ai)};
    spawnpool::memory_resource in_pool{pool};
};

// `make(budgets, seed)` gives an owning pointer. That many are live, of which one at random is replaced.
template <class Make> Contestant replacing(Make make) {
    struct State {
        Budgets budgets;
        std::vector<std::invoke_result_t<Make, Budgets &, std::uint64_t>> held;
        std::vector<std::uint32_t> order;
    };
    return [make](std::size_t live) {
        const auto state = std::make_shared<State>();
        for (std::size_t seed = 0; seed < live; seed++) state->held.push_back(make(state->budgets, seed));
        state->order = draws(live);
        return timer(state, DRAWS, [make](State &own) {
            for (const std::uint32_t at : own.order) own.held[at] = make(own.budgets, at);
        });
    };
}

// Owns C's memory as C code would, with no more than its pool beside it.
struct FreeInPool {
    spawnpool_pool *pool;
    void operator()(void *memory) const { spawnpool_pool_free(pool, memory); }
};
template <void (*release)(void *)> struct FreeBy {
    void operator()(void *memory) const { release(memory); }
};
template <class Pool> struct DestroyIn {
    Pool *pool;
    void operator()(Value *value) const { pool->destroy(value); }
};

template <class Free> std::unique_ptr<void, Free> filled(void *memory, std::uint64_t seed, Free free = {}) {
    return {new (memory) Value{seed, seed, seed, seed}, free};
}

struct Entity {
    virtual ~Entity() = default;
    Value state{};
};

// `work(budgets, size)` is one unit.
template <class Work> Contestant once(Work work) {
    return [work](std::size_t size) { return timer(std::make_shared<Budgets>(), 1, [work, size](Budgets &budgets) { work(budgets, size); }); };
}

std::size_t short_length(std::size_t size) { return size / 10'000 + 12; }

template <class List> void grow(List list, std::size_t length) {
    for (std::size_t item = 0; item < length; item++) list.push_back(item);
    escape(&list);
}

template <class Allocator> void containers(const Table &table, const std::string &name, Allocator (*of)(Budgets &)) {
    using Traits = std::allocator_traits<Allocator>;
    using Pair = std::pair<const std::size_t, std::size_t>;
    const auto fill = [](auto map, std::size_t size) {
        for (std::size_t key = 0; key < size; key++) map[key * 7919] = key;
    };
    table.row(name + ": a `vector` that grows to 12; to 32",
              once([of](Budgets &budgets, std::size_t size) { grow(std::vector<std::size_t, Allocator>(of(budgets)), short_length(size)); }),
              once([](Budgets &, std::size_t size) { grow(std::vector<std::size_t>(), short_length(size)); }));
    table.row(name + ": a `vector` that grows to that size",
              once([of](Budgets &budgets, std::size_t size) { grow(std::vector<std::size_t, Allocator>(of(budgets)), size); }),
              once([](Budgets &, std::size_t size) { grow(std::vector<std::size_t>(), size); }));
    table.row(name + ": a `list`", once([of](Budgets &budgets, std::size_t size) { grow(std::list<std::size_t, Allocator>(of(budgets)), size); }),
              once([](Budgets &, std::size_t size) { grow(std::list<std::size_t>(), size); }));
    table.row(name + ": an `unordered_map`", once([of, fill](Budgets &budgets, std::size_t size) {
                  using ForPairs = typename Traits::template rebind_alloc<Pair>;
                  fill(std::unordered_map<std::size_t, std::size_t, std::hash<std::size_t>, std::equal_to<>, ForPairs>(ForPairs(of(budgets))), size);
              }),
              once([fill](Budgets &, std::size_t size) { fill(std::unordered_map<std::size_t, std::size_t>(), size); }));
}

void c_values(const Table &table) {
    const Contestant on_heap = replacing([](Budgets &, std::uint64_t seed) { return filled<FreeBy<std::free>>(std::malloc(sizeof(Value)), seed); });
    const auto grown = [](auto resize, void *memory, std::size_t size) {
        for (std::size_t bytes = 16; bytes <= size; bytes *= 2) escape(std::memset(memory = resize(memory, bytes), 0, bytes));
        return memory;
    };
    for (const auto &[name, member] : {std::pair{"a pool", &Budgets::pool}, {"a share", &Budgets::share}}) {
        const auto pool_of = [member = member](Budgets &budgets) { return (budgets.*member).get(); };
        table.row(std::string("`alloc` and `free` in ") + name, replacing([pool_of](Budgets &budgets, std::uint64_t seed) {
                      return filled(spawnpool_pool_alloc(pool_of(budgets), sizeof(Value)), seed, FreeInPool{pool_of(budgets)});
                  }),
                  on_heap);
        table.row(std::string("`realloc` up to that size in ") + name, once([=](Budgets &budgets, std::size_t size) {
                      const auto resize = [&](void *memory, std::size_t bytes) { return spawnpool_pool_realloc(pool_of(budgets), memory, bytes); };
                      spawnpool_pool_free(pool_of(budgets), grown(resize, nullptr, size));
                  }),
                  once([=](Budgets &, std::size_t size) { std::free(grown(std::realloc, nullptr, size)); }));
    }
    table.row("`spawnpool_malloc` and its free",
              replacing([](Budgets &, std::uint64_t seed) { return filled<FreeBy<spawnpool_free>>(spawnpool_malloc(sizeof(Value)), seed); }), on_heap);
    table.row("`spawnpool_malloc_in` and its free", replacing([](Budgets &budgets, std::uint64_t seed) {
                  return filled<FreeBy<spawnpool_free>>(spawnpool_malloc_in(budgets.ai.get(), sizeof(Value)), seed);
              }),
              on_heap);
}

void cpp_values(const Table &table) {
    const Contestant on_heap = replacing([](Budgets &, std::uint64_t seed) { return std::make_unique<Value>(Value{seed}); });
    table.row("`pool::make`", replacing([](Budgets &budgets, std::uint64_t seed) { return budgets.pool.make<Value>(Value{seed}); }), on_heap);
    table.row("`pool::make`, in a share", replacing([](Budgets &budgets, std::uint64_t seed) { return budgets.share.make<Value>(Value{seed}); }), on_heap);
    table.row("`pool::make`, with a virtual destructor", replacing([](Budgets &budgets, std::uint64_t) { return budgets.pool.make<Entity>(); }),
              replacing([](Budgets &, std::uint64_t) { return std::make_unique<Entity>(); }));
    table.row("`object_pool::construct`", replacing([](Budgets &budgets, std::uint64_t seed) {
                  return std::unique_ptr<Value, DestroyIn<spawnpool::object_pool<Value>>>(budgets.objects.construct(Value{seed}), {&budgets.objects});
              }),
              on_heap);
    containers(table, "`allocator`", +[](Budgets &budgets) { return spawnpool::allocator<std::size_t>(budgets.pool); });
    containers(table, "`budget_allocator`", +[](Budgets &budgets) { return spawnpool::budget_allocator<std::size_t>(budgets.ai); });
    containers(table, "a pool's `memory_resource`", +[](Budgets &budgets) { return std::pmr::polymorphic_allocator<std::size_t>(&budgets.in_pool); });
    containers(table, "`pool_allocator`", +[](Budgets &) { return spawnpool::boost_pool::pool_allocator<std::size_t>(); });
}

// ---- Boost.Pool's interface ----

template <class Pool> void make_take_destroy(Budgets &, std::size_t size) {
    Pool pool(sizeof(Value));
    for (std::size_t taken = 0; taken < size / 10; taken++) escape(new (pool.malloc()) Value{taken});
}

template <class Pool> Contestant on_pool(void (*work)(Pool &, std::size_t)) {
    return [work](std::size_t size) { return timer(std::make_shared<Pool>(sizeof(Value)), 1, [work, size](Pool &pool) { work(pool, size); }); };
}

void boost_interface(const Table &table) {
    using Ours = spawnpool::boost_pool::pool<>;
    const auto row = [&](const char *name, auto work) { table.row(name, on_pool<Ours>(work), on_pool<boost::pool<>>(work)); };
    table.row("make a `pool<>`, take a tenth of that many, destroy it", once(make_take_destroy<Ours>), once(make_take_destroy<boost::pool<>>));
    row("take a tenth of that many, and `purge_memory`", [](auto &pool, std::size_t size) {
        for (std::size_t taken = 0; taken < size / 10; taken++) escape(new (pool.malloc()) Value{taken});
        pool.purge_memory();
    });
    row("`malloc` and `free`", [](auto &pool, std::size_t) {
        void *chunk = pool.malloc();
        escape(chunk);
        pool.free(chunk);
    });
    row("a run of 4 chunks, and its free", [](auto &pool, std::size_t) {
        void *run = pool.ordered_malloc(4);
        escape(run);
        pool.ordered_free(run, 4);
    });
}

// ---- Values that are freed together ----

void arenas(const Table &table) {
    // The peer keeps its memory too, as a buffer that is large enough.
    struct Buffer {
        explicit Buffer(std::size_t size) : bytes(size * 256), resource(bytes.data(), bytes.size()) {}
        std::vector<char> bytes;
        std::pmr::monotonic_buffer_resource resource;
    };
    const auto row = [&](const char *name, auto ours, auto theirs) {
        const auto frame = [](std::size_t size, auto work, auto reset) {
            return [=](auto &arena) {
                for (std::size_t seed = 0; seed < size; seed++) work(arena, seed);
                std::invoke(reset, arena);
            };
        };
        table.row(
            name, [=](std::size_t size) { return timer(std::make_shared<spawnpool::arena>(), size, frame(size, ours, &spawnpool::arena::reset)); },
            [=](std::size_t size) {
                return timer(std::make_shared<Buffer>(size), size, frame(size, theirs, [](Buffer &buffer) { buffer.resource.release(); }));
            });
    };
    const auto one_value = [](Buffer &buffer, std::size_t seed) { escape(new (buffer.resource.allocate(sizeof(Value), alignof(Value))) Value{seed}); };
    row("`spawnpool_arena_alloc`", [](spawnpool::arena &arena, std::size_t seed) { escape(new (spawnpool_arena_alloc(arena.get(), sizeof(Value))) Value{seed}); },
        one_value);
    row("`arena::make`", [](spawnpool::arena &arena, std::size_t seed) { escape(arena.make<Value>(seed)); }, one_value);
    row("a `vector` on `arena_allocator`",
        [](spawnpool::arena &arena, std::size_t seed) { grow(std::vector<std::size_t, spawnpool::arena_allocator<std::size_t>>(arena), seed % 16); },
        [](Buffer &buffer, std::size_t seed) { grow(std::pmr::vector<std::size_t>(&buffer.resource), seed % 16); });
    const auto in_scratch = [](Buffer &buffer, std::size_t seed) {
        std::pmr::monotonic_buffer_resource scratch(buffer.bytes.data(), buffer.bytes.size());
        escape(new (scratch.allocate(sizeof(Value), alignof(Value))) Value{seed});
    };
    row("`arena_scope` with one value", [](spawnpool::arena &arena, std::size_t seed) { escape(spawnpool::arena_scope(arena).make<Value>(seed)); }, in_scratch);
    row("`arena_scope_mut` with one value", [](spawnpool::arena &arena, std::size_t seed) { escape(spawnpool::arena_scope_mut(arena).make<Value>(seed)); },
        in_scratch);
    static const spawnpool::budget actor("actor");
    row("`arena_scope_in` with one value",
        [](spawnpool::arena &arena, std::size_t seed) { escape(spawnpool::arena_scope_in(arena, actor).make<Value>(seed)); }, in_scratch);

    const auto shared_row = [&](const char *name, auto make, auto work, auto end_frame) {
        const auto frame = [=](std::size_t size) {
            return [=](auto &arena) {
                for (std::size_t seed = 0; seed < size; seed++) work(arena, seed);
                std::invoke(end_frame, arena);
            };
        };
        table.row(
            name, [=](std::size_t size) { return timer(make(), size, frame(size)); },
            [=](std::size_t size) {
                return timer(std::make_shared<Buffer>(size), size, [=](Buffer &buffer) {
                    for (std::size_t seed = 0; seed < size; seed++) one_value(buffer, seed);
                    buffer.resource.release();
                });
            });
    };
    shared_row("`sync_arena::make`", [] { return std::make_shared<spawnpool::sync_arena>(); },
               [](spawnpool::sync_arena &arena, std::size_t seed) { escape(arena.make<Value>(seed)); }, &spawnpool::sync_arena::reset);
    shared_row("`ring_arena::make` and `get`", [] { return std::make_shared<spawnpool::ring_arena>(2); },
               [](spawnpool::ring_arena &ring, std::size_t seed) { escape(ring.get(ring.make<Value>(seed))); }, &spawnpool::ring_arena::advance);
}

} // namespace

int main(int count, char **words) try {
    if (count > 1) wanted = words[1];
    handles<CHandles>({"C: handles", "EnTT"});
    handles<HandlePool>({"C++: `handle_pool`", "EnTT"});
    c_values({"C: pools and the heap", "glibc"});
    cpp_values({"C++: pools and containers", "`std::allocator`"});
    boost_interface({"C++: `boost_pool::pool<>`", "Boost"});
    arenas({"C and C++: arenas", "`monotonic_buffer_resource`"});
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}

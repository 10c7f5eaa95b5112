// Makes one mistake, for a library that was built with checks to catch. Usage: faults PLACE FAULT

#include <spawnpool.hpp>

#include "check.h"

int main(int count, char **arguments) try {
    CHECK(count == 3);
    const std::string_view place = arguments[1], fault = arguments[2];
    const spawnpool::budget ai("ai");
    spawnpool::pool pool(spawnpool::config().budget(ai)), other;
    const spawnpool::scope scope(ai);
    ai.fail_allocation(1);
    CHECK(!pool.try_allocate(8) && spawnpool_last_status() == SPAWNPOOL_OUT_OF_MEMORY);

    if (place == "objects") {
        spawnpool::object_pool<std::string> names(spawnpool::config().budget(ai));
        std::string *name = names.construct("a name that is too long to be kept inside");
        names.destroy(name);
        names.destroy(name);
    }

    const std::size_t size = place == "fallback" ? 1000 : 64;
    const auto release = [&](void *memory, std::size_t bytes) {
        place == "heap" ? spawnpool_free_sized(memory, bytes) : spawnpool_pool_free_sized(pool.get(), memory, bytes);
    };
    char *memory = static_cast<char *>(place == "heap" ? spawnpool_malloc(size) : pool.allocate(size));
    if (fault == "never freed") std::exit(0);
    if (fault == "overrun") memory[size] = 0;
    release(fault == "foreign pointer" ? other.allocate(size) : memory, fault == "wrong size" ? size - 1 : size);
    if (fault == "double free") release(memory, size);
    if (fault == "write after free") memory[8] = 0;
} catch (const std::exception &error) {
    std::puts(error.what());
    return 1;
}

// Blocks cross between a game that replaces `new` and a plugin with its own C++ library. With PLUGIN it is that plugin.
// The game loads each one that it is given, every second with RTLD_DEEPBIND, and is linked with one too.
#ifndef PLUGIN
#define SPAWNPOOL_REPLACE_NEW_DELETE
#include <dlfcn.h>
#include <malloc.h>

#include <spawnpool.hpp>
#endif
#include <cstdlib>
#include <memory>
#include <vector>

#include "../check.h"

struct alignas(8192) Page {
    char bytes[8192];
};

struct Parcel {
    std::vector<char> small = std::vector<char>(100), medium = std::vector<char>(100000), large = std::vector<char>(8 << 20);
    std::unique_ptr<Page> page = std::make_unique<Page>();
};

extern "C" Parcel *exchange(Parcel *given);

#ifdef PLUGIN
Parcel *exchange(Parcel *given) {
    delete given;
    return new Parcel;
}
#else
int main(int count, char **plugins) {
    std::vector<decltype(&exchange)> exchanges{exchange};
    for (int at = 1; at < count; at++) {
        void *plugin = dlopen(plugins[at], RTLD_NOW | (at % 2 ? 0 : RTLD_DEEPBIND));
        CHECK(plugin);
        exchanges.push_back(reinterpret_cast<decltype(&exchange)>(dlsym(plugin, "exchange")));
    }
    const spawnpool::budget game("game");
    const spawnpool::scope scope(game);
    for (const auto each : exchanges) {
        auto *ours = new Parcel;
        CHECK(spawnpool_heap_owns(ours) && game.stats().live_bytes >> 20 == 8);
        CHECK(malloc_usable_size(ours->medium.data()) >= 100000);
        Parcel *theirs = each(ours);
        CHECK(malloc_usable_size(theirs->medium.data()) >= 100000);
        CHECK(!spawnpool_heap_owns(theirs->large.data()) && game.stats().live_bytes == 0);
        delete theirs;
    }
}
#endif

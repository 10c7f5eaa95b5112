// A game and its libraries share one heap and one tree of budgets, and delete each other's blocks.
// With LIBRARY it is a library whose function has that name.

#ifndef LIBRARY
#define SPAWNPOOL_REPLACE_NEW_DELETE
#endif
#include <spawnpool.hpp>

#include <sstream>
#include <vector>

#include "check.h"

struct alignas(64) Wide {
    char bytes[64];
};

struct Parcel {
    std::vector<char> small = std::vector<char>(100), large = std::vector<char>(8 << 20);
    std::unique_ptr<Wide> wide = std::make_unique<Wide>();
};

using Exchange = Parcel *(Parcel *, spawnpool_budget *);

#ifdef LIBRARY
#ifdef _WIN32
extern "C" __declspec(dllexport) Parcel *LIBRARY(Parcel *, spawnpool_budget *);
#endif

extern "C" Parcel *LIBRARY(Parcel *given, spawnpool_budget *expected) {
    CHECK(spawnpool_budget_equal(spawnpool::budget::current().get(), expected));
    delete given;
    return new Parcel;
}
#else
#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

extern "C" Exchange physics;

namespace {

Exchange *load_audio() {
#ifdef _WIN32
    return reinterpret_cast<Exchange *>(reinterpret_cast<void (*)()>(GetProcAddress(LoadLibraryA(AUDIO), "audio")));
#else
    return reinterpret_cast<Exchange *>(dlsym(dlopen(AUDIO, RTLD_NOW), "audio"));
#endif
}

void read_level() {
    std::istringstream file("a line of a level, too long to fit in the string itself\n" + std::string(500, 'x'));
    std::size_t length = 0;
    for (std::string line; std::getline(file, line);) length += line.size();
    CHECK(length == 555);
}

} // namespace

int main() try {
    Exchange *const audio = load_audio();
    read_level();
    const spawnpool::budget game("game");
    const spawnpool::scope scope(game);
    read_level();
    Parcel *parcel = physics(new Parcel, game.get());
    CHECK(game.stats().live_bytes >> 20 == 8 && game.stats().allocs - game.stats().frees == 4);
    delete audio(parcel, game.get());
    CHECK(game.stats().live_bytes == 0);
} catch (const std::exception &error) {
    std::puts(error.what());
    return 1;
}
#endif

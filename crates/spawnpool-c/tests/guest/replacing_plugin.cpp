// A game deletes the blocks of a plugin that replaces `new`. With PLUGIN it is that plugin.
#include "../check.h"

#ifdef PLUGIN
#define SPAWNPOOL_REPLACE_NEW_DELETE
#include <spawnpool.hpp>

extern "C" char *make(std::size_t size) {
    char *block = new char[size];
    CHECK(spawnpool_heap_owns(block));
    return block;
}
#else
#include <dlfcn.h>

#include <initializer_list>

int main(int, char **words) {
    void *plugin = dlopen(words[1], RTLD_NOW);
    CHECK(plugin);
    const auto make = reinterpret_cast<char *(*)(std::size_t)>(dlsym(plugin, "make"));
    for (const std::size_t size : {8, 100000, 8 << 20}) delete[] make(size);
}
#endif

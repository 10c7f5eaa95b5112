// A game and its plugins each have a static copy of the library, and so budgets of their own. With PLUGIN it is the
// plugin whose function has that name. It is built unoptimised, so that the header's functions stay functions.
#include <spawnpool.hpp>
#include <spawnpool/boost_pool.hpp>

#include "../check.h"

namespace {

void use_and_see_only(const char *name, const char *other) {
    static const spawnpool::budget budget(name);
    static spawnpool::pool pool(spawnpool::config().budget(budget));
    static const auto number = pool.make<int>(7);
    using singleton = spawnpool::boost_pool::singleton_pool<int, 8>;
    CHECK(!singleton::purge_memory() && singleton::malloc());
    const std::string report = spawnpool::report();
    CHECK(report.find(name) != std::string::npos && report.find(other) == std::string::npos);
}

} // namespace

#ifdef PLUGIN
extern "C" void PLUGIN(const char *name, const char *other) { use_and_see_only(name, other); }
#else
extern "C" void physics(const char *name, const char *other), audio(const char *name, const char *other);

int main() {
    use_and_see_only("engine", "physics");
    physics("physics", "engine");
    audio("audio", "physics");
}
#endif

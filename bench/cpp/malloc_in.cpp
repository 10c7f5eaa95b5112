// A million allocations and frees under a limit, for malloc-in.sh to count.
// Usage: malloc_in BUDGETS [scope]. The budgets take turns. With `scope`, each call is in its budget's scope.

#include <spawnpool.h>

#include <cstdlib>
#include <vector>

int main(int count, char **arguments) {
    spawnpool_budget *game = spawnpool_budget_new("game", nullptr);
    std::vector<spawnpool_budget *> actors(count > 1 ? std::strtoul(arguments[1], nullptr, 10) : 1);
    for (spawnpool_budget *&actor : actors) spawnpool_budget_set_limit(actor = spawnpool_budget_new("actor", game), 1U << 20);
    for (size_t at = 0; at < 1'000'000; at++) {
        spawnpool_budget *actor = actors[at % actors.size()];
        const size_t size = 32 + at / 7 % 4 * 16;
        if (count > 2) {
            const auto outer = spawnpool_scope_enter(actor);
            spawnpool_free(spawnpool_malloc(size));
            spawnpool_scope_leave(outer);
        } else {
            spawnpool_free(spawnpool_malloc_in(actor, size));
        }
    }
}

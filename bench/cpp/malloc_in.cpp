// A million pairs of `spawnpool_malloc_in` and `spawnpool_free` under a limit, for malloc-in.sh to count.

#include <spawnpool.h>

int main() {
    spawnpool_budget *scripts = spawnpool_budget_new("scripts", spawnpool_budget_new("game", nullptr));
    spawnpool_budget_set_limit(scripts, 1U << 20);
    for (size_t at = 0; at < 1'000'000; at++) spawnpool_free(spawnpool_malloc_in(scripts, 32 + at % 4 * 16));
}

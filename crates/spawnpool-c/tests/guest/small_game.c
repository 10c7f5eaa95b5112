/* A small game, for its size and for whose maths it gets. */
#include <errno.h>
#include <math.h>
#include <spawnpool.h>

#include "../check.h"

int main(void) {
    volatile double negative = -1;
    spawnpool_budget *budget = spawnpool_budget_new("ai", NULL);
    spawnpool_free(spawnpool_malloc_in(budget, 64));
    CHECK(spawnpool_budget_stats(budget).allocs == 1);
    spawnpool_budget_destroy(budget);
    errno = 0;
    CHECK(isnan(sqrt(negative)) && errno == EDOM && cbrt(negative) == -1);
    return 0;
}

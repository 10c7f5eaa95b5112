/* A small game, for its size, for whose maths it gets, and for what the linker keeps of it. */
#include <errno.h>
#include <math.h>
#include <spawnpool.h>

#include "../check.h"

#ifdef __ELF__
/* A table that the game fills through the linker, which nothing else refers to. */
static const char *const command __attribute__((used, section("commands"))) = "noclip";
extern const char *const first_command[] __asm__("__start_commands") __attribute__((weak));
#endif

int main(void) {
#ifdef __ELF__
    CHECK(first_command && first_command[0][0] == 'n');
#endif
    volatile double negative = -1;
    spawnpool_budget *budget = spawnpool_budget_new("ai", NULL);
    spawnpool_free(spawnpool_malloc_in(budget, 64));
    CHECK(spawnpool_budget_stats(budget).allocs == 1);
    spawnpool_budget_destroy(budget);
    errno = 0;
    CHECK(isnan(sqrt(negative)) && errno == EDOM && cbrt(negative) == -1);
    return 0;
}

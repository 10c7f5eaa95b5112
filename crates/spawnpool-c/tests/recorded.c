/* A game for `report` to name, on Windows. It leaves the end of its recording to `exit`. */
#include <spawnpool.h>

static void *volatile last;

static void load_level(void) { last = spawnpool_malloc(1 << 20); }

int main(void) {
    if (spawnpool_record("recorded.jsonl") != SPAWNPOOL_OK) return 1;
    load_level();
    return 0;
}

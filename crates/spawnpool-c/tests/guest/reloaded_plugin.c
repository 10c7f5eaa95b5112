/* A plugin that links the static library. It is built once for each VERSION. */
#include <spawnpool.h>
#include <string.h>

int update(void) {
    enum { BYTES = 1 << 20 };
    void *level = spawnpool_malloc(BYTES);
    spawnpool_free(memset(level, 1, BYTES));
    spawnpool_free(spawnpool_malloc(100));
    return VERSION;
}

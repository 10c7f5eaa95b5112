/* A game for `report` to name, on Windows. It ends as Rust's `process::exit` does, with no handlers. */
#include <spawnpool.h>
#include <stdlib.h>

static void *volatile last;

static void load_level(void) { last = spawnpool_malloc(1 << 20); }

int main(void) {
    if (spawnpool_record("recorded.jsonl") != SPAWNPOOL_OK) return 1;
    load_level();
#ifdef _WIN32
    __declspec(dllimport) void __stdcall ExitProcess(unsigned);
    ExitProcess(0);
#endif
    _Exit(0);
}

// A bug that a sanitizer must still see. With LEAK it is a leak.
#define SPAWNPOOL_REPLACE_NEW_DELETE
#include <spawnpool.hpp>

int main() {
    for (int round = 0; round < 100; round++) {
        long *volatile score = new long;
#ifndef LEAK
        delete score;
#endif
        *score = 1; // NOLINT(clang-analyzer-cplusplus.NewDelete): the bug
    }
}

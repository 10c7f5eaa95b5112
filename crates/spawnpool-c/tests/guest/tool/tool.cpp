#include <spawnpool.h>

// It succeeds only if it is still compiled as C++98.
int main() { return spawnpool_version() == SPAWNPOOL_VERSION && __cplusplus == 199711L ? 0 : 1; }

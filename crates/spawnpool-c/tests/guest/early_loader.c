/* A library whose constructor starts a thread that loads plugins. With PLUGIN it is one that takes long to bind. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#ifdef PLUGIN
void (*const frees[20000])(void *) = {[0 ... 19999] = free};
#else
static atomic_int has_begun, must_stop;
static pthread_t thread;

static void *load(void *unused) {
    for (; !must_stop; has_begun = 1) dlclose(dlopen("./slow.so", RTLD_NOW));
    return unused;
}

__attribute__((constructor)) static void start(void) {
    pthread_create(&thread, NULL, load, NULL);
    while (!has_begun) continue;
}

void stop_loading(void) {
    must_stop = 1;
    pthread_join(thread, NULL);
}
#endif

/* Reloads a plugin more often than there are pthread keys, while threads that called it live and end. */
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

static int (*update)(void);
static pthread_barrier_t step;

static void *work(void *outlives_plugin) {
    update();
    pthread_barrier_wait(&step);
    if (outlives_plugin) pthread_barrier_wait(&step);
    return NULL;
}

int main(void) {
    pthread_barrier_init(&step, NULL, 2);
    for (int round = 0; round < 1100; round++) {
        int version = 1 + round % 2;
        unlink("plugin.so");
        assert(link(version == 1 ? "plugin1.so" : "plugin2.so", "plugin.so") == 0);
        void *plugin = dlopen("./plugin.so", RTLD_NOW);
        assert(plugin);
        *(void **)&update = dlsym(plugin, "update");
        assert(update() == version);

        pthread_t worker;
        void *outlives_plugin = round % 3 ? &step : NULL;
        pthread_create(&worker, NULL, work, outlives_plugin);
        pthread_barrier_wait(&step);
        if (!outlives_plugin) pthread_join(worker, NULL);
        dlclose(plugin);
        if (outlives_plugin) {
            pthread_barrier_wait(&step);
            pthread_join(worker, NULL);
        }
    }
    pthread_key_t key;
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("%ld KiB for each reload\n", usage.ru_maxrss / 1100);
    assert(pthread_key_create(&key, NULL) == 0 && usage.ru_maxrss / 1100 < 16);
}

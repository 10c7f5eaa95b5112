/* A game with one of each thing that a report should find. With -DSCREEN it is the library that shows
 * its frames. Any argument makes it leak four times as fast. */
#include <stdlib.h>

void SDL_GL_SwapWindow(void *window);

#ifdef SCREEN
void glXSwapBuffers(void *display, unsigned long drawable) { (void)display, (void)drawable; }
void SDL_GL_SwapWindow(void *window) { glXSwapBuffers(window, 0); }
#else
enum { FRAMES = 600, SPIKE = 300, BULLETS = 500, SPAWNS = 100 };

static void *volatile last;
static void *bullets[BULLETS];

static void load_level(void) { last = malloc(4 << 20); }
static void format_label(size_t size) { free(last = malloc(size)); }
static void remember_sound(void) { last = malloc(256); }
static void unpack_cutscene(void) { free(last = malloc(20 << 20)); }

static void spawn_bullet(int slot) {
    free(bullets[slot]);
    bullets[slot] = malloc(48);
}

static void list_visible(void) {
    void *list = NULL;
    for (size_t size = 16; size <= 4096; size *= 2) {
        void *longer = realloc(list, size);
        list = longer ? longer : list;
    }
    free(list);
}

/* Its calls come by many stacks, and from far down. */
static void draw_widget(int depth, int seed) { /* NOLINT(misc-no-recursion) */
    if (depth == 0) format_label(10 + (size_t)seed % 90);
    else draw_widget(depth - 1, seed);
}

int main(int count, char **arguments) {
    (void)arguments;
    load_level();
    for (int frame = 0; frame < FRAMES; frame++) {
        for (int at = 0; at < 300; at++) draw_widget(at % 100, at);
        for (int at = 0; at < SPAWNS; at++) spawn_bullet((frame * SPAWNS + at) % BULLETS);
        for (int at = 0; at < 5; at++) list_visible();
        for (int at = 0; at < (count > 1 ? 4 : 1); at++) remember_sound();
        if (frame == SPIKE) unpack_cutscene();
        SDL_GL_SwapWindow(NULL);
    }
    return 0;
}
#endif

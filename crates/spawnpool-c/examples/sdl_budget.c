/* SDL under a budget: a surface that does not fit is refused. SDL's hooks have no argument of the user's. */
#define SDL_MAIN_HANDLED
#include <SDL.h>
#include <spawnpool.h>
#include <stdio.h>

static spawnpool_budget *budget;

static void *on_malloc(size_t size) { return spawnpool_malloc_in(budget, size); }
static void *on_calloc(size_t count, size_t size) { return spawnpool_calloc_in(budget, count, size); }
static void *on_realloc(void *memory, size_t size) { return spawnpool_realloc_in(budget, memory, size); }

int main(void) {
    budget = spawnpool_budget_new("sdl", NULL);
    spawnpool_budget_set_limit(budget, 2 << 20);
    SDL_SetMemoryFunctions(on_malloc, on_calloc, on_realloc, spawnpool_free); /* Before any other call of SDL. */
    if (SDL_Init(SDL_INIT_EVENTS) != 0) return puts(SDL_GetError()), 1;

    SDL_Surface *icon = SDL_CreateRGBSurfaceWithFormat(0, 256, 256, 32, SDL_PIXELFORMAT_RGBA32);
    SDL_Surface *poster = SDL_CreateRGBSurfaceWithFormat(0, 4096, 4096, 32, SDL_PIXELFORMAT_RGBA32);
    puts(spawnpool_last_message());
    const spawnpool_stats during = spawnpool_budget_stats(budget);
    const int is_as_planned = icon && !poster && during.refused == 1 && during.live_bytes >= (size_t)256 * 256 * 4;
    SDL_FreeSurface(icon);
    SDL_Quit();
    return !(is_as_planned && spawnpool_budget_stats(budget).live_bytes < 4096);
}

/* Lua under a budget: a greedy script gets Lua's memory error, and the host lives on. */
#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>
#include <spawnpool.h>
#include <stdio.h>

static void *allocate(void *budget, void *memory, size_t old_size, size_t size) {
    (void)old_size;
    if (size > 0) return spawnpool_realloc_in(budget, memory, size);
    spawnpool_free(memory);
    return NULL;
}

static int run(lua_State *lua, const char *script) {
    int status = luaL_loadstring(lua, script);
    if (status == LUA_OK) status = lua_pcall(lua, 0, 1, 0);
    printf("%s\n", lua_tostring(lua, -1));
    lua_pop(lua, 1);
    return status;
}

int main(void) {
    spawnpool_budget *scripts = spawnpool_budget_new("scripts", NULL);
    spawnpool_budget_set_limit(scripts, 1 << 20);
    lua_State *lua = lua_newstate(allocate, scripts);
    if (!lua) return puts(spawnpool_last_message()), 1;
    luaL_openlibs(lua);

    const int greedy = run(lua, "local hoard = {} for i = 1, math.huge do hoard[i] = {i} end");
    const int modest = run(lua, "return ('still '):rep(2) .. 'here'");
    lua_close(lua);

    const spawnpool_stats stats = spawnpool_budget_stats(scripts);
    printf("at most %zu bytes were reserved\n", stats.peak_bytes);
    spawnpool_budget_destroy(scripts);
    return !(greedy == LUA_ERRMEM && modest == LUA_OK && stats.peak_bytes <= 1 << 20 && stats.allocs == stats.frees);
}

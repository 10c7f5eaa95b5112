// spawnpool for C++17. `spawnpool.h` says more about each call.
//
// A refusal throws `spawnpool::error`, or aborts where exceptions are off; `try_` calls give null.
// Define SPAWNPOOL_REPLACE_NEW_DELETE before including this in exactly one source file to put every
// `new` on the tracked heap; on Windows, in one of each module.
// With a library that has checks, define SPAWNPOOL_CHECKS in all of them.
// A name with `detail` or `layout` in it is for these headers alone, and a later version may drop it from them.
#ifndef SPAWNPOOL_HPP
#define SPAWNPOOL_HPP

#include "spawnpool/allocators.hpp"
#include "spawnpool/arena.hpp"
#include "spawnpool/budget.hpp"
#include "spawnpool/handles.hpp"
#include "spawnpool/pool.hpp"

#endif

#ifdef SPAWNPOOL_REPLACE_NEW_DELETE
#include "spawnpool/new_delete.hpp"
#endif

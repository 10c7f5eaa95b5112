// `new` and `delete` under `spawnpool run`. With OWN defined, the program replaces the two plain ones.
#include <dlfcn.h>

#include <cassert>
#include <cstdint>
#include <cstdlib>
#include <new>

static int own_calls, handler_calls;

#ifdef OWN
void *operator new(size_t size) {
    own_calls++;
    auto *block = static_cast<char *>(malloc(size + 16));
    if (!block) throw std::bad_alloc();
    return block + 16;
}

void operator delete(void *block) noexcept {
    own_calls++;
    free(static_cast<char *>(block) - 16);
}
#endif

struct alignas(256) Wide {
    char bytes[300];
};

template <class T>
static T *kept(T *block) {
    static T *volatile last;
    assert(reinterpret_cast<uintptr_t>(last = block) % alignof(T) == 0);
    return last;
}

int main() {
    // The first use of an operator must not call the loader, which would wipe this error.
    assert(!dlopen("./missing.so", RTLD_NOW));
    delete[] kept(new long[2]);
    assert(dlerror());
    own_calls = 0;
    for (int round = 0; round < 1000; round++) {
        delete kept(new long);
        delete[] kept(new long[round]);
        delete kept(new (std::nothrow) long);
        delete kept(new Wide);
        delete[] kept(new (std::nothrow) Wide[3]);
    }
#ifdef OWN
    assert(own_calls == 6000);
#else
    // As in deleting through a base with no virtual destructor, which glibc forgives.
    for (size_t size = 1; size < 2000; size++) operator delete(kept(static_cast<char *>(operator new(size))), 2000 - size);
    std::set_new_handler([] {
        if (++handler_calls == 3) std::set_new_handler(nullptr);
    });
#endif
    volatile size_t too_much = SIZE_MAX / 4;
    bool has_thrown = false;
    try {
        delete[] kept(new char[too_much]);
    } catch (const std::bad_alloc &) {
        has_thrown = true;
    }
    assert(has_thrown && !kept(new (std::nothrow) char[too_much]) && (own_calls > 0 || handler_calls == 3));
}

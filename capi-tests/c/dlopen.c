/* Loads the library at run time, as a database loads a plugin. */
#include <dlfcn.h>

#include "check.h"

static const char *const names[] = {FUNCTION_NAMES};
static void *library;

void (*functions[COUNT(names)])(void);

void load_library(void) {
    library = dlopen(LIBRARY_TO_DLOPEN, RTLD_NOW | RTLD_LOCAL);
    if (!library) FAIL("%s", dlerror());
    for (size_t i = 0; i < COUNT(names); i++) {
        void *address = dlsym(library, names[i]);
        if (!address) FAIL("%s", dlerror());
        memcpy(&functions[i], &address, sizeof address);
    }
}

void unload_library(void) {
    CHECK(dlclose(library) == 0);
    memset(functions, 0, sizeof functions);
}

#include "base.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "platform.h"

#define INTERRUPT_PERIOD 0.05 /* seconds */

static _Thread_local ng_status error_status;
static _Thread_local char error_message[1024];
static bool (*interrupt_hook)(void);

bool ng_fail(ng_status status, const char *format, ...) {
    if (error_status) return false;
    va_list args;
    va_start(args, format);
    vsnprintf(error_message, sizeof error_message, format, args);
    va_end(args);
    error_status = status;
    return false;
}

ng_status ng_failed(void) { return error_status; }
const char *ng_error_message(void) { return error_message; }
void ng_clear_error(void) { error_status = NG_OK; }

void *ng_calloc(size_t count, size_t size) {
    void *memory = calloc(NG_MAX(count, 1), size);
    if (!memory) ng_fail(NG_OUT_OF_MEMORY, "cannot allocate %zu items of %zu bytes", count, size);
    return memory;
}

bool ng_reserve(void *items_pointer, size_t *capacity, size_t count, size_t item_size) {
    if (count <= *capacity) return true;
    void *items;
    memcpy((void *)&items, items_pointer, sizeof items);
    size_t wanted = NG_MAX(count, 2 * *capacity + 8);
    items = wanted <= SIZE_MAX / item_size ? realloc(items, wanted * item_size) : NULL;
    if (!items)
        return ng_fail(NG_OUT_OF_MEMORY, "cannot allocate %zu items of %zu bytes", wanted,
                       item_size);
    memcpy(items_pointer, (void *)&items, sizeof items);
    *capacity = wanted;
    return true;
}

void ng_set_interrupt_hook(bool (*hook)(void)) { interrupt_hook = hook; }

bool ng_interrupted(void) {
    static _Thread_local double last_check;
    double now = ng_seconds();
    if (!interrupt_hook || now - last_check < INTERRUPT_PERIOD) return false;
    last_check = now;
    if (!interrupt_hook()) return false;
    ng_fail(NG_INTERRUPTED, "interrupted");
    return true;
}

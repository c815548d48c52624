/* Errors, checked allocation and small arithmetic, for every layer. */
#ifndef NG_BASE_H
#define NG_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__)
#define NG_PRINTF(format_at, args_at) __attribute__((format(printf, format_at, args_at)))
#else
#define NG_PRINTF(format_at, args_at)
#endif

#define NG_MIN(a, b) ((a) < (b) ? (a) : (b))
#define NG_MAX(a, b) ((a) > (b) ? (a) : (b))
#define NG_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

static inline int64_t ng_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t ng_round_up(int64_t a, int64_t b) { return ng_ceil_div(a, b) * b; }

/* Each kind becomes the Python exception of the same name. */
typedef enum {
    NG_OK,
    NG_VALUE_ERROR,
    NG_TYPE_ERROR,
    NG_STATE_ERROR, /* ng.Error itself: a valid call at the wrong time */
    NG_FORMAT_ERROR,
    NG_DEVICE_ERROR,
    NG_OUT_OF_MEMORY,
    NG_INTERRUPTED,
} ng_status;

/* A failing function calls ng_fail and returns false or NULL. The error belongs to the thread and
 * stays until it is cleared; the first one wins. ng_fail itself returns false. */
bool ng_fail(ng_status status, const char *format, ...) NG_PRINTF(2, 3);
ng_status ng_failed(void);
const char *ng_error_message(void);
void ng_clear_error(void);

/* Zeroed memory for free(), or NULL with NG_OUT_OF_MEMORY. */
void *ng_calloc(size_t count, size_t size);

/* A growing array: `NG_LIST(int) xs = {0}; if (!NG_PUSH(xs, 3)) ...; free(xs.items);` */
#define NG_LIST(type)                                                                              \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count, capacity;                                                                    \
    }
#define NG_PUSH(list, ...)                                                                         \
    (ng_reserve((void *)&(list).items, &(list).capacity, (list).count + 1,                         \
                sizeof(*(list).items)) &&                                                          \
     ((list).items[(list).count++] = (__VA_ARGS__), true))
bool ng_reserve(void *items_pointer, size_t *capacity, size_t count, size_t item_size);

/* Long work calls this between steps, on the calling thread. It is cheap: the hook runs a few times
 * a second at most. True means stop; NG_INTERRUPTED is then set. The hook may run Python code, so
 * no lock may be held. */
bool ng_interrupted(void);
void ng_set_interrupt_hook(bool (*hook)(void));

#endif

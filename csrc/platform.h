/* All that the C code needs from the operating system. */
#ifndef NG_PLATFORM_H
#define NG_PLATFORM_H

#include "base.h"

#ifdef _WIN32
/* SRWLOCK and CONDITION_VARIABLE, without the thousands of names that windows.h would bring. */
typedef void *ng_mutex, *ng_condition;
typedef struct {
    uintptr_t handle;
    void *(*main)(void *), *argument;
} ng_thread;
#define NG_MUTEX_INIT NULL
#else
#include <pthread.h>
typedef pthread_mutex_t ng_mutex;
typedef pthread_cond_t ng_condition;
typedef pthread_t ng_thread;
#define NG_MUTEX_INIT PTHREAD_MUTEX_INITIALIZER
#endif

void ng_mutex_init(ng_mutex *mutex);
void ng_lock(ng_mutex *mutex);
void ng_unlock(ng_mutex *mutex);
void ng_condition_init(ng_condition *condition);
void ng_condition_wait(ng_condition *condition, ng_mutex *mutex);
void ng_condition_wake_all(ng_condition *condition);

/* The new thread receives no signals, and `*thread` must stay in place until it is joined. Returns
 * false, without setting an error, if none started. */
bool ng_thread_start(ng_thread *thread, void *(*main)(void *), void *argument);
void ng_thread_join(ng_thread thread);
void ng_thread_yield(void);
/* Processors that this process may run on. */
int ng_processor_count(void);
/* Runs `hook` in the child of every later fork. */
void ng_after_fork(void (*hook)(void));
/* Makes exit() skip the C handlers and destructors registered so far. Needs glibc. */
void ng_skip_exit_handlers(void);

/* Uninitialised memory on a 64-byte boundary, or NULL with NG_OUT_OF_MEMORY. */
void *ng_aligned_alloc(size_t bytes);
void ng_aligned_free(void *memory);
size_t ng_physical_memory(void);

/* NULL, without setting an error, if there is no such library or symbol. */
void *ng_library_open(const char *name);
void *ng_library_symbol(void *library, const char *name);

/* A monotonic clock. */
double ng_seconds(void);

#endif

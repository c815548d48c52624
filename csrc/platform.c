#define _GNU_SOURCE
#include "platform.h"

#include <stdio.h>
#include <stdlib.h>

#define ALIGNMENT 64
#define STACK_BYTES (8 << 20) /* as with glibc. A driver's compiler needs more than macOS gives */

#ifdef _WIN32

#define WIN32_LEAN_AND_MEAN
#include <malloc.h>
#include <process.h>
#include <windows.h>

void ng_mutex_init(ng_mutex *mutex) { InitializeSRWLock((SRWLOCK *)mutex); }
void ng_lock(ng_mutex *mutex) { AcquireSRWLockExclusive((SRWLOCK *)mutex); }
void ng_unlock(ng_mutex *mutex) { ReleaseSRWLockExclusive((SRWLOCK *)mutex); }
void ng_condition_init(ng_condition *condition) {
    InitializeConditionVariable((CONDITION_VARIABLE *)condition);
}
void ng_condition_wake_all(ng_condition *condition) {
    WakeAllConditionVariable((CONDITION_VARIABLE *)condition);
}
void ng_condition_wait(ng_condition *condition, ng_mutex *mutex) {
    SleepConditionVariableSRW((CONDITION_VARIABLE *)condition, (SRWLOCK *)mutex, INFINITE, 0);
}

static unsigned __stdcall run_thread(void *started) {
    const ng_thread *thread = started;
    thread->main(thread->argument);
    return 0;
}

bool ng_thread_start(ng_thread *thread, void *(*main)(void *), void *argument) {
    *thread = (ng_thread){.main = main, .argument = argument};
    thread->handle = _beginthreadex(NULL, STACK_BYTES, run_thread, thread,
                                    STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    return thread->handle;
}

void ng_thread_join(ng_thread thread) {
    WaitForSingleObject((HANDLE)thread.handle, INFINITE);
    CloseHandle((HANDLE)thread.handle);
}

void ng_thread_yield(void) { SwitchToThread(); }
void ng_after_fork(void (*hook)(void)) { (void)hook; }
void ng_skip_exit_handlers(void) {}

int ng_processor_count(void) {
    /* The mask is empty for a process that spans several groups of 64 processors. */
    DWORD_PTR allowed, all;
    if (GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all) && allowed)
        return __builtin_popcountll(allowed);
    return (int)NG_MAX(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS), 1);
}

static void *allocate(size_t bytes) { return _aligned_malloc(bytes, ALIGNMENT); }
void ng_aligned_free(void *memory) { _aligned_free(memory); }

size_t ng_physical_memory(void) {
    MEMORYSTATUSEX status = {.dwLength = sizeof status};
    GlobalMemoryStatusEx(&status);
    return status.ullTotalPhys;
}

/* By default Windows would look in the working directory too. */
void *ng_library_open(const char *name) {
    return LoadLibraryExA(name, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
}

void *ng_library_symbol(void *library, const char *name) {
    return (void *)GetProcAddress(library, name);
}

double ng_seconds(void) {
    LARGE_INTEGER now, frequency;
    QueryPerformanceCounter(&now);
    QueryPerformanceFrequency(&frequency);
    return (double)now.QuadPart / (double)frequency.QuadPart;
}

#else

#include <dlfcn.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define HUGE_PAGE ((size_t)2 << 20)

void ng_mutex_init(ng_mutex *mutex) { pthread_mutex_init(mutex, NULL); }
void ng_lock(ng_mutex *mutex) { pthread_mutex_lock(mutex); }
void ng_unlock(ng_mutex *mutex) { pthread_mutex_unlock(mutex); }
void ng_condition_init(ng_condition *condition) { pthread_cond_init(condition, NULL); }
void ng_condition_wake_all(ng_condition *condition) { pthread_cond_broadcast(condition); }
void ng_condition_wait(ng_condition *condition, ng_mutex *mutex) {
    pthread_cond_wait(condition, mutex);
}

bool ng_thread_start(ng_thread *thread, void *(*main)(void *), void *argument) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0) return false;
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    bool started = pthread_create(thread, &attributes, main, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

void ng_thread_join(ng_thread thread) { pthread_join(thread, NULL); }
void ng_thread_yield(void) { sched_yield(); }
void ng_after_fork(void (*hook)(void)) { pthread_atfork(NULL, NULL, hook); }

#ifdef __GLIBC__
static void exit_at_once(int status, void *unused) {
    (void)unused;
    (void)fflush(NULL);
    _exit(status);
}

void ng_skip_exit_handlers(void) { (void)on_exit(exit_at_once, NULL); }
#else
void ng_skip_exit_handlers(void) {}
#endif

int ng_processor_count(void) {
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
    return (int)NG_MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);
}

static void *allocate(size_t bytes) {
    void *memory;
    bool large = bytes >= 2 * HUGE_PAGE;
    if (posix_memalign(&memory, large ? HUGE_PAGE : ALIGNMENT, bytes) != 0) return NULL;
#ifdef MADV_HUGEPAGE
    if (large) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
    return memory;
}

void ng_aligned_free(void *memory) { free(memory); }

size_t ng_physical_memory(void) {
    return (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
}

void *ng_library_open(const char *name) { return dlopen(name, RTLD_NOW | RTLD_LOCAL); }
void *ng_library_symbol(void *library, const char *name) { return dlsym(library, name); }

double ng_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

#endif

void *ng_aligned_alloc(size_t bytes) {
    void *memory = allocate(NG_MAX(bytes, 1));
    if (!memory) ng_fail(NG_OUT_OF_MEMORY, "cannot allocate %zu bytes of host memory", bytes);
    return memory;
}

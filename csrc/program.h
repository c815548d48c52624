/* Running nodes at once, or recording them into a program that is planned once and replayed. */
#ifndef NG_PROGRAM_H
#define NG_PROGRAM_H

#include "tensor.h"

typedef struct ng_program ng_program;

typedef struct {
    ng_tensor *at[NG_MAX_OPERANDS];
} ng_operands;

/* Fills in the node's operands, and runs it or appends it to the thread's recording. A node with
 * an empty output is skipped. */
bool ng_emit(ng_node node, ng_operands operands);

/* Between these two calls the thread's ops are recorded rather than run. Tensors that existed
 * before are read and written in place by each replay. New ones that are still referenced at the
 * end get memory of their own, which each replay overwrites; all others share an arena, work
 * that nothing needs is dropped, and chains of elementwise ops are fused. */
bool ng_record_begin(void);
ng_program *ng_record_end(void);
/* Ends the recording with no program and no allocation. Returns what its arenas would take. */
size_t ng_record_measure(void);
void ng_record_abandon(void);
bool ng_is_recording(void);
/* Whether the bindings have since let go of an older tensor that the recording uses. */
bool ng_record_lost_handle(void);
/* Whether a node that has been recorded so far changes this memory. */
bool ng_record_writes(const ng_storage *storage);
/* For ng_empty. */
bool ng_record_value(ng_storage *storage);

/* Ctrl-C can stop a run only before it has changed a tensor that is older than the program. */
bool ng_program_run(ng_program *program, int times);
/* Whether a run uses this memory, or with `writing` changes it. */
bool ng_program_touches(const ng_program *program, const ng_storage *storage, bool writing);
size_t ng_program_arena_bytes(const ng_program *program);
void ng_program_free(ng_program *program);

#endif

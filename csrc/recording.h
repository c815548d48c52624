/* What program.c keeps of a recording, for the passes over it. */
#ifndef NG_RECORDING_H
#define NG_RECORDING_H

#include "tensor.h"

#define NG_SCRATCH NG_MAX_OPERANDS /* its place among a step's operands */
#define NG_SLOTS (NG_MAX_OPERANDS + 1)
#define NG_DROPPED NG_OP_COUNT /* the op of a node that is not needed */

/* A recorded node. Its operands' offsets count from the start of their storage. */
typedef struct {
    ng_node node;
    ng_storage *storage[NG_SLOTS];
} ng_recorded;

struct ng_recording {
    ng_device *device;
    NG_LIST(ng_recorded) steps;
    NG_LIST(ng_storage *) values;   /* made while recording; one reference each */
    NG_LIST(ng_storage *) captured; /* older; one reference for each use */
    NG_LIST(ng_storage *) named;    /* those of them that had a handle */
};

/* Whether only the program can see this storage. Ask before a program holds it. */
static inline bool ng_is_internal(const ng_storage *storage) {
    return storage->recording && storage->references == 1;
}

static inline bool ng_touches(const ng_recorded *s, const ng_storage *storage, bool writing) {
    for (int i = 0; s->node.op != NG_DROPPED && i < NG_MAX_OPERANDS; i++)
        if (s->storage[i] && ng_may_overlap(s->storage[i], storage) &&
            (s->node.operands[i].written || !writing))
            return true;
    return false;
}

/* Moves each NG_OP_MAP whose result only other maps read into those, if they have room (fuse.c). */
bool ng_fuse(ng_recording *recording);

#endif

#include "program.h"

#include <stdlib.h>
#include <string.h>

#include "planner.h"
#include "recording.h"

#define LARGEST_ARENA ((size_t)1 << 46)

typedef struct {
    ng_storage *storage;
    bool written;
} held_storage;

struct ng_program {
    ng_device *device;
    NG_LIST(ng_node) nodes;
    NG_LIST(held_storage) held;
    NG_LIST(ng_buffer *) arenas;
    size_t arena_bytes;
    ng_plan *plan;
};

static _Thread_local ng_recording *recording;

static ng_operand *slot(ng_node *node, int i) {
    return i == NG_SCRATCH ? &node->scratch : &node->operands[i];
}

/* Describes `t` as operand i, with a dummy buffer. */
static bool bind(ng_recorded *s, int i, const ng_tensor *t, ng_device *device) {
    const char *op = ng_op_name(s->node.op);
    if (t->device != device)
        return ng_fail(NG_VALUE_ERROR, "%s got tensors on both %s and %s; move one with .to()", op,
                       device->id, t->device->id);
    if (!(recording && t->storage->recording == recording) && !ng_storage_has_values(t->storage))
        return false;
    bool written = i == NG_SCRATCH || ng_node_writes(&s->node, i);
    if (written && t->storage->read_only) return ng_fail(NG_VALUE_ERROR, "the tensor is read-only");

    int64_t begin, end, size = (int64_t)ng_dtype_size(t->dtype);
    ng_extent(t, &begin, &end);
    begin -= begin * size % (int64_t)device->alignment / size;
    size_t bytes = (size_t)((end - begin) * size);
    if (bytes > device->max_operand || end - begin > INT32_MAX)
        return ng_fail(NG_OUT_OF_MEMORY,
                       "%s needs a %s tensor of shape %s that spans %zu bytes, and %s allows %zu",
                       op, ng_dtype_name(t->dtype), ng_shape_text(t->shape).text, bytes, device->id,
                       NG_MIN(device->max_operand, (size_t)(INT32_MAX * size)));
    if (s->node.op == NG_OP_MAP && i != NG_SCRATCH)
        s->node.map.start[i] = (int32_t)(t->offset - begin);
    *slot(&s->node, i) = (ng_operand){(ng_buffer *)t->storage, (size_t)(begin * size), bytes,
                                      t->dtype, .written = written};
    s->storage[i] = t->storage;
    if (written) t->storage->version++;
    return true;
}

static bool bind_scratch(ng_recorded *s, ng_device *device) {
    size_t bytes = device->backend->scratch(device, &s->node);
    if (!bytes) return !ng_failed();
    ng_tensor *scratch = ng_empty(device, NG_F32, NG_SHAPE(ng_ceil_div((int64_t)bytes, 4)));
    return scratch && bind(s, NG_SCRATCH, scratch, device);
}

static bool append(const ng_recorded *s, ng_device *device) {
    if (recording->device && recording->device != device)
        return ng_fail(NG_VALUE_ERROR, "a compiled function runs on one device, not on %s and %s",
                       recording->device->id, device->id);
    recording->device = device;
    for (int i = 0; i < NG_SLOTS; i++) {
        if (!s->storage[i] || s->storage[i]->recording) continue;
        if (!NG_PUSH(recording->captured, s->storage[i])) return false;
        ng_storage_retain(s->storage[i]);
        bool named = s->storage[i]->handles && !s->storage[i]->made_while_recording;
        if (named && !NG_PUSH(recording->named, s->storage[i])) return false;
    }
    return NG_PUSH(recording->steps, *s);
}

static bool execute(ng_recorded *s, ng_device *device) {
    for (int i = 0; i < NG_SLOTS; i++)
        if (s->storage[i]) slot(&s->node, i)->buffer = s->storage[i]->buffer;
    return device->backend->execute(device, &s->node);
}

bool ng_emit(ng_node node, ng_operands operands) {
    if (ng_failed()) return false;
    ng_recorded s = {.node = node};
    ng_device *device = NULL;
    bool empty = false;
    for (int i = 0; i < NG_MAX_OPERANDS; i++) {
        const ng_tensor *t = operands.at[i];
        if (!t) continue;
        if (!device) device = t->device;
        if (!bind(&s, i, t, device)) return false;
        empty |= !ng_size(t);
    }
    if (empty || !device) return true;
    size_t scope = ng_scope_open();
    bool ok = bind_scratch(&s, device) && (recording ? append(&s, device) : execute(&s, device));
    ng_scope_close(scope);
    return ok;
}

bool ng_is_recording(void) { return recording; }

bool ng_record_begin(void) {
    if (recording) return ng_fail(NG_STATE_ERROR, "this cannot be called inside ng.compile");
    recording = ng_calloc(1, sizeof *recording);
    return recording;
}

bool ng_record_lost_handle(void) {
    for (size_t i = 0; recording && i < recording->named.count; i++)
        if (!recording->named.items[i]->handles) return true;
    return false;
}

bool ng_record_writes(const ng_storage *storage) {
    for (size_t at = 0; recording && at < recording->steps.count; at++)
        if (ng_touches(&recording->steps.items[at], storage, true)) return true;
    return false;
}

bool ng_record_value(ng_storage *storage) {
    if (!NG_PUSH(recording->values, storage)) return false;
    storage->recording = recording;
    storage->value = recording->values.count - 1;
    ng_storage_retain(storage);
    return true;
}

void ng_record_abandon(void) {
    ng_recording *r = recording;
    if (!r) return;
    recording = NULL;
    for (size_t i = 0; i < r->values.count; i++) {
        r->values.items[i]->recording = NULL;
        ng_storage_release(r->values.items[i]);
    }
    for (size_t i = 0; i < r->captured.count; i++) ng_storage_release(r->captured.items[i]);
    free((void *)r->values.items);
    free((void *)r->captured.items);
    free((void *)r->named.items);
    free(r->steps.items);
    free(r);
}

static bool allocate_escaped_values(const ng_recording *r) {
    for (size_t i = 0; i < r->values.count; i++)
        if (!ng_is_internal(r->values.items[i]) && !ng_storage_allocate(r->values.items[i]))
            return false;
    return true;
}

static bool is_needed(const ng_recorded *s, const ng_lifetime *lives) {
    for (int i = 0; s->node.op != NG_DROPPED && i < NG_MAX_OPERANDS; i++)
        if (s->storage[i] && s->node.operands[i].written &&
            (!ng_is_internal(s->storage[i]) || lives[s->storage[i]->value].bytes))
            return true;
    return false;
}

static bool is_sole_use(const ng_recorded *s, int use) {
    for (int i = 0; i < NG_SLOTS; i++)
        if (i != use && s->storage[i] == s->storage[use]) return false;
    return true;
}

/* Products that run together must not reuse each other's memory. */
static size_t first_alongside(const ng_recording *r, size_t at) {
    while (at && ng_node_in_group(&r->steps.items[at].node) &&
           ng_node_in_group(&r->steps.items[at - 1].node))
        at--;
    return at;
}

/* Goes backwards, so that a step whose results nothing reads can be dropped on the way. */
static void find_lifetimes(ng_recording *r, ng_lifetime *lives) {
    memset(lives, 0, r->values.count * sizeof *lives);
    for (size_t at = r->steps.count; at-- > 0;) {
        ng_recorded *s = &r->steps.items[at];
        if (!is_needed(s, lives)) {
            s->node.op = NG_DROPPED;
            continue;
        }
        for (int i = 0; i < NG_SLOTS; i++) {
            if (!s->storage[i] || !ng_is_internal(s->storage[i])) continue;
            ng_lifetime *life = &lives[s->storage[i]->value];
            slot(&s->node, i)->last_use = !life->bytes && is_sole_use(s, i);
            if (!life->bytes) life->last = at + (size_t)r->device->reuse_distance;
            life->bytes = s->storage[i]->bytes;
            life->first = first_alongside(r, at);
        }
    }
}

/* Drops and fuses steps. Returns the lifetimes of the internal values, for free(). */
static ng_lifetime *simplify(ng_recording *r) {
    ng_lifetime *lives = ng_calloc(r->values.count, sizeof *lives);
    if (lives) find_lifetimes(r, lives);
    if (lives && ng_fuse(r)) {
        find_lifetimes(r, lives);
        return lives;
    }
    free(lives);
    return NULL;
}

static size_t arena_limit(const ng_device *device) {
    return NG_MIN(device->max_buffer, LARGEST_ARENA) & ~(size_t)(NG_PLAN_ALIGNMENT - 1);
}

static bool plan_arenas(const ng_device *device, ng_lifetime *lives, size_t count, size_t limit) {
    for (size_t i = 0; i < count; i++)
        if (lives[i].bytes > limit)
            return ng_fail(NG_OUT_OF_MEMORY, "a tensor needs %zu bytes, and %s allows %zu",
                           lives[i].bytes, device->id, limit);
    return ng_plan_memory(lives, count, limit);
}

/* 0 after the last one. */
static size_t arena_size(const ng_lifetime *lives, size_t count, size_t limit, size_t arena) {
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        if (lives[i].bytes && lives[i].offset / limit == arena)
            bytes = NG_MAX(bytes, lives[i].offset % limit + lives[i].bytes);
    return bytes;
}

static bool allocate_arenas(ng_program *p, ng_lifetime *lives, size_t count, size_t limit) {
    if (!plan_arenas(p->device, lives, count, limit)) return false;
    for (size_t arena = 0;; arena++) {
        size_t bytes = arena_size(lives, count, limit, arena);
        if (!bytes) return true;
        if (!NG_PUSH(p->arenas, NULL)) return false;
        p->arenas.items[arena] = p->device->backend->alloc(p->device, bytes);
        if (!p->arenas.items[arena]) return false;
        p->arena_bytes += bytes;
    }
}

static bool hold(ng_program *p, ng_storage *storage, bool written) {
    for (size_t i = 0; i < p->held.count; i++) {
        if (p->held.items[i].storage != storage) continue;
        p->held.items[i].written |= written;
        return true;
    }
    return NG_PUSH(p->held, (held_storage){storage, written}) && ng_storage_retain(storage);
}

static bool place_and_plan(ng_program *p, ng_recording *r, const ng_lifetime *lives, size_t limit) {
    size_t commit = SIZE_MAX;
    for (ng_recorded *s = r->steps.items; s < r->steps.items + r->steps.count; s++) {
        if (s->node.op == NG_DROPPED) continue;
        for (int i = 0; i < NG_SLOTS; i++) {
            ng_storage *storage = s->storage[i];
            ng_operand *operand = slot(&s->node, i);
            if (storage && storage->buffer) {
                operand->buffer = storage->buffer;
                if (operand->written && !storage->recording)
                    commit = NG_MIN(commit, p->nodes.count);
                if (!hold(p, storage, operand->written)) return false;
            } else if (storage) {
                operand->buffer = p->arenas.items[lives[storage->value].offset / limit];
                operand->offset += lives[storage->value].offset % limit;
            }
        }
        if (!NG_PUSH(p->nodes, s->node)) return false;
    }
    if (!p->nodes.count) return true;
    p->plan = p->device->backend->plan(p->device, p->nodes.items, p->nodes.count,
                                       NG_MIN(commit, p->nodes.count));
    return p->plan;
}

static bool build(ng_program *p, ng_recording *r) {
    if (!allocate_escaped_values(r)) return false;
    if (!r->device) return true;
    p->device = r->device;
    size_t limit = arena_limit(r->device);
    ng_lifetime *lives = simplify(r);
    if (!lives) return false;
    bool ok =
        allocate_arenas(p, lives, r->values.count, limit) && place_and_plan(p, r, lives, limit);
    free(lives);
    return ok;
}

ng_program *ng_record_end(void) {
    if (!recording) {
        ng_fail(NG_STATE_ERROR, "nothing is being recorded");
        return NULL;
    }
    ng_program *program = ng_calloc(1, sizeof *program);
    bool ok = program && build(program, recording);
    ng_record_abandon();
    if (ok) return program;
    ng_program_free(program);
    return NULL;
}

static size_t measure(ng_recording *r, ng_lifetime *lives) {
    size_t count = r->values.count, limit = arena_limit(r->device), total = 0;
    if (!plan_arenas(r->device, lives, count, limit)) return 0;
    for (size_t arena = 0, bytes; (bytes = arena_size(lives, count, limit, arena)); arena++)
        total += bytes;
    return total;
}

size_t ng_record_measure(void) {
    ng_lifetime *lives = recording && recording->device ? simplify(recording) : NULL;
    size_t bytes = lives ? measure(recording, lives) : 0;
    free(lives);
    ng_record_abandon();
    return bytes;
}

bool ng_program_run(ng_program *program, int times) {
    if (recording) return ng_fail(NG_STATE_ERROR, "this cannot be called inside ng.compile");
    for (size_t i = 0; i < program->held.count; i++)
        if (program->held.items[i].written) program->held.items[i].storage->version++;
    return !program->plan || times < 1 ||
           program->device->backend->run(program->device, program->plan, times);
}

bool ng_program_touches(const ng_program *program, const ng_storage *storage, bool writing) {
    for (size_t i = 0; i < program->held.count; i++) {
        held_storage held = program->held.items[i];
        if ((held.written || !writing) && ng_may_overlap(held.storage, storage)) return true;
    }
    return false;
}

size_t ng_program_arena_bytes(const ng_program *program) { return program->arena_bytes; }

void ng_program_free(ng_program *program) {
    if (!program) return;
    ng_device *device = program->device;
    if (program->plan) device->backend->free_plan(device, program->plan);
    for (size_t i = 0; i < program->arenas.count; i++)
        if (program->arenas.items[i]) device->backend->free(device, program->arenas.items[i]);
    for (size_t i = 0; i < program->held.count; i++)
        ng_storage_release(program->held.items[i].storage);
    free((void *)program->arenas.items);
    free(program->held.items);
    free(program->nodes.items);
    free(program);
}

/* Fusion of elementwise nodes: a reader computes a value where it needs it, so that the value never
 * touches memory. The results are those of the separate nodes. */
#include <stdlib.h>
#include <string.h>

#include "recording.h"
#include "steps.h"

#define REACH 256      /* nodes from a producer to its last reader; its inputs live that long */
#define MOST_READERS 4 /* of a cheap producer, each of which repeats its work */
#define CHEAP_STEPS 3

typedef struct {
    size_t writers, last_reader;
} usage;

/* An operand's walk through its storage, over the axes of the fused node. */
typedef struct {
    ng_storage *storage;
    ng_operand operand;
    int64_t start, strides[NG_MAP_DIMS];
} walk;

/* A node with room for the inputs of two. */
typedef struct {
    int ndim, count; /* the output is walk 0 */
    int64_t shape[NG_MAP_DIMS];
    walk walks[2 * NG_MAP_INPUTS + 1];
} loop;

static walk walk_of(const ng_recorded *s, int j) {
    walk w = {s->storage[j], s->node.operands[j], s->node.map.start[j], {0}};
    for (int axis = 0; axis < s->node.map.ndim; axis++)
        w.strides[axis] = s->node.map.strides[j][axis];
    return w;
}

/* The first element, counted from the start of the storage. */
static int64_t origin_of(const walk *w) {
    return (int64_t)(w->operand.offset / ng_dtype_size(w->operand.dtype)) + w->start;
}

static bool same_walk(const walk *a, const walk *b) {
    return a->storage == b->storage && a->operand.dtype == b->operand.dtype &&
           origin_of(a) == origin_of(b) && memcmp(a->strides, b->strides, sizeof a->strides) == 0;
}

static int64_t count_of(const ng_map_params *p) {
    int64_t count = 1;
    for (int axis = 0; axis < p->ndim; axis++) count *= p->shape[axis];
    return count;
}

static bool split_axis(loop *l, int axis, int64_t inner) {
    if (l->ndim == NG_MAP_DIMS || inner < 2 || l->shape[axis] % inner) return false;
    size_t moved = (size_t)(l->ndim++ - axis) * sizeof(int64_t);
    memmove(&l->shape[axis + 1], &l->shape[axis], moved);
    l->shape[axis] /= inner;
    l->shape[axis + 1] = inner;
    for (walk *w = l->walks; w < l->walks + l->count; w++) {
        memmove(&w->strides[axis + 1], &w->strides[axis], moved);
        w->strides[axis] *= inner;
    }
    return true;
}

/* How a reader's loop moves through the producer's: its axis i advances the producer's axis `along`
 * by `by`, from the indices `first`. */
typedef struct {
    int along[NG_MAP_DIMS];
    int64_t by[NG_MAP_DIMS], first[NG_MAP_DIMS];
} path;

/* Splits the loop's axes until each stays within one of the producer's, whose result walk number
 * `read` reads. Fails if it reads anything else, or in any other way. */
static bool find_path(loop *l, int read, const ng_recorded *producer, path *found) {
    const ng_map_params *p = &producer->node.map;
    const walk out = walk_of(producer, NG_MAP_OUT), *w = &l->walks[read];
    int64_t rest = origin_of(w) - origin_of(&out), last[NG_MAP_DIMS] = {0};
    if (w->operand.dtype != out.operand.dtype || rest < 0) return false;
    for (int a = 0; a < p->ndim; a++) {
        if (out.strides[a] < 1) return false;
        last[a] = found->first[a] = rest / out.strides[a];
        rest %= out.strides[a];
    }
    for (int i = 0; i < l->ndim; i++) {
        int64_t stride = l->shape[i] > 1 ? w->strides[i] : 0;
        int a = 0;
        while (stride && a < p->ndim - 1 && out.strides[a] > stride) a++;
        if (stride < 0 || stride % out.strides[a]) return false;
        int64_t by = stride / out.strides[a];
        if (by * (l->shape[i] - 1) >= p->shape[a]) {
            if (p->shape[a] % by || !split_axis(l, i--, p->shape[a] / by)) return false;
            continue;
        }
        found->along[i] = a;
        found->by[i] = by;
        last[a] += by * (l->shape[i] - 1);
    }
    for (int a = 0; a < p->ndim; a++)
        if (last[a] >= p->shape[a]) return false;
    return rest == 0;
}

/* The input's register, or -1 if there is no room for it. */
static int add_input(loop *fused, const walk *w) {
    for (int i = 1; i < fused->count; i++)
        if (same_walk(&fused->walks[i], w)) return i - 1;
    if (fused->count > NG_MAP_INPUTS) return -1;
    fused->walks[fused->count] = *w;
    return fused->count++ - 1;
}

/* Adds the producer's inputs and steps as they are along a path. Returns the value's register. */
static int add_producer(loop *fused, ng_map_params *p, const ng_recorded *producer,
                        const path *by) {
    const ng_map_params *own = &producer->node.map;
    int inputs[NG_MAP_INPUTS];
    for (int j = 0; j < own->input_count; j++) {
        walk w = walk_of(producer, j);
        memset(w.strides, 0, sizeof w.strides);
        for (int a = 0; a < own->ndim; a++) w.start += by->first[a] * own->strides[j][a];
        for (int i = 0; i < fused->ndim; i++)
            w.strides[i] = by->by[i] * own->strides[j][by->along[i]];
        const walk *out = &fused->walks[0];
        if (ng_may_overlap(w.storage, out->storage) && !same_walk(&w, out)) return -1;
        inputs[j] = add_input(fused, &w);
    }
    ng_dtype stored = producer->node.operands[NG_MAP_OUT].dtype;
    int result = ng_add_steps_of(p, own, inputs);
    bool copied = !own->step_count && producer->node.operands[own->result].dtype == stored;
    return copied ? result : ng_add_rounding(p, stored, result);
}

static void write_back(const loop *fused, ng_recorded *s) {
    ng_map_params *p = &s->node.map;
    for (int i = 0; i < fused->ndim; i++) p->shape[i] = (int32_t)fused->shape[i];
    for (int place = 0; place < fused->count; place++) {
        const walk *w = &fused->walks[place];
        int j = place ? place - 1 : NG_MAP_OUT;
        s->storage[j] = w->storage;
        s->node.operands[j] = w->operand;
        p->start[j] = (int32_t)w->start;
        for (int i = 0; i < fused->ndim; i++) p->strides[j][i] = (int32_t)w->strides[i];
    }
}

/* Makes `result`, the reader with the producer inside it. */
static bool fuse_pair(const ng_recorded *producer, const ng_recorded *reader, ng_recorded *result) {
    if (reader->node.op != NG_OP_MAP) return false;
    const ng_map_params *own = &reader->node.map, *made = &producer->node.map;
    bool computes = made->input_count && made->step_count;
    if (computes && count_of(own) > count_of(made)) return false;

    const ng_storage *value = producer->storage[NG_MAP_OUT];
    loop l = {own->ndim, own->input_count + 1, {0}, {walk_of(reader, NG_MAP_OUT)}};
    for (int axis = 0; axis < own->ndim; axis++) l.shape[axis] = own->shape[axis];
    for (int j = 0; j < own->input_count; j++) l.walks[j + 1] = walk_of(reader, j);
    path by;
    for (int j = 1; j < l.count; j++) /* which settles the axes */
        if (l.walks[j].storage == value && !find_path(&l, j, producer, &by)) return false;

    *result = (ng_recorded){.node = {.op = NG_OP_MAP, .map = {.ndim = l.ndim}}};
    ng_map_params *p = &result->node.map;
    loop fused = l;
    fused.count = 1;
    int inputs[NG_MAP_INPUTS];
    for (int j = 1; j < l.count; j++) {
        if (l.walks[j].storage != value)
            inputs[j - 1] = add_input(&fused, &l.walks[j]);
        else
            inputs[j - 1] =
                find_path(&l, j, producer, &by) ? add_producer(&fused, p, producer, &by) : -1;
    }
    p->result = ng_add_steps_of(p, own, inputs);
    p->input_count = fused.count - 1;
    write_back(&fused, result);
    return p->result >= 0 && ng_map_words(p) <= NG_MAP_WORDS;
}

/* Into all of its readers, or into none. */
static bool fuse_producer(ng_recorded *producer, const ng_recorded *last_reader) {
    const ng_map_params *p = &producer->node.map;
    bool cheap = p->input_count <= 1 && p->step_count <= CHEAP_STEPS;
    ng_recorded *readers[MOST_READERS], fused[MOST_READERS];
    int count = 0;
    for (ng_recorded *s = producer + 1; s <= last_reader; s++) {
        if (ng_touches(s, producer->storage[NG_MAP_OUT], false)) {
            if (count == (cheap ? MOST_READERS : 1) || !fuse_pair(producer, s, &fused[count]))
                return false;
            readers[count++] = s;
        }
        for (int j = 0; j < p->input_count && s < last_reader; j++)
            if (ng_touches(s, producer->storage[j], true)) return false;
    }
    for (int i = 0; i < count; i++) *readers[i] = fused[i];
    producer->node.op = NG_DROPPED;
    return true;
}

static void count_uses(const ng_recording *r, usage *uses) {
    memset(uses, 0, r->values.count * sizeof *uses);
    for (size_t at = 0; at < r->steps.count; at++) {
        const ng_recorded *s = &r->steps.items[at];
        for (int i = 0; s->node.op != NG_DROPPED && i < NG_MAX_OPERANDS; i++) {
            if (!s->storage[i] || !s->storage[i]->recording) continue;
            usage *use = &uses[s->storage[i]->value];
            if (s->node.operands[i].written)
                use->writers++;
            else
                use->last_reader = at;
        }
    }
}

/* A fusion only changes the readers of values whose producers the pass has left behind. It can make
 * one reader of two, though, so passes repeat. */
bool ng_fuse(ng_recording *r) {
    usage *uses = ng_calloc(r->values.count, sizeof *uses);
    for (bool changed = uses; changed;) {
        changed = false;
        count_uses(r, uses);
        for (size_t at = 0; at < r->steps.count; at++) {
            ng_recorded *s = &r->steps.items[at];
            if (s->node.op != NG_OP_MAP || !ng_is_internal(s->storage[NG_MAP_OUT])) continue;
            const usage *use = &uses[s->storage[NG_MAP_OUT]->value];
            if (use->writers == 1 && use->last_reader > at && use->last_reader - at <= REACH)
                changed |= fuse_producer(s, &r->steps.items[use->last_reader]);
        }
    }
    free(uses);
    return !ng_failed();
}

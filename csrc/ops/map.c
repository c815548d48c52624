/* Element-by-element ops: arithmetic, copies and casts. */
#include <stdlib.h>

#include "internal.h"

#define OPERANDS 4

typedef struct {
    int64_t size, strides[OPERANDS];
} loop_axis;

static int outermost_first(const void *left, const void *right) {
    int64_t a = llabs(((const loop_axis *)left)->strides[NG_MAP_OUT]);
    int64_t b = llabs(((const loop_axis *)right)->strides[NG_MAP_OUT]);
    return (a < b) - (a > b);
}

/* Orders the axes as the output lies in memory, and merges those that every operand walks as one.
 * Returns how many are left. */
static int merge_axes(const ng_operands *operands, loop_axis *axes) {
    const ng_tensor *out = operands->at[NG_MAP_OUT];
    int count = 0, merged = 0;
    for (int i = 0; i < out->shape.ndim; i++) {
        if (out->shape.dims[i] == 1) continue;
        axes[count].size = out->shape.dims[i];
        for (int j = 0; j < OPERANDS; j++)
            axes[count].strides[j] = operands->at[j] ? operands->at[j]->strides[i] : 0;
        count++;
    }
    if (!count) axes[count++] = (loop_axis){1, {1, 1, 1, 1}};
    qsort(axes, (size_t)count, sizeof *axes, outermost_first);
    for (int i = 1; i < count; i++) {
        bool joins = true;
        for (int j = 0; j < OPERANDS; j++)
            joins &= axes[merged].strides[j] == axes[i].strides[j] * axes[i].size;
        if (joins)
            axes[i].size *= axes[merged].size;
        else
            merged++;
        axes[merged] = axes[i];
    }
    return merged + 1;
}

/* The axis to halve if an operand spans more than the device can bind, or -1. */
static int too_long_axis(const ng_operands *operands) {
    for (int j = 0; j < OPERANDS; j++) {
        const ng_tensor *t = operands->at[j];
        if (!t) continue;
        int64_t begin, end, longest = 0;
        ng_extent(t, &begin, &end);
        size_t bytes = (size_t)(end - begin) * ng_dtype_size(t->dtype) + t->device->alignment;
        if (bytes <= t->device->max_operand) continue;
        int axis = -1;
        for (int i = 0; i < t->shape.ndim; i++) {
            int64_t span = llabs(t->strides[i]) * (t->shape.dims[i] - 1);
            if (span > longest) longest = span, axis = i;
        }
        return axis;
    }
    return -1;
}

/* The operands all have the output's shape. Work that one node cannot describe is halved. */
static void emit_map(ng_node node, ng_operands operands) {
    const ng_shape shape = operands.at[NG_MAP_OUT]->shape;
    loop_axis axes[NG_MAX_DIMS];
    node.map.ndim = merge_axes(&operands, axes);
    int axis = too_long_axis(&operands);
    if (axis < 0 && node.map.ndim <= NG_MAP_DIMS) {
        for (int i = 0; i < node.map.ndim; i++) {
            node.map.shape[i] = axes[i].size;
            for (int j = 0; j < OPERANDS; j++) node.map.strides[j][i] = axes[i].strides[j];
        }
        ng_emit(node, operands);
        return;
    }
    while (axis < 0 || shape.dims[axis] == 1) axis++;
    for (int second = 0; second < 2 && ng_count(shape); second++) {
        size_t scope = ng_scope_open();
        ng_operands part = {0};
        for (int j = 0; j < OPERANDS; j++)
            part.at[j] = ng_part(operands.at[j], axis, shape.dims[axis] / 2, second);
        if (!ng_failed()) emit_map(node, part);
        ng_scope_close(scope);
    }
}

static ng_node map_node(ng_formula f) {
    return (ng_node){.op = NG_OP_MAP,
                     .map = {.function = f.function,
                             .activation = f.activation,
                             .constant = {f.a.number, f.b.number, f.c.number}}};
}

ng_tensor *ng_map_into(ng_tensor *out, ng_formula formula) {
    if (ng_failed()) return NULL;
    ng_operands operands = {{formula.a.tensor, formula.b.tensor, formula.c.tensor, out}};
    for (int j = 0; j < OPERANDS; j++) {
        if (!operands.at[j]) continue;
        if (operands.at[j]->dtype == NG_I8) {
            ng_fail(NG_TYPE_ERROR,
                    "int8 tensors only hold quantised weights, and cannot be used so");
            return NULL;
        }
        if (!(operands.at[j] = ng_broadcast(operands.at[j], out->shape))) return NULL;
    }
    emit_map(map_node(formula), operands);
    return ng_failed() ? NULL : out;
}

/* The gradient for input number `which`, before broadcasting is undone. */
static ng_tensor *partial(ng_formula f, int which, ng_tensor *y, ng_tensor *dy) {
    ng_value g = NG_TENSOR(dy), other = which == 0 ? f.b : f.a;
    switch (f.function) {
    case NG_MAP_SUB: return which == 0 ? dy : ng_scaled(dy, -1);
    case NG_MAP_MUL:
    case NG_MAP_FMA: return which == 2 ? dy : ng_map(NG_FORMULA(NG_MAP_MUL, .a = g, .b = other));
    case NG_MAP_DIV: {
        ng_tensor *quotient = ng_map(NG_FORMULA(NG_MAP_DIV, .a = g, .b = f.b));
        return which == 0 ? quotient : ng_scaled(ng_mul(quotient, y), -1);
    }
    case NG_MAP_MAX: {
        ng_tensor *first = ng_mul(dy, ng_map(NG_FORMULA(NG_MAP_AT_LEAST, .a = f.a, .b = f.b)));
        return which == 0 ? first : ng_map(NG_FORMULA(NG_MAP_SUB, .a = g, .b = NG_TENSOR(first)));
    }
    case NG_MAP_EXP: return ng_mul(dy, y);
    case NG_MAP_LOG: return ng_map(NG_FORMULA(NG_MAP_DIV, .a = g, .b = f.a));
    case NG_MAP_SQRT:
        return ng_map(NG_FORMULA(NG_MAP_DIV, .a = g, .b = NG_TENSOR(ng_scaled(y, 2))));
    case NG_MAP_ACT:
        return ng_map(
            (ng_formula){which == 0 ? NG_MAP_SLOPE : NG_MAP_ACT, f.activation, f.a, g, f.b});
    default: return dy;
    }
}

static void map_backward(ng_backward *pass, const ng_origin *origin, ng_tensor *dy) {
    const ng_map_params *p = &origin->node.map;
    ng_formula f = {.function = p->function,
                    .activation = p->activation,
                    .a = {origin->saved[0], p->constant[0]},
                    .b = {origin->saved[1], p->constant[1]}};
    for (int i = 0; i < 3; i++) {
        ng_tensor *input = origin->inputs[i];
        if (ng_wants(input))
            ng_add_gradient(pass, input,
                            ng_sum_to(partial(f, i, origin->saved[2], dy), input->shape));
    }
}

static ng_tensor *map_with_gradient(ng_tensor *out, ng_formula f) {
    if (!ng_map_into(out, f)) return NULL;
    if (f.function == NG_MAP_AT_LEAST || f.function == NG_MAP_SLOPE || f.function == NG_MAP_SELECT)
        return out;
    bool linear = f.function == NG_MAP_COPY || f.function == NG_MAP_ADD || f.function == NG_MAP_SUB;
    bool needs_result =
        f.function == NG_MAP_DIV || f.function == NG_MAP_EXP || f.function == NG_MAP_SQRT;
    return ng_derive(out,
                     (ng_origin){.backward = map_backward,
                                 .inputs = {f.a.tensor, f.b.tensor, f.c.tensor},
                                 .saved = {linear ? NULL : f.a.tensor, linear ? NULL : f.b.tensor,
                                           needs_result ? out : NULL},
                                 .node = map_node(f)});
}

ng_tensor *ng_map(ng_formula formula) {
    if (ng_failed()) return NULL;
    const ng_tensor *inputs[] = {formula.a.tensor, formula.b.tensor, formula.c.tensor};
    const ng_tensor *first = NULL;
    ng_shape shape = NG_SCALAR;
    ng_dtype dtype = NG_F32;
    for (int i = 0; i < NG_COUNT(inputs); i++) {
        if (!inputs[i]) continue;
        if (!ng_check_float(inputs[i], "a tensor in arithmetic") ||
            !ng_broadcast_shapes(shape, inputs[i]->shape, &shape))
            return NULL;
        dtype = !first || inputs[i]->dtype == dtype ? inputs[i]->dtype : NG_F32;
        if (!first) first = inputs[i];
    }
    if (!first) {
        ng_fail(NG_TYPE_ERROR, "at least one argument must be a Tensor");
        return NULL;
    }
    return map_with_gradient(ng_same_shape(first->shape, shape)
                                 ? ng_empty_like(first, dtype)
                                 : ng_empty(first->device, dtype, shape),
                             formula);
}

ng_tensor *ng_add(ng_tensor *a, ng_tensor *b) {
    return ng_map(NG_FORMULA(NG_MAP_ADD, .a = NG_TENSOR(a), .b = NG_TENSOR(b)));
}

ng_tensor *ng_mul(ng_tensor *a, ng_tensor *b) {
    return ng_map(NG_FORMULA(NG_MAP_MUL, .a = NG_TENSOR(a), .b = NG_TENSOR(b)));
}

ng_tensor *ng_scaled(ng_tensor *t, float factor) {
    return ng_map(NG_FORMULA(NG_MAP_MUL, .a = NG_TENSOR(t), .b = NG_NUMBER(factor)));
}

ng_tensor *ng_full(ng_device *device, ng_dtype dtype, ng_shape shape, float number) {
    return ng_map_into(ng_empty(device, dtype, shape),
                       NG_FORMULA(NG_MAP_COPY, .a = NG_NUMBER(number)));
}

static ng_tensor *copy_into(ng_tensor *out, ng_tensor *t) {
    return map_with_gradient(out, NG_FORMULA(NG_MAP_COPY, .a = NG_TENSOR(t)));
}

ng_tensor *ng_copy(ng_tensor *t, ng_dtype dtype) { return copy_into(ng_empty_like(t, dtype), t); }

ng_tensor *ng_cast(ng_tensor *t, ng_dtype dtype) {
    if (!t || ng_failed()) return NULL;
    return t->dtype == dtype ? t : ng_copy(t, dtype);
}

ng_tensor *ng_dense(ng_tensor *t, ng_dtype dtype) {
    if (!t || ng_failed()) return NULL;
    if (t->dtype == dtype && ng_is_row_major(t) && ng_is_aligned(t)) return t;
    return copy_into(ng_empty(t->device, dtype, t->shape), t);
}

/* NumPy can lend the same memory to two storages. */
static bool may_overlap(const ng_storage *a, const ng_storage *b) {
    if (a == b) return true;
    uintptr_t first = (uintptr_t)a->buffer, second = (uintptr_t)b->buffer;
    return (a->owner || b->owner) && first < second + b->bytes && second < first + a->bytes;
}

bool ng_assign(ng_tensor *target, ng_value value) {
    if (ng_failed()) return false;
    if (ng_tracks(target))
        return ng_fail(NG_STATE_ERROR,
                       "a tensor that requires_grad can only be changed inside ng.no_grad()");
    if (ng_tracks(value.tensor))
        return ng_fail(NG_STATE_ERROR,
                       "assignment has no gradient; assign value.detach(), or use ng.no_grad()");
    for (int i = 0; i < target->shape.ndim; i++)
        if (target->shape.dims[i] > 1 && !target->strides[i])
            return ng_fail(NG_VALUE_ERROR, "cannot assign to a broadcast tensor");
    if (value.tensor && may_overlap(target->storage, value.tensor->storage))
        value.tensor = ng_copy(value.tensor, value.tensor->dtype);
    return ng_map_into(target, NG_FORMULA(NG_MAP_COPY, .a = value));
}

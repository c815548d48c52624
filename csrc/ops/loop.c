/* Lays out the loop of an NG_OP_MAP over operands of any strides. */
#include <stdlib.h>

#include "formula.h"

#define OPERANDS (NG_MAP_INPUTS + 1)

typedef struct {
    int64_t size, strides[OPERANDS];
} loop_axis;

/* Along axis i of `shape`, to which t broadcasts. */
static int64_t stride_in(const ng_tensor *t, const ng_shape *shape, int i) {
    i -= shape->ndim - t->shape.ndim;
    return i < 0 || t->shape.dims[i] == 1 ? 0 : t->strides[i];
}

/* Orders the axes as the output lies in memory, and merges those that every operand walks as one.
 * Returns how many are left. */
static int merge_axes(const ng_operands *operands, loop_axis *axes) {
    const ng_shape *shape = &operands->at[NG_MAP_OUT]->shape;
    int count = 0, merged = 0;
    for (int i = 0; i < shape->ndim; i++) {
        if (shape->dims[i] == 1) continue;
        loop_axis next = {.size = shape->dims[i]};
        for (int j = 0; j < OPERANDS; j++)
            if (operands->at[j]) next.strides[j] = stride_in(operands->at[j], shape, i);
        int at = count++;
        for (; at && llabs(axes[at - 1].strides[NG_MAP_OUT]) < llabs(next.strides[NG_MAP_OUT]);
             at--)
            axes[at] = axes[at - 1];
        axes[at] = next;
    }
    if (!count) axes[0] = (loop_axis){1, {1, 1, 1, 1, 1, 1, 1, 1}};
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

/* The output's axis to halve if an operand spans more than the device can bind, or -1. */
static int too_long_axis(const ng_operands *operands) {
    const ng_shape *shape = &operands->at[NG_MAP_OUT]->shape;
    for (int j = 0; j < OPERANDS; j++) {
        const ng_tensor *t = operands->at[j];
        if (!t || t->storage->bytes <= t->device->max_operand) continue;
        int64_t begin, end, longest = 0;
        ng_extent(t, &begin, &end);
        size_t bytes = (size_t)(end - begin) * ng_dtype_size(t->dtype) + t->device->alignment;
        if (bytes <= t->device->max_operand) continue;
        int axis = -1;
        for (int i = 0; i < shape->ndim; i++) {
            int64_t span = llabs(stride_in(t, shape, i)) * (shape->dims[i] - 1);
            if (span > longest) longest = span, axis = i;
        }
        return axis;
    }
    return -1;
}

/* Work that one node cannot describe is halved. */
void ng_emit_loop(ng_node *node, const ng_operands *operands) {
    const ng_shape *shape = &operands->at[NG_MAP_OUT]->shape;
    ng_map_params *p = &node->map;
    loop_axis axes[NG_MAX_DIMS];
    p->ndim = merge_axes(operands, axes);
    int axis = too_long_axis(operands);
    if (axis < 0 && p->ndim <= NG_MAP_DIMS && ng_map_words(p) <= NG_MAP_WORDS) {
        for (int i = 0; i < p->ndim; i++) {
            p->shape[i] = (int32_t)axes[i].size;
            for (int j = 0; j < OPERANDS; j++) p->strides[j][i] = (int32_t)axes[i].strides[j];
        }
        ng_emit(*node, *operands);
        return;
    }
    /* Without the shortest axis, the fewest nodes are needed. */
    for (int i = 0, given = axis; given < 0 && i < shape->ndim; i++)
        if (shape->dims[i] > 1 && (axis < 0 || shape->dims[i] < shape->dims[axis])) axis = i;
    for (int second = 0; second < 2 && ng_count(*shape); second++) {
        size_t scope = ng_scope_open();
        ng_operands part = {0};
        for (int j = 0; j < OPERANDS; j++) {
            ng_tensor *whole =
                operands->at[j] ? ng_broadcast(ng_detach(operands->at[j]), *shape) : NULL;
            part.at[j] = ng_part(whole, axis, shape->dims[axis] / 2, second);
        }
        if (!ng_failed()) ng_emit_loop(node, &part);
        ng_scope_close(scope);
    }
}

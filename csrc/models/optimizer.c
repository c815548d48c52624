#include "optimizer.h"

#include <stdlib.h>

#include "../ops/checks.h"
#include "../program.h"
#include "muon.h"

/* Each tensor's share of the partial sums is a multiple of this, which keeps it aligned. */
#define PARTS_STEP 64
#define MOST_PARTS 1024
#define VALUES_PER_PART 16384

static bool check_trained(const ng_trained_tensor *t) {
    if (!ng_check_shape(t->gradient, t->weight->shape, "a gradient")) return false;
    if (ng_uses_muon(t) && !ng_check_ndim(t->weight, 2, 2, "a tensor that Muon trains"))
        return false;
    ng_tensor *updated[] = {t->weight, t->m, t->v};
    for (int i = 0; i < NG_COUNT(updated); i++)
        if (!ng_check_shape(updated[i], t->weight->shape, "a moment") ||
            !ng_check_in_place(ng_in_order_of(t->weight, updated[i]), NG_F32, "a trained tensor"))
            return false;
    return true;
}

typedef NG_LIST(ng_trained_tensor) piece_list;

/* Flat views of the tensors, each small enough for the device to bind. */
static void add_pieces(piece_list *pieces, const ng_trained_tensor *t) {
    ng_tensor *flat[] = {t->weight, t->gradient, t->m, t->v};
    for (int i = 0; i < NG_COUNT(flat); i++)
        if (flat[i])
            flat[i] =
                ng_reshape(ng_dense(ng_in_order_of(t->weight, flat[i]), NG_F32), NG_SHAPE(-1));
    int64_t size = ng_size(t->weight);
    int64_t most =
        (int64_t)(t->weight->device->max_operand / sizeof(float) / PARTS_STEP * PARTS_STEP);
    for (int64_t at = 0; at < size && !ng_failed(); at += most) {
        ng_tensor *part[NG_COUNT(flat)] = {0};
        for (int i = 0; i < NG_COUNT(flat); i++)
            if (flat[i]) part[i] = ng_slice(flat[i], 0, at, NG_MIN(most, size - at), 1);
        (void)NG_PUSH(*pieces, (ng_trained_tensor){part[0], part[1], part[2], part[3], t->decay});
    }
}

static int64_t parts_for(const ng_tensor *t) {
    int64_t parts = ng_round_up(ng_ceil_div(ng_size(t), VALUES_PER_PART), PARTS_STEP);
    return NG_MIN(parts, MOST_PARTS);
}

static void measure(const piece_list *pieces, ng_tensor *settings, ng_tensor *state,
                    bool dynamic_scale) {
    int64_t parts = 0, at = 0;
    for (size_t i = 0; i < pieces->count; i++) parts += parts_for(pieces->items[i].gradient);
    ng_tensor *partials = ng_empty(state->device, NG_F32, NG_SHAPE(parts));
    for (size_t i = 0; i < pieces->count; i++) {
        ng_tensor *gradient = pieces->items[i].gradient;
        int64_t share = parts_for(gradient);
        ng_emit((ng_node){.op = NG_OP_SQUARES, .squares = {ng_size(gradient), share}},
                (ng_operands){{[NG_SQUARES_X] = gradient,
                               [NG_SQUARES_PARTIALS] = ng_slice(partials, 0, at, share, 1)}});
        at += share;
    }
    ng_emit((ng_node){.op = NG_OP_CLIP, .clip = {parts, dynamic_scale}},
            (ng_operands){{[NG_CLIP_PARTIALS] = partials,
                           [NG_CLIP_SETTINGS] = settings,
                           [NG_CLIP_STATE] = state}});
}

bool ng_optimizer_step(const ng_trained_tensor *tensors, size_t count, ng_tensor *settings,
                       ng_tensor *state, ng_dtype compute) {
    if (!ng_check_records(settings, 1, sizeof(ng_optimizer_settings), "the settings") ||
        !ng_check_records(state, 1, sizeof(ng_optimizer_state), "the optimiser's state"))
        return false;
    piece_list pieces = {0};
    for (size_t i = 0; i < count && !ng_failed() && check_trained(&tensors[i]); i++)
        add_pieces(&pieces, &tensors[i]);
    bool muon = false;
    for (size_t i = 0; i < count; i++) muon |= ng_uses_muon(&tensors[i]);
    /* Ctrl-C can stop a program until its first change, so Muon works from a copy of the state. */
    ng_tensor *measured = muon ? ng_copy(state, NG_I32) : state;
    if (!ng_failed()) measure(&pieces, settings, measured, compute == NG_F16);
    if (muon && !ng_failed()) {
        ng_muon_update(tensors, count, settings, measured, compute);
        ng_assign(state, NG_TENSOR(measured));
    }
    for (size_t i = 0; i < pieces.count && !ng_failed(); i++) {
        const ng_trained_tensor *t = &pieces.items[i];
        if (!t->v) continue;
        ng_emit((ng_node){.op = NG_OP_ADAMW, .adamw = {ng_size(t->weight), t->decay}},
                (ng_operands){{[NG_ADAMW_GRAD] = t->gradient,
                               [NG_ADAMW_SETTINGS] = settings,
                               [NG_ADAMW_STATE] = state,
                               [NG_ADAMW_W] = t->weight,
                               [NG_ADAMW_M] = t->m,
                               [NG_ADAMW_V] = t->v}});
    }
    free(pieces.items);
    return !ng_failed();
}

/* Looking up rows of a table. */
#include "internal.h"

enum { TABLE, PLACES };

static void embed_backward(ng_backward *pass, const ng_origin *origin, ng_tensor *dy) {
    const ng_embed_params *p = &origin->node.embed;
    ng_tensor *table = origin->inputs[TABLE], *places = origin->inputs[PLACES];
    if (ng_wants(table) && ng_size(dy)) {
        ng_tensor *total = ng_empty(table->device, NG_F32, table->shape);
        ng_tensor *so_far = ng_dense(ng_gradient_so_far(pass, table), NG_F32);
        ng_emit((ng_node){.op = NG_OP_EMBED_GRAD, .embed = *p},
                (ng_operands){{[NG_EMBED_GRAD_IDS] = origin->saved[0],
                               [NG_EMBED_GRAD_DY] = ng_as_act(dy),
                               [NG_EMBED_GRAD_RESIDUAL] = so_far,
                               [NG_EMBED_GRAD_DTABLE] = total}});
        ng_set_gradient(pass, table, total);
    }
    if (ng_wants(places)) {
        ng_tensor *dplaces = ng_full(places->device, NG_F32, places->shape, 0);
        ng_tensor *used = ng_sum_to(dy, NG_SHAPE(p->length, p->width));
        ng_assign(ng_slice(dplaces, 0, 0, p->length, 1), NG_TENSOR(used));
        ng_add_gradient(pass, places, dplaces);
    }
}

static bool check_places(ng_embedding e, const ng_embed_params *p) {
    if (!ng_check_float(e.places, "the position table") ||
        !ng_check_ndim(e.places, 2, 2, "the position table") ||
        !ng_check_shape(e.places, NG_SHAPE(ng_dim(e.places, 0), p->width), "the position table"))
        return false;
    if (p->length > ng_dim(e.places, 0))
        return ng_fail(NG_VALUE_ERROR, "%d tokens do not fit a position table of %d",
                       (int)p->length, (int)ng_dim(e.places, 0));
    if (e.positions && ng_tracks(e.places))
        return ng_fail(NG_STATE_ERROR, "embedding at given positions has no gradient");
    return ng_check_dtype(e.positions, NG_I32, "positions") &&
           ng_check_shape(e.positions, NG_SHAPE(p->batch), "positions");
}

/* Looks every id up in both parts of the table, and keeps the row from the part that has it. */
static ng_tensor *embed_in_parts(ng_embedding e, ng_tensor *ids, ng_dtype dtype, int64_t cut) {
    ng_embedding first = e, second = e;
    first.table = ng_part(e.table, 0, cut, false);
    first.scales = ng_part(e.scales, 0, cut, false);
    second.table = ng_part(e.table, 0, cut, true);
    second.scales = ng_part(e.scales, 0, cut, true);
    if (!ids) return ng_join(ng_embed(first, NULL, dtype), ng_embed(second, NULL, dtype), 0);

    ng_value id = NG_TENSOR(ids), at = NG_INTEGER(cut);
    ng_shape column = ids->shape;
    column.dims[column.ndim++] = 1;
    ng_tensor *is_late = ng_reshape(ng_binary(NG_MAP_AT_LEAST, id, at), column);
    ng_tensor *early = ng_embed(first, ids, dtype);
    ng_tensor *late = ng_embed(second, ng_binary(NG_MAP_SUB, id, at), dtype);
    return ng_select(is_late, NG_TENSOR(late), NG_TENSOR(early));
}

ng_tensor *ng_embed(ng_embedding e, ng_tensor *ids, ng_dtype dtype) {
    if (ng_failed() || !ng_check_dtype(ids, NG_I32, "ids") ||
        !ng_check_ndim(e.table, 2, 2, "an embedding table") ||
        !ng_check_weights(e.table, e.scales, ng_dim(e.table, 0), ng_dim(e.table, 1)))
        return NULL;
    ng_shape shape = ids ? ids->shape : NG_SHAPE(ng_dim(e.table, 0));
    if (shape.ndim == NG_MAX_DIMS || !ng_size(e.table)) {
        ng_fail(NG_VALUE_ERROR, "cannot look up ids of shape %s in a table of shape %s",
                ng_shape_text(shape).text, ng_shape_text(e.table->shape).text);
        return NULL;
    }
    int64_t cut = ng_cut_point(e.table, 0);
    if (cut) return embed_in_parts(e, ids, dtype, cut);
    int64_t length = shape.ndim ? shape.dims[shape.ndim - 1] : 1;
    ng_node node = {.op = NG_OP_EMBED,
                    .embed = {.batch = ng_count(shape) / NG_MAX(length, 1),
                              .length = length,
                              .width = ng_dim(e.table, 1),
                              .vocab = ng_dim(e.table, 0)}};
    if (e.places) {
        if (!check_places(e, &node.embed)) return NULL;
        node.embed.place_count = ng_dim(e.places, 0);
    }
    shape.dims[shape.ndim++] = node.embed.width;
    ng_device *device = e.table->device;
    ng_tensor *table = ng_dense(e.table, e.table->dtype), *places = ng_dense(e.places, NG_F32);
    ng_tensor *out = ng_empty(device, ng_act_type(device, dtype), shape);
    ids = ng_dense(ids, NG_I32);
    ng_emit(node,
            (ng_operands){{[NG_EMBED_TABLE] = table,
                           [NG_EMBED_SCALES] = ng_dense(e.scales, NG_F32),
                           [NG_EMBED_IDS] = ids,
                           [NG_EMBED_PLACES] = places,
                           [NG_EMBED_POSITIONS] = places ? ng_dense(e.positions, NG_I32) : NULL,
                           [NG_EMBED_OUT] = out}});
    return ng_cast(ng_derive(out, (ng_origin){.backward = embed_backward,
                                              .inputs = {ids ? table : NULL, places},
                                              .saved = {ids},
                                              .node = node}),
                   dtype);
}

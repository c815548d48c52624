/* Causal attention, with rotary positions, QK-norm and the KV cache. */
#include "internal.h"

enum { QKV, TURNS, OUT, LSE };

static void attention_backward(ng_backward *pass, const ng_origin *origin, ng_tensor *dy) {
    ng_tensor *qkv = origin->saved[QKV], *dqkv = ng_empty(qkv->device, qkv->dtype, qkv->shape);
    ng_emit((ng_node){.op = NG_OP_ATTENTION_GRAD, .attention = origin->node.attention},
            (ng_operands){{[NG_ATTENTION_GRAD_QKV] = qkv,
                           [NG_ATTENTION_GRAD_TURNS] = origin->saved[TURNS],
                           [NG_ATTENTION_GRAD_OUT] = origin->saved[OUT],
                           [NG_ATTENTION_GRAD_LSE] = origin->saved[LSE],
                           [NG_ATTENTION_GRAD_DOUT] = ng_dense(dy, qkv->dtype),
                           [NG_ATTENTION_GRAD_DQKV] = dqkv}});
    ng_add_gradient(pass, origin->inputs[QKV], dqkv);
}

static bool find_sizes(const ng_tensor *qkv, const ng_attention_options *o,
                       ng_attention_params *p) {
    if (!ng_check_float(qkv, "qkv") || !ng_check_ndim(qkv, 3, 3, "qkv")) return false;
    bool counts = o->kv_heads > 0 && o->kv_heads <= o->heads && o->heads <= ng_dim(qkv, 2) &&
                  o->heads % o->kv_heads == 0;
    if (!counts || ng_dim(qkv, 2) % (o->heads + 2 * o->kv_heads))
        return ng_fail(NG_VALUE_ERROR, "qkv of shape %s cannot hold %d heads over %d key heads",
                       ng_shape_text(qkv->shape).text, (int)o->heads, (int)o->kv_heads);
    *p = (ng_attention_params){.batch = ng_dim(qkv, 0),
                               .length = ng_dim(qkv, 1),
                               .heads = o->heads,
                               .kv_heads = o->kv_heads,
                               .head_size = ng_dim(qkv, 2) / (o->heads + 2 * o->kv_heads),
                               .window = ng_dim(qkv, 1),
                               .qk_norm = o->qk_norm,
                               .epsilon = o->epsilon};
    if (p->head_size > NG_MAX_HEAD || (o->turns && p->head_size % 2))
        return ng_fail(NG_VALUE_ERROR,
                       "the head size must be at most %d, and even for rotary positions, not %d",
                       NG_MAX_HEAD, (int)p->head_size);
    return ng_check_dtype(o->turns, NG_I32, "turns") &&
           ng_check_shape(o->turns, NG_SHAPE(p->head_size / 2), "turns");
}

static bool add_cache(const ng_attention_options *o, ng_attention_params *p) {
    if (!o->keys || !o->values || !o->positions)
        return ng_fail(NG_VALUE_ERROR, "a cache needs keys, values and positions");
    if (!ng_check_float(o->keys, "keys") || !ng_check_ndim(o->keys, 4, 4, "keys")) return false;
    p->capacity = ng_dim(o->keys, 2);
    p->window = o->window;
    if (p->window < 1 || p->window > p->capacity || p->length > p->capacity)
        return ng_fail(NG_VALUE_ERROR, "a cache of %d cannot serve %d tokens with a window of %d",
                       (int)p->capacity, (int)p->length, (int)p->window);
    ng_shape shape = NG_SHAPE(p->batch, p->kv_heads, p->capacity, p->head_size);
    ng_dtype dtype = ng_act_type(o->keys->device, o->keys->dtype);
    return ng_check_shape(o->keys, shape, "keys") && ng_check_shape(o->values, shape, "values") &&
           ng_check_in_place(o->keys, dtype, "keys") &&
           ng_check_in_place(o->values, dtype, "values") &&
           ng_check_dtype(o->positions, NG_I32, "positions") &&
           ng_check_shape(o->positions, NG_SHAPE(p->batch), "positions");
}

ng_tensor *ng_attention(ng_tensor *qkv, ng_attention_options o) {
    ng_node node = {.op = NG_OP_ATTENTION};
    ng_attention_params *p = &node.attention;
    bool cached = o.keys || o.values || o.positions;
    if (ng_failed() || !find_sizes(qkv, &o, p) || (cached && !add_cache(&o, p))) return NULL;
    if (cached && ng_tracks(qkv)) {
        ng_fail(NG_STATE_ERROR, "attention with a cache has no gradient; use ng.no_grad()");
        return NULL;
    }
    ng_tensor *in = ng_as_act(qkv), *turns = ng_dense(o.turns, NG_I32);
    if (!in) return NULL;
    ng_tensor *out =
        ng_empty(in->device, in->dtype, ng_with_last(in->shape, p->heads * p->head_size));
    ng_tensor *lse = ng_tracks(in)
                         ? ng_empty(in->device, NG_F32, NG_SHAPE(p->batch, p->heads, p->length))
                         : NULL;
    ng_emit(node, (ng_operands){{[NG_ATTENTION_QKV] = in,
                                 [NG_ATTENTION_TURNS] = turns,
                                 [NG_ATTENTION_POSITIONS] = ng_dense(o.positions, NG_I32),
                                 [NG_ATTENTION_KEYS] = o.keys,
                                 [NG_ATTENTION_VALUES] = o.values,
                                 [NG_ATTENTION_OUT] = out,
                                 [NG_ATTENTION_LSE] = lse}});
    return ng_cast(ng_derive(out, (ng_origin){.backward = attention_backward,
                                              .inputs = {in},
                                              .saved = {in, turns, out, lse},
                                              .node = node}),
                   qkv->dtype);
}

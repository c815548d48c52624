#include "gpt.h"

#include <stdio.h>
#include <string.h>

#define NO_BLOCK (-1)

static ng_tensor *find(const ng_gpt *gpt, int block, const char *name, const char *suffix) {
    char full[64];
    if (block == NO_BLOCK)
        snprintf(full, sizeof full, "%s%s", name, suffix);
    else
        snprintf(full, sizeof full, "block_%d_%s%s", block, name, suffix);
    for (size_t i = 0; i < gpt->tensor_count; i++)
        if (strcmp(gpt->tensors[i].name, full) == 0) return gpt->tensors[i].tensor;
    return NULL;
}

static ng_layer layer(const ng_gpt *gpt, int block, const char *name) {
    ng_layer found = {.weight = find(gpt, block, name, ""),
                      .scales = find(gpt, block, name, "_scales"),
                      .bias = find(gpt, block, name, "_bias")};
    if (!found.weight) ng_fail(NG_VALUE_ERROR, "the model lacks a %s tensor", name);
    return found;
}

static ng_norm_layer norm(const ng_gpt *gpt, int block, const char *name) {
    return (ng_norm_layer){.gain = find(gpt, block, name, ""),
                           .shift = find(gpt, block, name, "_bias"),
                           .center = gpt->center,
                           .epsilon = gpt->epsilon};
}

/* Without dropout a branch adds the stream in its last product; with it, `join` does. */
static ng_tensor *fused_residual(const ng_gpt *gpt, ng_tensor *x) {
    return gpt->dropout > 0 ? NULL : x;
}

static ng_tensor *join(const ng_gpt *gpt, ng_tensor *x, ng_tensor *branch, int site) {
    if (gpt->dropout == 0) return branch;
    return ng_dropout(branch, gpt->dropout, find(gpt, NO_BLOCK, "dropout_seed", ""), (uint32_t)site,
                      x);
}

ng_tensor *ng_gpt_embed(const ng_gpt *gpt, ng_tensor *ids) {
    ng_layer tokens = layer(gpt, NO_BLOCK, "token_embedding");
    ng_embedding embedding = {.table = tokens.weight,
                              .scales = tokens.scales,
                              .places = find(gpt, NO_BLOCK, "positional_embedding", ""),
                              .positions = find(gpt, NO_BLOCK, "positions", "")};
    return join(gpt, NULL, ng_embed(embedding, ids, gpt->stream), 0);
}

static ng_tensor *attend(const ng_gpt *gpt, int i, ng_tensor *x, ng_tensor **qkv) {
    ng_norm_layer before = norm(gpt, i, "rms1");
    *qkv = ng_linear(x, layer(gpt, i, "cAttn"),
                     (ng_linear_options){.norm = &before, .compute = gpt->compute});
    ng_tensor *heads =
        ng_attention(*qkv, (ng_attention_options){.heads = gpt->heads,
                                                  .kv_heads = gpt->kv_heads,
                                                  .turns = find(gpt, NO_BLOCK, "rope_turns", ""),
                                                  .qk_norm = gpt->qk_norm,
                                                  .epsilon = gpt->epsilon,
                                                  .positions = find(gpt, NO_BLOCK, "positions", ""),
                                                  .keys = find(gpt, i, "keys", ""),
                                                  .values = find(gpt, i, "values", ""),
                                                  .window = gpt->window});
    ng_linear_options project = {.residual = fused_residual(gpt, x), .compute = gpt->compute};
    return join(gpt, x, ng_linear(heads, layer(gpt, i, "cProj"), project), 2 * i + 1);
}

static ng_tensor *feed_forward(const ng_gpt *gpt, int i, ng_tensor *x) {
    ng_norm_layer before = norm(gpt, i, "rms2");
    ng_tensor *branch = ng_mlp(x, layer(gpt, i, "mlpHidden"), layer(gpt, i, "mlpOut"),
                               (ng_linear_options){.norm = &before,
                                                   .activation = gpt->activation,
                                                   .gated = gpt->gated,
                                                   .residual = fused_residual(gpt, x),
                                                   .compute = gpt->compute});
    return join(gpt, x, branch, 2 * i + 2);
}

ng_tensor *ng_gpt_block(const ng_gpt *gpt, int index, ng_tensor *x, ng_tensor **qkv,
                        ng_tensor **middle) {
    *middle = attend(gpt, index, x, qkv);
    return feed_forward(gpt, index, *middle);
}

ng_tensor *ng_gpt_blocks(const ng_gpt *gpt, ng_tensor *ids) {
    size_t scope = ng_scope_open();
    ng_tensor *x = ng_gpt_embed(gpt, ids), *qkv, *middle;
    for (int i = 0; i < gpt->layers && x && !ng_interrupted(); i++)
        x = ng_scope_return(scope, ng_gpt_block(gpt, i, x, &qkv, &middle));
    return ng_failed() ? NULL : x;
}

static ng_layer output_layer(const ng_gpt *gpt) {
    bool tied = !find(gpt, NO_BLOCK, "output_embedding", "");
    ng_layer table = layer(gpt, NO_BLOCK, tied ? "token_embedding" : "output_embedding");
    table.weight = ng_transpose(table.weight);
    return table;
}

ng_tensor *ng_gpt_features(const ng_gpt *gpt, ng_tensor *x) {
    return ng_norm(x, norm(gpt, NO_BLOCK, "final_rms_norm"), NG_F32);
}

ng_tensor *ng_gpt_logits(const ng_gpt *gpt, ng_tensor *x) {
    ng_norm_layer last = norm(gpt, NO_BLOCK, "final_rms_norm");
    return ng_linear(
        x, output_layer(gpt),
        (ng_linear_options){.norm = &last, .compute = gpt->compute, .exact_result = true});
}

ng_tensor *ng_gpt_loss(const ng_gpt *gpt, ng_tensor *x, ng_tensor *targets, float smoothing) {
    ng_norm_layer last = norm(gpt, NO_BLOCK, "final_rms_norm");
    return ng_linear_cross_entropy(x, &last, output_layer(gpt), targets, smoothing, gpt->compute);
}

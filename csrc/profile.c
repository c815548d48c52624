#include "profile.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "platform.h"

static atomic_bool enabled;
static ng_mutex mutex = NG_MUTEX_INIT;
static NG_LIST(ng_profile_row) rows;

bool ng_profiling(void) { return enabled; }
void ng_profile_enable(bool on) { enabled = on; }

/* The sizes that tell one use of an op from another. */
static void describe(const ng_node *node, char *text, size_t size) {
    static const char format[] = "%" PRId64 "x%" PRId64 "x%" PRId64 "%s%s";
    const ng_matmul_params *mm = &node->matmul;
    const ng_attention_params *at = &node->attention;
    switch (node->op) {
    case NG_OP_MATMUL:
        snprintf(text, size, format, mm->m, mm->n, mm->k, mm->transpose_a ? " T" : " N",
                 mm->transpose_b ? "T" : "N");
        break;
    case NG_OP_MATVEC:
        snprintf(text, size, format, node->matvec.m, node->matvec.n, node->matvec.k, "", "");
        break;
    case NG_OP_ATTENTION:
    case NG_OP_ATTENTION_GRAD:
        snprintf(text, size, format, at->batch * at->heads, at->length, at->head_size, "", "");
        break;
    case NG_OP_FILTER:
    case NG_OP_FILTER_GRAD:
        snprintf(text, size, format, ng_filter_places(&node->filter), (int64_t)node->filter.outputs,
                 node->filter.inputs * ng_filter_taps(&node->filter),
                 node->filter.transposed ? " T" : "", "");
        break;
    case NG_OP_CONV:
        snprintf(text, size, format, node->conv.height, node->conv.width,
                 (int64_t)ng_conv_inputs(&node->conv, 0), "", "");
        break;
    default: break;
    }
}

void ng_profile_add(const ng_node *node, const char *kernel, bool first, double seconds) {
    ng_profile_row key = {0};
    snprintf(key.kernel, sizeof key.kernel, "%s", kernel);
    describe(node, key.shape, sizeof key.shape);
    ng_lock(&mutex);
    size_t i = 0;
    while (i < rows.count && (strcmp(rows.items[i].kernel, key.kernel) != 0 ||
                              strcmp(rows.items[i].shape, key.shape) != 0))
        i++;
    if (i < rows.count || NG_PUSH(rows, key)) {
        ng_profile_row *row = &rows.items[i];
        row->calls++;
        row->seconds += seconds;
        row->flops += first ? ng_node_flops(node) : 0;
        row->bytes += first ? ng_node_bytes(node) : 0;
    }
    ng_unlock(&mutex);
}

ng_profile_row *ng_profile_take(size_t *count) {
    ng_lock(&mutex);
    ng_profile_row *taken = rows.items;
    *count = rows.count;
    memset(&rows, 0, sizeof rows);
    ng_unlock(&mutex);
    return taken;
}

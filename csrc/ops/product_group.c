#include "product_group.h"

#include <stdlib.h>

/* With a k longer than this, fewer products will do: splitting them then costs little. */
#define LONG_K 12288.0

/* In elements of the result. */
static double room_for(const ng_product *p) {
    return (double)ng_size(p->out) * NG_MAX((double)ng_dim(p->a, -1) / LONG_K, 1);
}

static double room_taken(const ng_product_group *group) {
    double room = 0;
    for (size_t i = 0; i < group->count; i++) room += room_for(&group->items[i]);
    return room;
}

static void count_references(const ng_product *p, bool taken) {
    ng_tensor *operands[] = {p->a,     p->b,        p->b_scales, p->bias,
                             p->scale, p->residual, p->pre,      p->out};
    for (int i = 0; i < NG_COUNT(operands); i++) {
        if (taken)
            ng_retain(operands[i]);
        else
            ng_release(operands[i]);
    }
}

void ng_group_add(ng_product_group *group, ng_product product) {
    if (ng_failed()) return;
    double room = (double)product.out->device->products_at_once;
    if (room_taken(group) + room_for(&product) > room) ng_group_emit(group);
    if (room_for(&product) >= room)
        ng_emit_product(product);
    else if (NG_PUSH(*group, product))
        count_references(&product, true);
}

void ng_group_await(ng_product_group *group, const ng_tensor *t) {
    for (size_t i = 0; t && i < group->count; i++)
        if (group->items[i].out->storage == t->storage) ng_group_emit(group);
}

/* The newest goes first: the others can then start when it does. */
void ng_group_emit(ng_product_group *group) {
    double room = room_taken(group);
    for (size_t i = group->count; i-- > 0;) {
        ng_product product = group->items[i];
        if (group->count > 1 && room > 0) product.share = (float)(room_for(&product) / room);
        ng_emit_product(product);
        count_references(&product, false);
    }
    free(group->items);
    *group = (ng_product_group){0};
}

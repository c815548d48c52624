#include "autograd.h"

#include <stdlib.h>

typedef struct {
    ng_tensor *tensor, *gradient; /* one reference each */
} pending_gradient;

struct ng_backward {
    NG_LIST(pending_gradient) pending;
    ng_product_group postponed;
};

static _Thread_local bool disabled;

bool ng_tracks(const ng_tensor *t) { return !disabled && ng_wants(t); }
bool ng_wants(const ng_tensor *input) { return input && input->requires_grad; }

bool ng_set_grad_enabled(bool enabled) {
    bool before = !disabled;
    disabled = !enabled;
    return before;
}

ng_tensor *ng_derive(ng_tensor *result, ng_origin origin) {
    if (ng_failed()) return NULL;
    bool tracked = false;
    for (int i = 0; i < NG_ORIGIN_INPUTS; i++) tracked |= ng_tracks(origin.inputs[i]);
    if (!tracked || !ng_is_inexact(result->dtype)) return result;

    /* Saved tensors are detached, or a saved result would keep itself alive. */
    for (int i = 0; i < NG_ORIGIN_SAVED; i++) origin.saved[i] = ng_detach(origin.saved[i]);
    /* An input that comes to require a gradient only later must not get one from this op. */
    for (int i = 0; i < NG_ORIGIN_INPUTS; i++)
        if (!ng_wants(origin.inputs[i])) origin.inputs[i] = ng_detach(origin.inputs[i]);
    ng_origin *kept = ng_failed() ? NULL : ng_calloc(1, sizeof *kept);
    if (!kept) return NULL;
    *kept = origin;
    for (int i = 0; i < NG_ORIGIN_SAVED; i++)
        if (ng_retain(kept->saved[i])) kept->versions[i] = kept->saved[i]->storage->version;
    for (int i = 0; i < NG_ORIGIN_INPUTS; i++)
        if (ng_retain(kept->inputs[i]))
            result->loss_scale = NG_MAX(result->loss_scale, kept->inputs[i]->loss_scale);
    static _Atomic uint64_t serial;
    result->serial = ++serial;
    result->origin = kept;
    result->requires_grad = true;
    result->leaf = false;
    return result;
}

void ng_origin_free(ng_origin *origin) {
    if (!origin) return;
    for (int i = 0; i < NG_ORIGIN_INPUTS; i++) ng_release(origin->inputs[i]);
    for (int i = 0; i < NG_ORIGIN_SAVED; i++) ng_release(origin->saved[i]);
    if (origin->release_context) origin->release_context(origin->context);
    free(origin);
}

static pending_gradient *find(ng_backward *pass, const ng_tensor *t) {
    for (size_t i = pass->pending.count; i-- > 0;)
        if (pass->pending.items[i].tensor == t) return &pass->pending.items[i];
    return NULL;
}

ng_tensor *ng_gradient_so_far(ng_backward *pass, const ng_tensor *input) {
    pending_gradient *entry = find(pass, input);
    if (entry) ng_group_await(&pass->postponed, entry->gradient);
    return entry ? entry->gradient : NULL;
}

void ng_set_gradient(ng_backward *pass, ng_tensor *input, ng_tensor *total) {
    if (!ng_wants(input) || !(total = ng_cast(total, input->dtype))) return;
    pending_gradient *entry = find(pass, input);
    if (entry) {
        ng_autorelease(entry->gradient);
        entry->gradient = ng_retain(total);
    } else if (NG_PUSH(pass->pending, (pending_gradient){input, total})) {
        ng_retain(input);
        ng_retain(total);
    }
}

void ng_set_gradient_later(ng_backward *pass, ng_tensor *input, ng_tensor *total,
                           ng_product product) {
    ng_group_add(&pass->postponed, product);
    if (total && total->dtype != input->dtype) ng_group_await(&pass->postponed, total);
    ng_set_gradient(pass, input, total);
}

void ng_add_gradient(ng_backward *pass, ng_tensor *input, ng_tensor *part) {
    ng_tensor *so_far = ng_gradient_so_far(pass, input);
    ng_set_gradient(pass, input, so_far ? ng_add(so_far, part) : part);
}

/* The newest tensor has had all its gradient, since all that used it are newer still. */
static pending_gradient take_newest(ng_backward *pass) {
    pending_gradient *items = pass->pending.items, *newest = items;
    for (size_t i = 1; i < pass->pending.count; i++)
        if (items[i].tensor->serial > newest->tensor->serial) newest = &items[i];
    pending_gradient taken = *newest;
    *newest = items[--pass->pending.count];
    return taken;
}

bool ng_saved_unchanged(const ng_origin *origin) {
    for (int i = 0; i < NG_ORIGIN_SAVED; i++)
        if (origin->saved[i] && origin->saved[i]->storage->version != origin->versions[i])
            ng_fail(NG_STATE_ERROR, "a tensor of shape %s that backward() needs has been changed",
                    ng_shape_text(origin->saved[i]->shape).text);
    return !ng_failed();
}

static void step_back(ng_backward *pass, ng_tensor *t, ng_tensor *dy) {
    ng_origin *origin = atomic_exchange(&t->origin, NULL);
    if (!origin) {
        ng_fail(NG_STATE_ERROR, "backward() has already freed this graph; compute it again");
        return;
    }
    if (ng_saved_unchanged(origin)) origin->backward(pass, origin, dy);
    ng_origin_free(origin);
}

bool ng_backpropagate(ng_tensor *root, ng_tensor *seed, ng_deliver *deliver, void *context) {
    if (ng_failed()) return false;
    if (!root->requires_grad)
        return ng_fail(NG_STATE_ERROR, "this tensor does not depend on any that requires_grad");
    if (!ng_same_shape(root->shape, seed->shape))
        return ng_fail(NG_VALUE_ERROR, "a tensor of shape %s cannot take a gradient of shape %s",
                       ng_shape_text(root->shape).text, ng_shape_text(seed->shape).text);
    bool was_enabled = ng_set_grad_enabled(false);
    ng_backward pass = {0};
    ng_set_gradient(&pass, root, seed);
    while (pass.pending.count) {
        size_t scope = ng_scope_open();
        pending_gradient next = take_newest(&pass);
        ng_group_await(&pass.postponed, next.gradient);
        if (!ng_failed() && !ng_interrupted()) {
            if (next.tensor->leaf)
                deliver(context, next.tensor, next.gradient);
            else
                step_back(&pass, next.tensor, next.gradient);
        }
        ng_release(next.tensor);
        ng_release(next.gradient);
        ng_scope_close(scope);
    }
    ng_group_emit(&pass.postponed);
    free(pass.pending.items);
    ng_set_grad_enabled(was_enabled);
    return !ng_failed();
}

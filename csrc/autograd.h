/* Reverse-mode gradients. They are made of ops, so they record into programs like anything else. */
#ifndef NG_AUTOGRAD_H
#define NG_AUTOGRAD_H

#include "ops/product_group.h"

#define NG_ORIGIN_INPUTS 4
#define NG_ORIGIN_SAVED 4

typedef struct ng_backward ng_backward;

/* How a tensor was made. Entries of both arrays may be NULL. */
struct ng_origin {
    /* Passes dy, the gradient of the op's result, on to the inputs that want one. */
    void (*backward)(ng_backward *pass, const ng_origin *origin, ng_tensor *dy);
    ng_tensor *inputs[NG_ORIGIN_INPUTS];
    /* Tensors whose values `backward` reads. Changing one before then is an error. */
    ng_tensor *saved[NG_ORIGIN_SAVED];
    unsigned versions[NG_ORIGIN_SAVED];
    union {
        ng_node node;       /* the forward op's parameters */
        ng_value values[3]; /* or those of its arguments that are numbers */
    };
    int64_t numbers[NG_MAX_DIMS];
    void *context; /* for `backward`; released with the origin, if there is a way to */
    void (*release_context)(void *context);
};

/* Whether an op on t must keep what its gradient needs. Accepts NULL. */
bool ng_tracks(const ng_tensor *t);
/* Turns that off or on for the thread, and returns the setting before. */
bool ng_set_grad_enabled(bool enabled);

/* Notes how `result` was made, if any input is tracked, and returns it (or NULL after an error). */
ng_tensor *ng_derive(ng_tensor *result, ng_origin origin);
void ng_origin_free(ng_origin *origin);
/* Fails if a saved tensor has been written since. */
bool ng_saved_unchanged(const ng_origin *origin);

/* For backward functions. A fused kernel takes the gradient so far (or NULL) as its residual and
 * sets the sum; others add theirs. Gradients are brought to their tensor's dtype. */
bool ng_wants(const ng_tensor *input);
ng_tensor *ng_gradient_so_far(ng_backward *pass, const ng_tensor *input);
void ng_set_gradient(ng_backward *pass, ng_tensor *input, ng_tensor *total);
void ng_add_gradient(ng_backward *pass, ng_tensor *input, ng_tensor *part);
/* For a total that `product` has yet to fill. It waits for company: see product_group.h. */
void ng_set_gradient_later(ng_backward *pass, ng_tensor *input, ng_tensor *total,
                           ng_product product);

/* Walks back from `root`, whose gradient is `seed`, and frees the graph behind it. Calls `deliver`
 * with the gradient of each leaf that it reaches. */
typedef bool ng_deliver(void *context, ng_tensor *leaf, ng_tensor *gradient);
bool ng_backpropagate(ng_tensor *root, ng_tensor *seed, ng_deliver *deliver, void *context);

#endif

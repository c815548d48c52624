/* Products that nothing waits for, such as weight gradients, held back until there are enough to
 * fill the device. One alone has few tiles, so it would have to split k and join the pieces. */
#ifndef NG_PRODUCT_GROUP_H
#define NG_PRODUCT_GROUP_H

#include "layers.h"

typedef NG_LIST(ng_product) ng_product_group;

/* ng_emit_product of matrices, now or later. Its operands must not change until then. */
void ng_group_add(ng_product_group *group, ng_product product);
/* Emits the group if t, which may be NULL, is waiting for it. */
void ng_group_await(ng_product_group *group, const ng_tensor *t);
/* Emits the group, unless there has been an error, and leaves it empty. */
void ng_group_emit(ng_product_group *group);

#endif

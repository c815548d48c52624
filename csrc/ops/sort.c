/* Sorting, and searching what is sorted. */
#include "internal.h"

static bool check_ordered(const ng_tensor *t) {
    return t->dtype != NG_C64 || ng_fail(NG_TYPE_ERROR, "complex64 numbers have no order");
}

/* Doing it twice undoes it. */
static ng_tensor *swap_with_last(ng_tensor *t, int axis) {
    if (!t || axis == t->shape.ndim - 1) return t;
    ng_shape order = t->shape;
    for (int i = 0; i < order.ndim; i++) order.dims[i] = i == axis ? order.ndim - 1 : i;
    return ng_permute(t, ng_with_last(order, axis));
}

ng_tensor *ng_argsort(ng_tensor *t, int axis, int64_t keep, bool descending) {
    if (ng_failed() || !check_ordered(t)) return NULL;
    if (keep < 0 || keep > ng_dim(t, axis)) {
        ng_fail(NG_VALUE_ERROR, "cannot take %lld elements from axis %d of shape %s",
                (long long)keep, axis, ng_shape_text(t->shape).text);
        return NULL;
    }
    ng_tensor *x = ng_as_numbers(swap_with_last(ng_detach(t), axis));
    if (!x) return NULL;
    ng_tensor *out = ng_empty(x->device, NG_I64, ng_with_last(x->shape, keep));
    ng_sort_params params = {ng_count(ng_with_last(x->shape, 1)), ng_dim(x, -1), keep, descending};
    ng_emit((ng_node){.op = NG_OP_SORT, .sort = params},
            (ng_operands){{[NG_SORT_X] = x, [NG_SORT_OUT] = out}});
    return ng_failed() ? NULL : swap_with_last(out, axis);
}

ng_tensor *ng_search(ng_tensor *sorted, ng_tensor *x, bool right) {
    if (ng_failed() || !check_ordered(x) || !ng_check_ndim(sorted, 1, 1, "the sorted tensor") ||
        !ng_check_dtype(sorted, x->dtype, "the sorted tensor"))
        return NULL;
    if (!ng_size(sorted)) return ng_full(x->device, NG_I64, x->shape, 0);
    ng_tensor *out = ng_empty(x->device, NG_I64, x->shape);
    ng_emit((ng_node){.op = NG_OP_SEARCH, .search = {ng_size(sorted), ng_size(x), right}},
            (ng_operands){{[NG_SEARCH_SORTED] = ng_as_numbers(sorted),
                           [NG_SEARCH_X] = ng_as_numbers(x),
                           [NG_SEARCH_OUT] = out}});
    return ng_failed() ? NULL : out;
}

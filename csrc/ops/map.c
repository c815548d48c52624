/* Element-by-element ops: their types, their gradients, and copies and assignment. */
#include <math.h>

#include "formula.h"

#define ARGUMENTS 3
#define RESULT (NG_TERM_RESULT - NG_TERM_A)
#define GRADIENT (NG_TERM_GRADIENT - NG_TERM_A)

static const ng_term leaves[ARGUMENTS] = {
    {.function = NG_TERM_A}, {.function = NG_TERM_B}, {.function = NG_TERM_C}};

/* ---- Types ---- */

static int kind_of(ng_dtype dtype) {
    return dtype == NG_BOOL     ? NG_BOOLS
           : dtype == NG_C64    ? NG_COMPLEXES
           : ng_is_float(dtype) ? NG_FLOATS
                                : NG_INTEGERS;
}

ng_dtype ng_promote(ng_dtype a, ng_dtype b) {
    if (kind_of(a) != kind_of(b)) return kind_of(a) > kind_of(b) ? a : b;
    if (a != b && ng_is_half(a) && ng_is_half(b)) return NG_F32;
    return ng_dtype_size(a) > ng_dtype_size(b) ? a : b;
}

ng_dtype ng_promote_with_number(ng_dtype of_tensors, ng_dtype of_numbers) {
    return kind_of(of_numbers) > kind_of(of_tensors) ? of_numbers : of_tensors;
}

static bool compares(int function) {
    return (function >= NG_MAP_EQUAL && function <= NG_MAP_AT_MOST) || function == NG_MAP_GREATER ||
           function == NG_MAP_AT_LEAST;
}

static bool fits(ng_value value, ng_dtype dtype) {
    if (value.tensor || kind_of(dtype) != NG_INTEGERS) return true;
    if (dtype == NG_I64) return fabs(value.number) < 0x1p63;
    double x = trunc(value.number) + (double)value.integer;
    return dtype == NG_U8 ? x >= 0 && x <= UINT8_MAX : x >= INT32_MIN && x <= INT32_MAX;
}

static bool check_fits(ng_value value, ng_dtype dtype) {
    return fits(value, dtype) ||
           ng_fail(NG_VALUE_ERROR, "%.15g does not fit %s", value.number + (double)value.integer,
                   ng_dtype_name(dtype));
}

/* The type that the function works in. */
static bool find_type(int function, const ng_value *arguments, ng_dtype *type) {
    const ng_function *f = &ng_functions[function];
    ng_dtype of_numbers = NG_BOOL;
    *type = NG_BOOL;
    for (int i = function == NG_MAP_SELECT; i < f->arity; i++) {
        const ng_tensor *t = arguments[i].tensor;
        if (t && t->dtype == NG_I8 && function != NG_MAP_COPY)
            return ng_fail(NG_TYPE_ERROR, "int8 tensors only hold quantised weights");
        if (t) *type = ng_promote(*type, t->dtype);
        if (!t) of_numbers = ng_promote(of_numbers, arguments[i].kind);
    }
    *type = ng_promote_with_number(*type, of_numbers);
    if (kind_of(*type) < NG_FLOATS && !(f->kinds & (NG_BOOLS | NG_INTEGERS))) *type = NG_F32;
    if (!(f->kinds & kind_of(*type)))
        return ng_fail(NG_TYPE_ERROR, "%s is not defined for %s; convert with astype()",
                       f->name ? f->name : "pow", ng_dtype_name(*type));
    for (int i = function == NG_MAP_SELECT; i < f->arity; i++) {
        if (compares(function) && !fits(arguments[i], *type))
            *type = fits(arguments[i], NG_I64) ? NG_I64 : NG_F32;
        if (!check_fits(arguments[i], *type)) return false;
    }
    return true;
}

/* Common powers have quicker functions. */
static bool simplify_power(ng_formula *f) {
    if (f->function != NG_MAP_POW || f->b.tensor || f->b.kind == NG_C64 || !f->a.tensor)
        return true;
    float exponent = ng_real_of(f->b);
    ng_dtype base = f->a.tensor->dtype;
    if (!ng_is_inexact(base) && f->b.kind != NG_F32 && exponent < 0)
        return ng_fail(NG_VALUE_ERROR, "integers have no power %g; convert with astype()",
                       exponent);
    if (ng_promote_with_number(base, f->b.kind) != base) return true;
    f->function = exponent == 2      ? NG_MAP_SQUARE
                  : exponent == 3    ? NG_MAP_CUBE
                  : exponent == 0.5f ? NG_MAP_SQRT
                  : exponent == -1   ? NG_MAP_RECIPROCAL
                                     : NG_MAP_POW;
    return true;
}

/* The function's steps, and the type that it works in. */
static bool steps_for(ng_formula *f, ng_steps *steps, ng_dtype *type) {
    if (ng_failed() || !simplify_power(f)) return false;
    ng_term call = {f->function, 0, {&leaves[0], &leaves[1], &leaves[2]}};
    ng_expression e = {&call, f->activation, {f->a, f->b, f->c}, .exact = compares(f->function)};
    if (!find_type(f->function, e.leaves, type)) return false;
    if (f->function == NG_MAP_NEXTAFTER && *type != NG_F32)
        return ng_fail(NG_TYPE_ERROR, "nextafter is only defined for float32");
    if (f->function == NG_MAP_HASH && *type != NG_I32)
        return ng_fail(NG_TYPE_ERROR, "only int32 can be hashed");
    for (int i = 0; i < ARGUMENTS; i++) e.types[i] = *type;
    if (f->function == NG_MAP_SELECT) e.types[0] = NG_BOOL;
    return ng_steps_of(&e, steps);
}

static ng_dtype result_type(const ng_steps *steps, ng_dtype type) {
    bool own = steps->type == NG_BOOL || steps->type == NG_C64 || type == NG_C64;
    return own ? steps->type : type;
}

/* A number goes straight to its new kind, since f32 or i64 on the way might not hold it. */
static bool prepare_copy(ng_value *source, ng_dtype dtype) {
    if ((dtype == NG_I8) != (source->tensor && source->tensor->dtype == NG_I8))
        return ng_fail(NG_TYPE_ERROR, "int8 tensors only hold quantised weights");
    if (!check_fits(*source, dtype)) return false;
    if (source->tensor || source->kind == NG_C64) return true;
    if (dtype == NG_BOOL)
        *source = NG_INTEGER(source->integer || source->number != 0);
    else if (ng_is_inexact(dtype))
        *source = NG_NUMBER(ng_real_of(*source));
    else
        *source = NG_INTEGER(source->integer + (int64_t)source->number);
    return true;
}

ng_tensor *ng_map_into(ng_tensor *out, ng_formula formula) {
    if (ng_failed()) return NULL;
    ng_steps steps;
    ng_dtype type;
    if (formula.function == NG_MAP_COPY && !prepare_copy(&formula.a, out->dtype)) return NULL;
    return steps_for(&formula, &steps, &type) ? ng_emit_steps(&steps, out) : NULL;
}

/* ---- Gradients ---- */

/* A bit for each leaf that a term reads. */
static unsigned leaves_of(const ng_term *term) {
    if (!term || term->function == NG_TERM_NUMBER) return 0;
    if (term->function >= NG_TERM_A) return 1u << (term->function - NG_TERM_A);
    return leaves_of(term->of[0]) | leaves_of(term->of[1]) | leaves_of(term->of[2]);
}

static ng_tensor *conjugate(ng_tensor *t) {
    return ng_map(NG_FORMULA(NG_MAP_CONJ, .a = NG_TENSOR(t)));
}

/* An input's gradient, before broadcasting is undone. */
static ng_tensor *partial(const ng_expression *e, const ng_tensor *input, ng_dtype type) {
    ng_tensor *dy = e->leaves[GRADIENT].tensor;
    if (!dy || e->term->function == NG_TERM_GRADIENT) return dy;
    ng_dtype dtype = type == NG_C64 ? type : ng_size(input) == ng_size(dy) ? input->dtype : NG_F32;
    /* A loss's gradient is often one broadcast number, which says nothing about the layout. */
    const ng_tensor *like = ng_same_shape(input->shape, dy->shape) ? input : dy;
    ng_steps steps;
    return ng_steps_of(e, &steps) ? ng_emit_steps(&steps, ng_empty_like(like, dtype)) : NULL;
}

static void map_backward(ng_backward *pass, const ng_origin *origin, ng_tensor *dy) {
    int function = (int)origin->numbers[0];
    const ng_function *f = &ng_functions[function];
    ng_dtype type = (ng_dtype)origin->numbers[2];
    bool conjugated = type == NG_C64 && !f->direct;
    ng_expression e = {
        .activation = (int)origin->numbers[1],
        .leaves = {[RESULT] = NG_TENSOR(origin->saved[RESULT]),
                   [GRADIENT] = NG_TENSOR(conjugated ? conjugate(dy) : dy)},
        .types = {function == NG_MAP_SELECT ? NG_BOOL : type, type, type, dy->dtype, dy->dtype}};
    for (int i = 0; i < ARGUMENTS; i++) {
        e.leaves[i] = origin->values[i];
        e.leaves[i].tensor = origin->saved[i];
    }
    for (int i = 0; i < ARGUMENTS; i++) {
        ng_tensor *input = origin->inputs[i];
        if (!ng_wants(input) || !(e.term = f->gradients[i])) continue;
        ng_tensor *part = partial(&e, input, type);
        ng_add_gradient(pass, input, ng_sum_to(conjugated ? conjugate(part) : part, input->shape));
    }
}

/* Only what the wanted gradients read is saved. */
static ng_tensor *with_gradient(ng_tensor *out, const ng_formula *f, ng_dtype type) {
    const ng_function *function = &ng_functions[f->function];
    ng_tensor *tensors[] = {f->a.tensor, f->b.tensor, f->c.tensor, out};
    unsigned wanted = 0, read = 0;
    for (int i = 0; i < function->arity; i++) {
        if (!ng_tracks(tensors[i]) || !function->gradients[i]) continue;
        wanted |= 1u << i;
        read |= leaves_of(function->gradients[i]);
    }
    if (!out || !wanted) return out;
    ng_origin origin = {.backward = map_backward,
                        .values = {f->a, f->b, f->c},
                        .numbers = {f->function, f->activation, type}};
    for (int i = 0; i <= RESULT; i++) {
        if (wanted >> i & 1) origin.inputs[i] = tensors[i];
        if (read >> i & 1) origin.saved[i] = tensors[i];
    }
    return ng_derive(out, origin);
}

/* ---- Ops ---- */

static ng_tensor *new_result(const ng_formula *f, ng_dtype dtype) {
    const ng_tensor *inputs[] = {f->a.tensor, f->b.tensor, f->c.tensor}, *any = NULL;
    ng_shape shape = NG_SCALAR;
    for (int i = 0; i < ARGUMENTS; i++) {
        if (!inputs[i]) continue;
        if (!ng_broadcast_shapes(shape, inputs[i]->shape, &shape)) return NULL;
        any = inputs[i];
    }
    for (int i = 0; i < ARGUMENTS; i++)
        if (inputs[i] && ng_same_shape(inputs[i]->shape, shape))
            return ng_empty_like(inputs[i], dtype);
    if (!any) ng_fail(NG_TYPE_ERROR, "at least one argument must be a Tensor");
    return any ? ng_empty(any->device, dtype, shape) : NULL;
}

ng_tensor *ng_map(ng_formula formula) {
    ng_steps steps;
    ng_dtype type;
    if (!steps_for(&formula, &steps, &type)) return NULL;
    ng_tensor *out = new_result(&formula, result_type(&steps, type));
    return with_gradient(ng_emit_steps(&steps, out), &formula, type);
}

ng_tensor *ng_add(ng_tensor *a, ng_tensor *b) {
    return ng_map(NG_FORMULA(NG_MAP_ADD, .a = NG_TENSOR(a), .b = NG_TENSOR(b)));
}

ng_tensor *ng_mul(ng_tensor *a, ng_tensor *b) {
    return ng_map(NG_FORMULA(NG_MAP_MUL, .a = NG_TENSOR(a), .b = NG_TENSOR(b)));
}

ng_tensor *ng_scaled(ng_tensor *t, float factor) {
    return ng_map(NG_FORMULA(NG_MAP_MUL, .a = NG_TENSOR(t), .b = NG_NUMBER(factor)));
}

ng_tensor *ng_full(ng_device *device, ng_dtype dtype, ng_shape shape, float number) {
    return ng_map_into(ng_empty(device, dtype, shape),
                       NG_FORMULA(NG_MAP_COPY, .a = NG_NUMBER(number)));
}

ng_tensor *ng_copy_into(ng_tensor *out, ng_tensor *t) {
    ng_formula copy = NG_FORMULA(NG_MAP_COPY, .a = NG_TENSOR(t));
    return ng_map_into(out, copy) ? with_gradient(out, &copy, t->dtype) : NULL;
}

ng_tensor *ng_copy(ng_tensor *t, ng_dtype dtype) {
    return ng_copy_into(ng_empty_like(t, dtype), t);
}

ng_tensor *ng_cast(ng_tensor *t, ng_dtype dtype) {
    if (!t || ng_failed()) return NULL;
    return t->dtype == dtype ? t : ng_copy(t, dtype);
}

ng_tensor *ng_dense(ng_tensor *t, ng_dtype dtype) {
    if (!t || ng_failed()) return NULL;
    if (t->dtype == dtype && ng_is_row_major(t) && ng_is_aligned(t)) return t;
    return ng_copy_into(ng_empty(t->device, dtype, t->shape), t);
}

/* ---- Assignment ---- */

static bool same_elements(const ng_tensor *a, const ng_tensor *b) {
    bool same = a->storage == b->storage && a->dtype == b->dtype && a->offset == b->offset &&
                ng_same_shape(a->shape, b->shape);
    for (int i = 0; same && i < a->shape.ndim; i++)
        same = a->strides[i] == b->strides[i] || a->shape.dims[i] == 1;
    return same;
}

/* Checks that the target may be changed, and moves the arguments out of its way. */
static bool prepare_change(ng_tensor *target, ng_formula *f) {
    if (ng_failed()) return false;
    if (ng_tracks(target))
        return ng_fail(NG_STATE_ERROR,
                       "a tensor that requires_grad can only be changed inside ng.no_grad()");
    for (int i = 0; i < target->shape.ndim; i++)
        if (target->shape.dims[i] > 1 && !target->strides[i] && ng_size(target))
            return ng_fail(NG_VALUE_ERROR, "cannot assign to a broadcast tensor");
    ng_tensor **arguments[] = {&f->a.tensor, &f->b.tensor, &f->c.tensor};
    for (int i = 0; i < ARGUMENTS; i++) {
        ng_tensor *t = *arguments[i];
        if (ng_tracks(t))
            return ng_fail(NG_STATE_ERROR, "this assignment has no gradient; assign "
                                           "value.detach(), or use ng.no_grad()");
        if (t && ng_may_overlap(target->storage, t->storage) && !same_elements(target, t))
            *arguments[i] = ng_copy(t, t->dtype);
    }
    return !ng_failed();
}

static bool refuse_kind(const ng_tensor *target, ng_dtype given) {
    return ng_fail(NG_TYPE_ERROR, "a tensor of %s cannot take %s in place; convert with astype()",
                   ng_dtype_name(target->dtype), ng_dtype_name(given));
}

bool ng_assign(ng_tensor *target, ng_value value) {
    ng_formula copy = NG_FORMULA(NG_MAP_COPY, .a = value);
    if (!prepare_change(target, &copy)) return false;
    if ((value.tensor ? value.tensor->dtype : value.kind) == NG_C64 && target->dtype != NG_C64)
        return refuse_kind(target, NG_C64);
    return (value.tensor && same_elements(target, value.tensor)) || ng_map_into(target, copy);
}

bool ng_update(ng_tensor *target, ng_formula formula) {
    ng_steps steps;
    ng_dtype type;
    if (!prepare_change(target, &formula) || !steps_for(&formula, &steps, &type)) return false;
    type = result_type(&steps, type);
    if (kind_of(type) > kind_of(target->dtype)) return refuse_kind(target, type);
    return ng_emit_steps(&steps, target);
}

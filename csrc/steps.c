#include "steps.h"

#include <string.h>

static int add(ng_map_params *p, int function, ng_dtype type, int a, int b, int c) {
    if (a < 0 || b < 0 || c < 0) return -1;
    for (int i = 0; i < p->step_count; i++) {
        ng_map_step s = p->steps[i];
        if (s.function == function && s.type == type && s.a == a && s.b == b && s.c == c)
            return NG_MAP_INPUTS + i;
    }
    if (p->step_count == NG_MAP_STEPS) return -1;
    p->steps[p->step_count] = (ng_map_step){function, type, a, b, c};
    return NG_MAP_INPUTS + p->step_count++;
}

int ng_add_step(ng_map_params *p, int function, ng_dtype type, const int arguments[3]) {
    int arity = ng_map_arity(function);
    return add(p, function, type, arguments[0], arguments[arity > 1], arguments[arity > 2 ? 2 : 0]);
}

/* Equal constants are not shared, or the steps would depend on their values, and a GPU would
 * compile new ones when those happen to meet. */
int ng_add_constant(ng_map_params *p, ng_dtype type, uint64_t bits) {
    int word = p->constant_count, words = (int)ng_dtype_size(type) / 4;
    if (word + words > NG_MAP_CONSTANTS) return -1;
    for (int i = 0; i < words; i++) p->constants[p->constant_count++] = (uint32_t)(bits >> 32 * i);
    return add(p, NG_MAP_CONSTANT, type, word, 0, 0);
}

int ng_add_cast(ng_map_params *p, ng_dtype from, ng_dtype to, int source) {
    return from == to ? source : add(p, NG_MAP_CAST, from, source, to, source);
}

int ng_add_rounding(ng_map_params *p, ng_dtype dtype, int source) {
    if (dtype == NG_U8)
        return ng_add_step(p, NG_MAP_AND, NG_I32,
                           (int[3]){source, ng_add_constant(p, NG_I32, 255)});
    return ng_dtype_size(dtype) == 2 ? ng_add_cast(p, NG_F32, dtype, source) : source;
}

int ng_add_steps_of(ng_map_params *p, const ng_map_params *other, const int *inputs) {
    int moved[NG_MAP_INPUTS + NG_MAP_STEPS];
    memcpy(moved, inputs, (size_t)other->input_count * sizeof *moved);
    for (int i = 0; i < other->step_count; i++) {
        ng_map_step s = other->steps[i];
        int *result = &moved[NG_MAP_INPUTS + i];
        if (s.function == NG_MAP_CONSTANT) {
            uint64_t high = ng_dtype_size(s.type) == 8 ? other->constants[s.a + 1] : 0;
            *result = ng_add_constant(p, s.type, high << 32 | other->constants[s.a]);
        } else if (s.function == NG_MAP_CAST) {
            *result = ng_add_cast(p, s.type, s.b, moved[s.a]);
        } else {
            *result =
                ng_add_step(p, s.function, s.type, (int[]){moved[s.a], moved[s.b], moved[s.c]});
        }
    }
    return moved[other->result];
}

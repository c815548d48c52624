/* Turns the terms of functions.c into the steps of one NG_OP_MAP. */
#include "formula.h"

#include <string.h>

#include "../steps.h"

#define LITERAL (-1) /* the type of a term's number, until it meets a value */
#define MOST_LITERALS NG_MAP_CONSTANTS

/* A complex number stays in two registers, `at` and `imaginary`, until it must be in one. */
typedef struct {
    ng_dtype type; /* a register's, bool or LITERAL */
    int at;        /* the register */
    float number;  /* of a literal */
    bool apart;
    int imaginary;
} value;

typedef struct {
    const ng_expression *expression;
    ng_steps *steps;
    ng_map_params *p;
    value leaves[NG_TERM_LEAVES], literals[MOST_LITERALS];
    unsigned leaves_read;
    int literal_count;
} builder;

static ng_dtype held_as(ng_dtype dtype) {
    return dtype == NG_BOOL ? dtype : ng_register_type(dtype);
}

static uint32_t float_bits(float number) {
    uint32_t bits;
    memcpy(&bits, &number, sizeof bits);
    return bits;
}

static value constant(ng_map_params *p, ng_dtype type, ng_value number) {
    float real = ng_real_of(number);
    uint64_t bits = (uint64_t)number.integer;
    if (type == NG_BOOL)
        bits = number.integer || number.number != 0 || number.imaginary != 0;
    else if (ng_is_inexact(type))
        bits = float_bits(real) | (uint64_t)float_bits((float)number.imaginary) << 32;
    else if (!number.integer)
        bits = (uint64_t)(int64_t)number.number;
    return (value){
        .type = type, .at = ng_add_constant(p, ng_register_type(type), bits), .number = real};
}

static value literal(builder *b, ng_dtype type, float number) {
    for (int i = 0; i < b->literal_count; i++)
        if (b->literals[i].type == type && b->literals[i].number == number) return b->literals[i];
    value made = constant(b->p, type, NG_NUMBER(number));
    if (b->literal_count < MOST_LITERALS) b->literals[b->literal_count++] = made;
    return made;
}

static value in_register(ng_dtype type, int at) { return (value){.type = type, .at = at}; }

static value step(builder *b, int function, ng_dtype type, ng_dtype result, value x, value y) {
    return in_register(result,
                       ng_add_step(b->p, function, ng_register_type(type), (int[3]){x.at, y.at}));
}

static value pair_of(value x, value y) { return (value){NG_C64, x.at, 0, true, y.at}; }

static int register_of(builder *b, value x) {
    return x.apart ? ng_add_step(b->p, NG_MAP_COMPLEX, NG_F32, (int[3]){x.at, x.imaginary}) : x.at;
}

/* NG_MAP_REAL or NG_MAP_IMAG. */
static value part_of(builder *b, int function, value x) {
    if (x.type != NG_C64) return function == NG_MAP_REAL ? x : literal(b, x.type, 0);
    if (x.apart) return in_register(NG_F32, function == NG_MAP_REAL ? x.at : x.imaginary);
    return step(b, function, NG_C64, NG_F32, x, x);
}

static value convert(builder *b, value x, ng_dtype type) {
    if (x.type == type) return x;
    if (type == NG_C64) {
        value real = convert(b, x, NG_F32);
        return pair_of(real, literal(b, NG_F32, 0));
    }
    if (x.type == LITERAL) return literal(b, type, x.number);
    if (x.type == NG_C64 && type == NG_BOOL)
        return step(b, NG_MAP_OR, type, type, convert(b, part_of(b, NG_MAP_REAL, x), type),
                    convert(b, part_of(b, NG_MAP_IMAG, x), type));
    if (x.type == NG_C64) return convert(b, part_of(b, NG_MAP_REAL, x), type);
    if (type == NG_BOOL) return step(b, NG_MAP_NOT_EQUAL, x.type, type, x, literal(b, x.type, 0));
    return in_register(type, ng_add_cast(b->p, ng_register_type(x.type), type, x.at));
}

/* An argument becomes an input or a constant when it is first needed. */
static value leaf(builder *b, int index) {
    if (b->leaves_read >> index & 1) return b->leaves[index];
    ng_value given = b->expression->leaves[index];
    ng_dtype type = b->expression->types[index];
    value x;
    if (given.tensor) {
        int at = 0;
        while (at < b->p->input_count && b->steps->operands.at[at] != given.tensor) at++;
        if (at == b->p->input_count) b->steps->operands.at[b->p->input_count++] = given.tensor;
        x = convert(b, in_register(held_as(given.tensor->dtype), at), held_as(type));
    } else {
        x = constant(b->p, held_as(type), given);
        if (b->expression->exact && ng_is_half(type)) x.at = ng_add_rounding(b->p, type, x.at);
    }
    b->leaves_read |= 1u << index;
    return b->leaves[index] = x;
}

static value evaluate(builder *b, const ng_term *term, const value *arguments);

static value primitive(builder *b, int function, ng_dtype type, const value *x) {
    if (function == NG_MAP_REAL || function == NG_MAP_IMAG) return part_of(b, function, x[0]);
    if (function == NG_MAP_COMPLEX) return pair_of(x[0], x[1]);
    if (type == NG_BOOL && function == NG_MAP_ADD) function = NG_MAP_OR;
    int registers[3];
    for (int i = 0; i < 3; i++) registers[i] = register_of(b, x[i]);
    int at = ng_add_step(b->p, function, ng_register_type(type), registers);
    if (function >= NG_MAP_EQUAL && function <= NG_MAP_AT_MOST) return in_register(NG_BOOL, at);
    return in_register(type, at);
}

static value apply(builder *b, int function, value *x) {
    if (function == NG_MAP_ACTIVATE || function == NG_MAP_ACTIVATE_SLOPE)
        function += b->expression->activation;
    const ng_function *f = &ng_functions[function];
    int first = function == NG_MAP_SELECT;
    ng_dtype type = LITERAL;
    for (int i = first; i < f->arity; i++)
        if (x[i].type != LITERAL) type = type == LITERAL ? x[i].type : ng_promote(type, x[i].type);
    if (type == LITERAL) type = NG_F32;
    bool tests_truth = function == NG_MAP_NOT_EQUAL && x[1].type == LITERAL && x[1].number == 0;
    if (tests_truth && type == NG_BOOL) return x[0];
    for (int i = 0; i < f->arity; i++) x[i] = convert(b, x[i], i < first ? NG_BOOL : type);
    const ng_term *special = type == NG_C64   ? f->of_complexes
                             : type == NG_F32 ? NULL
                                              : f->of_integers;
    if (!special && !f->formula) return primitive(b, function, type, x);
    return evaluate(b, special ? special : f->formula, x);
}

/* Without `arguments`, the leaves are the expression's own. */
static value evaluate(builder *b, const ng_term *term, const value *arguments) {
    int index = term->function - NG_TERM_A;
    if (term->function == NG_TERM_NUMBER) return (value){.type = LITERAL, .number = term->number};
    if (index >= 0) return arguments ? arguments[index] : leaf(b, index);
    value x[3] = {0};
    for (int i = 0; i < ng_functions[term->function].arity; i++)
        x[i] = evaluate(b, term->of[i], arguments);
    return apply(b, term->function, x);
}

static bool check_room(const ng_map_params *p) {
    return p->result >= 0 || ng_fail(NG_STATE_ERROR, "a formula does not fit one kernel");
}

bool ng_steps_of(const ng_expression *expression, ng_steps *steps) {
    if (ng_failed()) return false;
    *steps = (ng_steps){.node = {.op = NG_OP_MAP}};
    builder b = {.expression = expression, .steps = steps, .p = &steps->node.map};
    value result = evaluate(&b, expression->term, NULL);
    if (result.type == LITERAL) result = convert(&b, result, NG_F32);
    steps->type = result.type;
    b.p->result = register_of(&b, result);
    return check_room(b.p);
}

ng_tensor *ng_emit_steps(ng_steps *steps, ng_tensor *out) {
    if (ng_failed()) return NULL;
    builder b = {.steps = steps, .p = &steps->node.map};
    for (int j = 0; j < b.p->input_count; j++)
        if (!ng_check_broadcast(steps->operands.at[j], out->shape)) return NULL;
    b.p->result =
        register_of(&b, convert(&b, in_register(steps->type, b.p->result), held_as(out->dtype)));
    steps->operands.at[NG_MAP_OUT] = out;
    if (check_room(b.p)) ng_emit_loop(&steps->node, &steps->operands);
    return ng_failed() ? NULL : out;
}

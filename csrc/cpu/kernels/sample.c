/* NG_OP_SAMPLE. A task owns a stream. Nothing is sorted: top-k and top-p each find their threshold
 * by bisection over the bits of a float, with one pass over the row for each bit. */
#include <float.h>

#include "kernels.h"
#include "rows.h"

#define DRAW_RUN 256 /* tokens that the draw steps over at once */

static void penalize(float *logits, int64_t vocab, const uint32_t *seen, float penalty) {
    for (int64_t word = 0; word * 32 < vocab; word++) {
        for (uint32_t bits = seen[word]; bits; bits &= bits - 1) {
            int64_t id = word * 32 + __builtin_ctz(bits);
            if (id < vocab)
                logits[id] = logits[id] > 0 ? logits[id] / penalty : logits[id] * penalty;
        }
    }
}

/* Over the x that are at least `threshold`: their sum if `weighted`, else their number. */
INLINE float measure_from(const float *x, int64_t count, float threshold, bool weighted) {
    vec sums[CHAINS] = {0};
    FOR_CHAINS(count, {
        vec next = vec_fill_past(vec_load_some(x + i, left), left, NAN);
        sums[chain] += vec_select(next >= threshold, weighted ? next : vec_splat(1), vec_splat(0));
    });
    return chains_sum(sums);
}

static bool is_usable(const float *logits, int64_t vocab) {
    vec faults[CHAINS] = {0};
    FOR_CHAINS(vocab, {
        ivec sound = vec_load_some(logits + i, left) < INFINITY;
        faults[chain] += vec_select(sound, vec_splat(0), vec_splat(1));
    });
    return chains_sum(faults) == 0;
}

/* Floats in order of size: -inf is -INFINITY_RANK, 0 is 0 and inf is INFINITY_RANK. */
#define INFINITY_RANK 0x7F800000

static float float_of_rank(int64_t rank) {
    uint32_t bits = rank < 0 ? 0x80000000u | (uint32_t)-rank : (uint32_t)rank;
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* A threshold that keeps the fewest of the largest x whose measure reaches `goal`. */
INLINE float find_threshold(const float *x, int64_t count, float goal, bool weighted) {
    int64_t low = weighted ? 0 : -INFINITY_RANK, high = INFINITY_RANK;
    while (high - low > 1) {
        int64_t middle = low + (high - low) / 2;
        float measure = measure_from(x, count, float_of_rank(middle), weighted);
        if (!weighted && measure == goal) return float_of_rank(middle);
        *(measure >= goal ? &low : &high) = middle;
    }
    return float_of_rank(low);
}

static void replace_below(float *x, int64_t count, float threshold, float filler) {
    for (int64_t i = 0; i < count; i += LANES) {
        vec next = vec_load_some(x + i, count - i);
        vec_store_some(x + i, vec_select(next >= threshold, next, vec_splat(filler)), count - i);
    }
}

/* The first token at which the running sum passes `uniform` of the whole. */
static int32_t draw(const float *weights, int64_t vocab, float uniform) {
    double total = 0;
    for (int64_t at = 0; at < vocab; at += DRAW_RUN)
        total += row_sum(weights + at, NG_MIN(vocab - at, DRAW_RUN));
    double remaining = total * uniform;
    int64_t at = 0;
    for (; at + DRAW_RUN < vocab; at += DRAW_RUN) {
        float run = row_sum(weights + at, DRAW_RUN);
        if (run > remaining) break;
        remaining -= run;
    }
    /* If rounding leaves some over, the run's last kept token takes it. */
    int64_t token = 0;
    for (int64_t id = at; id < NG_MIN(at + DRAW_RUN, vocab) && remaining >= 0; id++) {
        if (weights[id] > 0) token = id;
        remaining -= weights[id];
    }
    return (int32_t)token;
}

static int32_t choose(float *logits, int64_t vocab, const ng_sampler *sampler) {
    float top = row_max(logits, vocab), sharpness = 1 / sampler->temperature;
    if (!isfinite(sharpness) || !isfinite(top)) {
        int32_t token = 0;
        while (token < vocab - 1 && logits[token] != top) token++;
        return token;
    }
    if (sampler->top_k > 0 && sampler->top_k < vocab) {
        float threshold = find_threshold(logits, vocab, (float)sampler->top_k, false);
        replace_below(logits, vocab, threshold, -INFINITY);
    }
    float *weights = logits; /* the largest is 1 */
    float total = row_exp(weights, logits, vocab, top, fmaxf(sharpness, FLT_MIN));
    float threshold = sampler->min_p;
    if (sampler->top_p < 1)
        threshold = fmaxf(threshold, find_threshold(weights, vocab, sampler->top_p * total, true));
    if (threshold > 0) replace_below(weights, vocab, fminf(threshold, 1), 0);
    return draw(weights, vocab, vec_uniform(random_key(sampler->seed, 0), sampler->drawn)[0]);
}

static void sample_streams(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    (void)worker;
    const ng_node *node = context;
    const ng_sample_params *p = &node->sample;
    int32_t *positions = operand(node, NG_SAMPLE_POSITIONS);
    int32_t *tokens = operand(node, NG_SAMPLE_TOKENS), *history = operand(node, NG_SAMPLE_HISTORY);
    for (int64_t b = begin; b < end; b++) {
        float *logits = advance(operand(node, NG_SAMPLE_LOGITS), b * p->vocab);
        ng_sampler *sampler = (ng_sampler *)operand(node, NG_SAMPLE_SAMPLERS) + b;
        uint32_t *seen = (uint32_t *)operand(node, NG_SAMPLE_SEEN) + b * ng_ceil_div(p->vocab, 32);
        bool usable = is_usable(logits, p->vocab);
        if (sampler->repetition_penalty != 1)
            penalize(logits, p->vocab, seen, sampler->repetition_penalty);
        int32_t token = usable ? choose(logits, p->vocab, sampler) : 0;
        tokens[b] = token;
        history[b * p->history_size + sampler->drawn % p->history_size] = usable ? token : -1;
        seen[token / 32] |= 1u << token % 32;
        sampler->drawn++;
        positions[b]++;
    }
}

void TIERED(sample)(const ng_node *node, ng_worker *caller) {
    ng_parallel(caller, sample_streams, node, node->sample.batch, ng_grain(4 * node->sample.vocab));
}

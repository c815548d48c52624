/* NG_OP_SAMPLE: one dispatch of spirv/sample.comp, or for a large vocabulary two. */
#include "lower_chunks.h"

#define MOST_BATCH 4
#define LONG_ROW 2048 /* chunks, beyond which a survey saves more than its dispatch costs */

/* Its specialisation constants. */
enum { THREADS, ALIGNED, BATCH, SEGMENTED, SURVEY };

bool ng_vk_lower_sample(ng_vk_lowering *lowering) {
    const ng_sample_params *p = &lowering->node->sample;
    const ng_operand *o = lowering->node->operands;
    int64_t chunks = ng_vk_chunks(p->vocab);
    /* Even a short row needs enough invocations to scan the filters' histogram quickly. */
    uint32_t threads = ng_vk_threads(lowering->caps, NG_MAX(chunks, 256));
    uint32_t surveyors = ng_vk_threads(lowering->caps, 256);
    int64_t segment_chunks = NG_MAX(surveyors, ng_ceil_div(chunks, threads));
    int64_t segments = ng_ceil_div(chunks, segment_chunks);
    ng_vk_dispatch draw = {
        .shader = NG_VK_VARIANT(lowering->caps, "sample"),
        .constants = {[THREADS] = threads,
                      [ALIGNED] = p->vocab % 4 == 0 || p->batch == 1,
                      [BATCH] = NG_MIN(ng_ceil_div(chunks, threads), MOST_BATCH)},
        .push = {p->batch, p->vocab, p->history_size, segments, segment_chunks},
        .full_subgroups = true};
    for (int i = 0; i <= NG_SAMPLE_HISTORY; i++) draw.bindings[i] = o[i];
    if (chunks <= LONG_ROW) return ng_vk_chunked(lowering, &draw, p->batch);

    draw.bindings[NG_SAMPLE_HISTORY + 1] = ng_vk_scratch(lowering, NG_F32, 4 * p->batch * segments);
    ng_vk_dispatch survey = draw;
    survey.constants[THREADS] = surveyors;
    survey.constants[BATCH] = NG_MIN(ng_ceil_div(segment_chunks, surveyors), MOST_BATCH);
    survey.constants[SURVEY] = draw.constants[SEGMENTED] = true;
    survey.groups[2] = (uint32_t)segments;
    return ng_vk_chunked(lowering, &survey, p->batch) && ng_vk_chunked(lowering, &draw, p->batch);
}

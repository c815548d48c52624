#include "sampling.h"

#include "../ops/checks.h"
#include "../program.h"

bool ng_sample(ng_tensor *logits, ng_streams s) {
    if (ng_failed() || !ng_check_ndim(logits, 2, 2, "logits") ||
        !ng_check_in_place(logits, NG_F32, "logits") || !ng_check_ndim(s.history, 2, 2, "history"))
        return false;
    ng_sample_params p = {ng_dim(logits, 0), ng_dim(logits, 1), ng_dim(s.history, 1)};
    return ng_check_records(s.samplers, p.batch, sizeof(ng_sampler), "samplers") &&
           ng_check_records(s.seen, p.batch, 4 * (size_t)ng_ceil_div(p.vocab, 32), "seen") &&
           ng_check_records(s.positions, p.batch, 4, "positions") &&
           ng_check_records(s.tokens, p.batch, 4, "tokens") &&
           ng_check_records(s.history, p.batch, 4 * (size_t)p.history_size, "history") &&
           ng_emit((ng_node){.op = NG_OP_SAMPLE, .sample = p},
                   (ng_operands){{[NG_SAMPLE_LOGITS] = logits,
                                  [NG_SAMPLE_SAMPLERS] = s.samplers,
                                  [NG_SAMPLE_SEEN] = s.seen,
                                  [NG_SAMPLE_POSITIONS] = s.positions,
                                  [NG_SAMPLE_TOKENS] = s.tokens,
                                  [NG_SAMPLE_HISTORY] = s.history}});
}

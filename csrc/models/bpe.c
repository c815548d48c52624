/* Encoding. A word's possible merges wait in a heap by rank and position, which gives the result of
 * one pass per merge in O(n log n). A word that was seen before is copied from the output. */
#include "bpe.h"

#include <stdlib.h>

enum { REMEMBERED_CHARACTERS = 1 << 22, MERGES_BETWEEN_INTERRUPT_CHECKS = 1 << 16 };

struct ng_bpe {
    ng_dict symbols;    /* by character */
    ng_dict first_rank; /* by pair of symbols */
    ng_merge *merges;
    int32_t *next_rank; /* of the same pair, or -1: the browser library may list a pair again */
    int32_t unknown;
};

ng_bpe *ng_bpe_new(ng_text alphabet, const int32_t *symbols, int32_t unknown,
                   const ng_merge *merges, int32_t merge_count) {
    ng_bpe *bpe = ng_calloc(1, sizeof *bpe);
    if (!bpe) return NULL;
    bpe->unknown = unknown;
    bpe->merges = ng_calloc((size_t)merge_count + 1, sizeof(ng_merge));
    bpe->next_rank = ng_calloc((size_t)merge_count + 1, sizeof(int32_t));
    bool ok = bpe->merges && bpe->next_rank;
    for (size_t i = 0; ok && i < alphabet.length; i++)
        ok = ng_dict_set(&bpe->symbols, ng_text_at(alphabet, i), symbols[i]);
    for (int32_t rank = merge_count - 1; ok && rank >= 0; rank--) {
        uint64_t pair = ng_key(merges[rank].left, merges[rank].right);
        bpe->merges[rank] = merges[rank];
        bpe->next_rank[rank] = ng_dict_get(&bpe->first_rank, pair);
        ok = ng_dict_set(&bpe->first_rank, pair, rank);
    }
    if (ok) return bpe;
    ng_bpe_free(bpe);
    return NULL;
}

void ng_bpe_free(ng_bpe *bpe) {
    if (!bpe) return;
    free(bpe->symbols.slots);
    free(bpe->first_rank.slots);
    free(bpe->merges);
    free(bpe->next_rank);
    free(bpe);
}

typedef struct {
    size_t start, end;
} span;

typedef struct {
    const ng_bpe *bpe;
    ng_ints *output;
    ng_words seen;
    NG_LIST(span) spans; /* where in the output each word of `seen` first went */
    NG_LIST(ng_link) links;
    ng_heap queue;
} encoder;

/* Queues the first merge after rank `done` that joins the link at `at` to the next. */
static bool queue_merge(encoder *e, int32_t at, int32_t done) {
    const ng_link *links = e->links.items;
    if (at < 0 || links[at].next < 0) return true;
    uint64_t pair = ng_key(links[at].symbol, links[links[at].next].symbol);
    int32_t rank = ng_dict_get(&e->bpe->first_rank, pair);
    while (rank >= 0 && rank <= done) rank = e->bpe->next_rank[rank];
    return rank < 0 || ng_heap_push(&e->queue, ng_key(rank, at));
}

static bool link_characters(encoder *e, ng_text word) {
    int32_t length = (int32_t)word.length;
    e->links.count = 0;
    for (int32_t i = 0; i < length; i++) {
        int32_t symbol = ng_dict_get(&e->bpe->symbols, ng_text_at(word, i));
        ng_link link = {symbol < 0 ? e->bpe->unknown : symbol, i - 1, i + 1 < length ? i + 1 : -1};
        if (!NG_PUSH(e->links, link)) return false;
    }
    for (int32_t i = 0; i < length; i++)
        if (!queue_merge(e, i, -1)) return false;
    return true;
}

static bool merge_word(encoder *e, ng_text word) {
    if (!link_characters(e, word)) return false;
    ng_link *links = e->links.items;
    for (size_t step = 1; e->queue.count; step++) {
        if (step % MERGES_BETWEEN_INTERRUPT_CHECKS == 0 && ng_interrupted()) return false;
        uint64_t key = ng_heap_pop(&e->queue);
        int32_t rank = (int32_t)(key >> 32), at = (int32_t)(key & UINT32_MAX);
        if (!ng_links_match(links, at, e->bpe->merges[rank])) continue;
        ng_links_join(links, at, e->bpe->merges[rank].result);
        if (!queue_merge(e, links[at].previous, rank) || !queue_merge(e, at, rank)) return false;
    }
    for (int32_t at = 0; at >= 0; at = links[at].next)
        if (!NG_PUSH(*e->output, links[at].symbol)) return false;
    return true;
}

static bool encode_word(void *context, ng_text word) {
    encoder *e = context;
    if (e->seen.characters.count > REMEMBERED_CHARACTERS) {
        ng_words_clear(&e->seen);
        e->spans.count = 0;
    }
    int32_t index = ng_words_add(&e->seen, word);
    if (index < 0) return false;
    if ((size_t)index == e->spans.count) {
        size_t start = e->output->count;
        return merge_word(e, word) && NG_PUSH(e->spans, (span){start, e->output->count});
    }
    for (span copy = e->spans.items[index]; copy.start < copy.end; copy.start++)
        if (!NG_PUSH(*e->output, e->output->items[copy.start])) return false;
    return true;
}

bool ng_bpe_encode(const ng_bpe *bpe, ng_text text, ng_text separators, ng_ints *symbols) {
    encoder e = {.bpe = bpe, .output = symbols};
    bool ok = ng_text_split(text, separators, encode_word, &e);
    ng_words_clear(&e.seen);
    free(e.spans.items);
    free(e.links.items);
    free(e.queue.items);
    return ok;
}

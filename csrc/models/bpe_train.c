/* Training. The distinct words lie end to end as linked lists, and each pair of symbols knows its
 * count and where it has been seen, so a merge costs only as much as its occurrences. */
#include "bpe.h"

#include <stdlib.h>

typedef struct {
    int32_t left, right;
    int64_t count;     /* weighted by word frequency */
    ng_ints positions; /* ascending; later merges may have taken some away */
} pair;

typedef struct {
    ng_link *links;
    int64_t *weights; /* the frequency of each link's word */
    NG_LIST(pair) pairs;
    ng_dict pair_index;
    ng_heap queue; /* by count when queued; counts only fall after that */
    size_t queued; /* pairs before this index have entered the queue */
} trainer;

static uint64_t key_at(const trainer *t, int32_t at) {
    return ng_key(t->links[at].symbol, t->links[t->links[at].next].symbol);
}

static bool starts_pair(const trainer *t, int32_t at) { return at >= 0 && t->links[at].next >= 0; }

static bool count_pair(trainer *t, int32_t at) {
    if (!starts_pair(t, at)) return true;
    int32_t index = ng_dict_get(&t->pair_index, key_at(t, at));
    if (index < 0) {
        if (t->pairs.count == INT32_MAX)
            return ng_fail(NG_VALUE_ERROR, "the text has more than %d pairs", INT32_MAX);
        index = (int32_t)t->pairs.count;
        pair first = {.left = t->links[at].symbol, .right = t->links[t->links[at].next].symbol};
        if (!NG_PUSH(t->pairs, first) || !ng_dict_set(&t->pair_index, key_at(t, at), index))
            return false;
    }
    t->pairs.items[index].count += t->weights[at];
    return NG_PUSH(t->pairs.items[index].positions, at);
}

static void discount_pair(trainer *t, int32_t at) {
    if (starts_pair(t, at))
        t->pairs.items[ng_dict_get(&t->pair_index, key_at(t, at))].count -= t->weights[at];
}

static bool link_words(trainer *t, const ng_words *words, ng_text alphabet) {
    ng_dict symbols = {0};
    t->links = ng_calloc(words->characters.count + 1, sizeof *t->links);
    t->weights = ng_calloc(words->characters.count + 1, sizeof *t->weights);
    bool ok = t->links && t->weights;
    for (size_t i = 0; ok && i < alphabet.length; i++)
        ok = ng_dict_set(&symbols, ng_text_at(alphabet, i), (int32_t)i);
    for (size_t w = 0; ok && w < words->list.count; w++) {
        ng_word word = words->list.items[w];
        int32_t last = word.start + word.length - 1;
        for (int32_t at = word.start; at <= last; at++) {
            t->links[at] = (ng_link){ng_dict_get(&symbols, words->characters.items[at]),
                                     at > word.start ? at - 1 : -1, at < last ? at + 1 : -1};
            t->weights[at] = word.count;
        }
        for (int32_t at = word.start; ok && at < last; at++) ok = count_pair(t, at);
    }
    free(symbols.slots);
    return ok;
}

/* The most frequent pair comes first; of equals, the one that was seen first. */
static uint64_t priority(const trainer *t, size_t index) {
    return ng_key(UINT32_MAX - NG_MIN(t->pairs.items[index].count, UINT32_MAX), index);
}

static bool queue_pair(trainer *t, size_t index) {
    return t->pairs.items[index].count == 0 || ng_heap_push(&t->queue, priority(t, index));
}

/* Sets `best` to the index of the most frequent pair, or to -1 if there is none left. */
static bool find_best(trainer *t, int32_t *best) {
    for (; t->queued < t->pairs.count; t->queued++)
        if (!queue_pair(t, t->queued)) return false;
    while (t->queue.count) {
        uint64_t key = ng_heap_pop(&t->queue);
        *best = (int32_t)(key & UINT32_MAX);
        if (key == priority(t, *best)) return true;
        if (!queue_pair(t, *best)) return false;
    }
    *best = -1;
    return true;
}

static bool merge_pair(trainer *t, int32_t index, int32_t result) {
    pair merged = t->pairs.items[index];
    t->pairs.items[index].positions = (ng_ints){0};
    ng_merge merge = {merged.left, merged.right, result};
    bool ok = true;
    for (size_t i = 0; ok && i < merged.positions.count; i++) {
        int32_t at = merged.positions.items[i];
        if (!ng_links_match(t->links, at, merge)) continue;
        discount_pair(t, t->links[at].previous);
        discount_pair(t, at);
        discount_pair(t, t->links[at].next);
        ng_links_join(t->links, at, result);
        ok = count_pair(t, t->links[at].previous) && count_pair(t, at);
    }
    free(merged.positions.items);
    return ok;
}

bool ng_bpe_train(const ng_words *words, ng_text alphabet, int32_t merge_count, ng_ints *pairs) {
    trainer t = {0};
    bool ok = link_words(&t, words, alphabet);
    for (int32_t rank = 0; ok && rank < merge_count; rank++) {
        int32_t best = -1;
        ok = !ng_interrupted() && find_best(&t, &best);
        if (!ok || best < 0) break;
        ok = NG_PUSH(*pairs, t.pairs.items[best].left) &&
             NG_PUSH(*pairs, t.pairs.items[best].right) &&
             merge_pair(&t, best, (int32_t)alphabet.length + rank);
    }
    for (size_t i = 0; i < t.pairs.count; i++) free(t.pairs.items[i].positions.items);
    free(t.pairs.items);
    free(t.pair_index.slots);
    free(t.queue.items);
    free(t.links);
    free(t.weights);
    return ok;
}

/* Byte-pair encoding over code points: applying merges (bpe.c) and learning them (bpe_train.c). */
#ifndef NG_MODELS_BPE_H
#define NG_MODELS_BPE_H

#include "text.h"

typedef struct {
    int32_t left, right, result;
} ng_merge;

/* One symbol of a word, as a link of a list. Absent neighbours and absorbed symbols are -1. */
typedef struct {
    int32_t symbol, previous, next;
} ng_link;

/* Whether the link at `at` and the next are the two sides of a merge. */
static inline bool ng_links_match(const ng_link *links, int32_t at, ng_merge merge) {
    return links[at].symbol == merge.left && links[at].next >= 0 &&
           links[links[at].next].symbol == merge.right;
}

/* Makes the link at `at` absorb the next, and become `symbol`. */
static inline void ng_links_join(ng_link *links, int32_t at, int32_t symbol) {
    ng_link *absorbed = &links[links[at].next];
    absorbed->symbol = -1;
    links[at].symbol = symbol;
    links[at].next = absorbed->next;
    if (absorbed->next >= 0) links[absorbed->next].previous = at;
}

typedef struct ng_bpe ng_bpe;

/* Character i of `alphabet` is symbols[i], and any other is `unknown`, which no merge may use.
 * The result never changes, so threads may share it. */
ng_bpe *ng_bpe_new(ng_text alphabet, const int32_t *symbols, int32_t unknown,
                   const ng_merge *merges, int32_t merge_count);
void ng_bpe_free(ng_bpe *bpe);

/* Appends each word's symbols, after every merge has passed over it once, in order. */
bool ng_bpe_encode(const ng_bpe *bpe, ng_text text, ng_text separators, ng_ints *symbols);

/* Appends the left and right symbols of up to `merge_count` merges, each of the pair that is then
 * the most frequent. Symbol i is character i of `alphabet`, which has every character of the
 * words; the merges' results are numbered on from there. */
bool ng_bpe_train(const ng_words *words, ng_text alphabet, int32_t merge_count, ng_ints *pairs);

#endif

/* Text as the tokenisers see it: its characters, its words, and a table of distinct words. */
#ifndef NG_MODELS_TEXT_H
#define NG_MODELS_TEXT_H

#include "../base.h"
#include "tables.h"

/* Code points of `width` bytes each: 1, 2 or 4. */
typedef struct {
    const void *data;
    size_t length;
    int width;
} ng_text;

typedef NG_LIST(int32_t) ng_ints;

static inline int32_t ng_text_at(ng_text text, size_t i) {
    return text.width == 1   ? ((const uint8_t *)text.data)[i]
           : text.width == 2 ? ((const uint16_t *)text.data)[i]
                             : ((const int32_t *)text.data)[i];
}

/* Appends the distinct code points in order of first appearance. */
bool ng_text_alphabet(ng_text text, ng_ints *alphabet);

/* The character tokeniser: appends table[unit] for each UTF-16 code unit. */
#define NG_CODE_UNITS 0x10000
bool ng_text_encode_units(ng_text text, const int32_t table[NG_CODE_UNITS], ng_ints *ids);

/* Calls `visit` on each word until it fails. A word is a run of one separator, or else of other
 * characters, where the last space of a run of spaces starts the next word. */
typedef bool (*ng_word_visitor)(void *context, ng_text word);
bool ng_text_split(ng_text text, ng_text separators, ng_word_visitor visit, void *context);

typedef struct {
    int32_t start, length; /* in ng_words.characters */
    int64_t count;         /* how often it has been added */
} ng_word;

/* Distinct words in order of first appearance. It starts zeroed. */
typedef struct {
    NG_LIST(ng_word) list;
    ng_ints characters;
    ng_dict by_hash;
} ng_words;

/* Counts one more of a word and returns its index, or -1 on failure. */
int32_t ng_words_add(ng_words *words, ng_text word);
void ng_words_clear(ng_words *words);

#endif

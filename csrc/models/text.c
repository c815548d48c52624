#include "text.h"

#include <stdlib.h>

enum { WORDS_BETWEEN_INTERRUPT_CHECKS = 1 << 14 };

/* A set of the code points that text of this width can hold, one bit each. */
static uint8_t *new_set(int width) {
    return ng_calloc((width == 1 ? 0x100 : width == 2 ? 0x10000 : 0x110000) / 8, 1);
}

static inline bool in_set(const uint8_t *set, int32_t c) { return set[c >> 3] >> (c & 7) & 1; }
static inline void add_to_set(uint8_t *set, int32_t c) { set[c >> 3] |= 1 << (c & 7); }

bool ng_text_alphabet(ng_text text, ng_ints *alphabet) {
    uint8_t *seen = new_set(text.width);
    bool ok = seen;
    for (size_t i = 0; ok && i < text.length; i++) {
        int32_t c = ng_text_at(text, i);
        if (in_set(seen, c)) continue;
        add_to_set(seen, c);
        ok = NG_PUSH(*alphabet, c);
    }
    free(seen);
    return ok;
}

bool ng_text_encode_units(ng_text text, const int32_t table[NG_CODE_UNITS], ng_ints *ids) {
    size_t count = ids->count + text.length;
    for (size_t i = 0; text.width == 4 && i < text.length; i++)
        count += ng_text_at(text, i) >= NG_CODE_UNITS;
    if (!ng_reserve((void *)&ids->items, &ids->capacity, count, sizeof(int32_t))) return false;
    for (size_t i = 0; i < text.length; i++) {
        int32_t c = ng_text_at(text, i);
        if (c >= NG_CODE_UNITS) {
            ids->items[ids->count++] = table[0xD800 + ((c - NG_CODE_UNITS) >> 10)];
            c = 0xDC00 + (c & 0x3FF);
        }
        ids->items[ids->count++] = table[c];
    }
    return true;
}

static size_t word_end(ng_text text, const uint8_t *separators, size_t start) {
    int32_t first = ng_text_at(text, start);
    size_t i = start + 1;
    if (in_set(separators, first)) {
        while (i < text.length && ng_text_at(text, i) == first) i++;
        return i;
    }
    for (; i < text.length; i++) {
        int32_t c = ng_text_at(text, i);
        if (c == ' ' ? i + 1 == text.length || ng_text_at(text, i + 1) != ' '
                     : in_set(separators, c))
            break;
    }
    return i;
}

bool ng_text_split(ng_text text, ng_text separators, ng_word_visitor visit, void *context) {
    uint8_t *set = new_set(NG_MAX(text.width, separators.width));
    if (!set) return false;
    for (size_t i = 0; i < separators.length; i++) add_to_set(set, ng_text_at(separators, i));
    bool ok = true;
    for (size_t start = 0, words = 1; ok && start < text.length; words++) {
        size_t end = word_end(text, set, start);
        ng_text word = {(const char *)text.data + start * text.width, end - start, text.width};
        ok = visit(context, word) && (words % WORDS_BETWEEN_INTERRUPT_CHECKS || !ng_interrupted());
        start = end;
    }
    free(set);
    return ok;
}

static bool is_word(const ng_words *words, int32_t index, ng_text word) {
    const ng_word *known = &words->list.items[index];
    if ((size_t)known->length != word.length) return false;
    const int32_t *characters = words->characters.items + known->start;
    for (size_t i = 0; i < word.length; i++)
        if (characters[i] != ng_text_at(word, i)) return false;
    return true;
}

static bool append_word(ng_words *words, ng_text word) {
    size_t start = words->characters.count;
    if (start + word.length > INT32_MAX)
        return ng_fail(NG_VALUE_ERROR, "the text's distinct words have more than %d characters",
                       INT32_MAX);
    for (size_t i = 0; i < word.length; i++)
        if (!NG_PUSH(words->characters, ng_text_at(word, i))) return false;
    return NG_PUSH(words->list, (ng_word){(int32_t)start, (int32_t)word.length, 1});
}

int32_t ng_words_add(ng_words *words, ng_text word) {
    uint64_t hash = 0xCBF29CE484222325U; /* FNV-1a */
    for (size_t i = 0; i < word.length; i++) hash = (hash ^ ng_text_at(word, i)) * 0x100000001B3U;
    /* A word whose hash is taken by another uses the next one. */
    for (int32_t index; (index = ng_dict_get(&words->by_hash, hash)) >= 0; hash++) {
        if (!is_word(words, index, word)) continue;
        words->list.items[index].count++;
        return index;
    }
    int32_t index = (int32_t)words->list.count;
    return append_word(words, word) && ng_dict_set(&words->by_hash, hash, index) ? index : -1;
}

void ng_words_clear(ng_words *words) {
    free(words->list.items);
    free(words->characters.items);
    free(words->by_hash.slots);
    *words = (ng_words){0};
}

/* The hash map and the heap that the tokenisers work with. Both start zeroed. */
#ifndef NG_MODELS_TABLES_H
#define NG_MODELS_TABLES_H

#include "../base.h"

typedef struct {
    uint64_t key;
    int32_t value;
    bool used;
} ng_dict_slot;

/* 64-bit keys to indices, by linear probing. Release it with free(dict.slots). */
typedef struct {
    ng_dict_slot *slots;
    size_t count, capacity;
} ng_dict;

/* Where a key is, or would go. The dict must have slots. */
static inline ng_dict_slot *ng_dict_probe(const ng_dict *dict, uint64_t key) {
    size_t i = (key ^ key >> 29) * 0x9E3779B97F4A7C15U >> 32;
    for (;; i++) {
        ng_dict_slot *slot = &dict->slots[i & (dict->capacity - 1)];
        if (!slot->used || slot->key == key) return slot;
    }
}

/* The key's value, or -1. */
static inline int32_t ng_dict_get(const ng_dict *dict, uint64_t key) {
    const ng_dict_slot *slot = dict->count ? ng_dict_probe(dict, key) : NULL;
    return slot && slot->used ? slot->value : -1;
}

bool ng_dict_set(ng_dict *dict, uint64_t key, int32_t value);

/* A key that sorts by `high` and then by `low`. */
static inline uint64_t ng_key(uint32_t high, uint32_t low) { return (uint64_t)high << 32 | low; }

/* A min-heap. Release it with free(heap.items). */
typedef NG_LIST(uint64_t) ng_heap;
bool ng_heap_push(ng_heap *heap, uint64_t key);
uint64_t ng_heap_pop(ng_heap *heap);

#endif

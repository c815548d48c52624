#include "tables.h"

#include <stdlib.h>

static bool grow(ng_dict *dict) {
    ng_dict larger = {.count = dict->count, .capacity = NG_MAX(64, 2 * dict->capacity)};
    larger.slots = ng_calloc(larger.capacity, sizeof(ng_dict_slot));
    if (!larger.slots) return false;
    for (size_t i = 0; i < dict->capacity; i++)
        if (dict->slots[i].used) *ng_dict_probe(&larger, dict->slots[i].key) = dict->slots[i];
    free(dict->slots);
    *dict = larger;
    return true;
}

bool ng_dict_set(ng_dict *dict, uint64_t key, int32_t value) {
    if (2 * dict->count >= dict->capacity && !grow(dict)) return false;
    ng_dict_slot *slot = ng_dict_probe(dict, key);
    dict->count += !slot->used;
    *slot = (ng_dict_slot){key, value, true};
    return true;
}

bool ng_heap_push(ng_heap *heap, uint64_t key) {
    if (!NG_PUSH(*heap, key)) return false;
    size_t i = heap->count - 1;
    for (; i > 0 && heap->items[(i - 1) / 2] > key; i = (i - 1) / 2)
        heap->items[i] = heap->items[(i - 1) / 2];
    heap->items[i] = key;
    return true;
}

uint64_t ng_heap_pop(ng_heap *heap) {
    uint64_t *items = heap->items;
    uint64_t least = items[0], last = items[--heap->count];
    size_t i = 0;
    for (size_t child = 1; child < heap->count; i = child, child = 2 * i + 1) {
        child += child + 1 < heap->count && items[child + 1] < items[child];
        if (last <= items[child]) break;
        items[i] = items[child];
    }
    items[i] = last;
    return least;
}

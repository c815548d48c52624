#include "tables.h"

#include <stdlib.h>

static bool grow(ng_map *map) {
    ng_map larger = {.count = map->count, .capacity = NG_MAX(64, 2 * map->capacity)};
    larger.slots = ng_calloc(larger.capacity, sizeof(ng_map_slot));
    if (!larger.slots) return false;
    for (size_t i = 0; i < map->capacity; i++)
        if (map->slots[i].used) *ng_map_probe(&larger, map->slots[i].key) = map->slots[i];
    free(map->slots);
    *map = larger;
    return true;
}

bool ng_map_set(ng_map *map, uint64_t key, int32_t value) {
    if (2 * map->count >= map->capacity && !grow(map)) return false;
    ng_map_slot *slot = ng_map_probe(map, key);
    map->count += !slot->used;
    *slot = (ng_map_slot){key, value, true};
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

/* NG_OP_SORT and NG_OP_SEARCH, both on integer keys that are ordered as the elements are.
 *
 * A short row is sorted by counting the keys before each. A few elements of a long row are picked
 * with a heap. Otherwise it is a radix sort, from the lowest digit, of records that hold 32 bits of
 * the key above the position. A task owns whole rows, or one part of a long row in each pass. */
#include "kernels.h"

#define SHORT_ROW (8 * LANES)
#define LONG_ROW (1 << 17) /* worth wide digits, and worth sharing between threads */
#define WIDE_DIGIT 11
#define MOST_PARTS 32
#define BLOCK 256 /* keys that are made at a time */

/* The zeros are equal, and so are all NaNs. `infinity` is that number's bits. */
INLINE int32_t float_key(int32_t bits, int32_t infinity) {
    int32_t size = bits & INT32_MAX;
    return size > infinity ? INT32_MAX : bits < 0 ? -size : size;
}

/* The keys of `count` elements from `start` on, with the bits of `flip` inverted. */
static void make_keys(int64_t *keys, const void *x, ng_dtype dtype, int64_t start, int64_t count,
                      int64_t flip) {
    const void *from = element_at(x, dtype, start);
#define EACH(type, key)                                                                            \
    for (int64_t i = 0; i < count; i++) {                                                          \
        type element = ((const type *)from)[i];                                                    \
        keys[i] = (key) ^ flip;                                                                    \
    }                                                                                              \
    break
    switch (dtype) {
    case NG_F32: EACH(int32_t, float_key(element, 0x7F800000));
    case NG_F16: EACH(int16_t, float_key(element * 65536, 0x7C000000));
    case NG_BF16: EACH(int16_t, float_key(element * 65536, 0x7F800000));
    case NG_I32: EACH(int32_t, element);
    case NG_I64: EACH(int64_t, element);
    default: EACH(uint8_t, element);
    }
}

typedef struct {
    const void *x;
    ng_dtype dtype;
    int64_t n, keep, flip;
    int64_t *out;
} row;

static void sort_by_counting(const row *r) {
    int64_t keys[SHORT_ROW], n = r->n;
    make_keys(keys, r->x, r->dtype, 0, n, r->flip);
    int64_t ranks[SHORT_ROW] = {0}, padded = ng_round_up(n, LANES / 2);
    for (int64_t i = n; i < padded; i++) keys[i] = 0;
    for (int64_t j = 0; j < n; j++)
        for (int64_t i = 0; i < padded; i++)
            ranks[i] += (keys[j] < keys[i]) | ((keys[j] == keys[i]) & (j < i));
    for (int64_t i = 0; i < n; i++)
        if (ranks[i] < r->keep) r->out[ranks[i]] = i;
}

typedef struct {
    int64_t key, position;
} entry;

INLINE bool comes_after(entry a, entry b) {
    return (a.key > b.key) | ((a.key == b.key) & (a.position > b.position));
}

/* Puts `next` in the place of the top, which is the entry that comes last. */
static void replace_top(entry *heap, int64_t size, entry next) {
    int64_t at = 0;
    for (int64_t child = 1; child < size; at = child, child = 2 * child + 1) {
        child += child + 1 < size && comes_after(heap[child + 1], heap[child]);
        if (!comes_after(heap[child], next)) break;
        heap[at] = heap[child];
    }
    heap[at] = next;
}

static void pick_with_heap(const row *r, entry *heap) {
    for (int64_t i = 0; i < r->keep; i++) heap[i] = (entry){INT64_MAX, INT64_MAX};
    for (int64_t start = 0, keys[BLOCK]; start < r->n; start += BLOCK) {
        int64_t count = NG_MIN(r->n - start, BLOCK), least = INT64_MAX;
        make_keys(keys, r->x, r->dtype, start, count, r->flip);
        for (int64_t i = 0; i < count; i++) least = NG_MIN(least, keys[i]);
        for (int64_t i = 0; least <= heap->key && i < count; i++)
            if (keys[i] <= heap->key && comes_after(*heap, (entry){keys[i], start + i}))
                replace_top(heap, r->keep, (entry){keys[i], start + i});
    }
    for (int64_t size = r->keep; size-- > 0;) {
        r->out[size] = heap->position;
        replace_top(heap, size, heap[size]);
    }
}

typedef struct {
    row r;
    ng_worker *caller; /* NULL inside a task */
    int64_t parts;
    int bits, shift; /* of the digit */
    uint64_t *from, *to;
    uint32_t *counts; /* [parts, digits]; then where each part's next record with the digit goes */
    uint64_t *differing; /* for each part, the bits in which a key differs from the row's first */
} radix_sort;

static void in_parts(const radix_sort *s, ng_task *task) {
    if (s->parts > 1)
        ng_parallel(s->caller, task, s, s->parts, 1);
    else
        task(s, 0, 1, NULL);
}

/* Defines a task that runs its statements for each part, with records `first` to before `last`. */
#define PART_TASK(name, ...)                                                                       \
    static void name(const void *context, int64_t begin, int64_t end, ng_worker *worker) {         \
        (void)worker;                                                                              \
        const radix_sort s = *(const radix_sort *)context;                                         \
        for (int64_t part = begin; part < end; part++) {                                           \
            int64_t first = s.r.n * part / s.parts, last = s.r.n * (part + 1) / s.parts;           \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }

INLINE uint32_t digit_of(const radix_sort *s, uint64_t record) {
    return (uint32_t)(record >> s->shift) & ((1u << s->bits) - 1);
}

/* Keys that fit 32 bits become unsigned, so that they need no second round. */
INLINE uint64_t biased(const row *r, int64_t key) {
    return (uint64_t)key + (r->dtype == NG_I64 ? (uint64_t)1 << 63 : (uint64_t)1 << 31);
}

PART_TASK(make_records, {
    int64_t keys[BLOCK];
    make_keys(keys, s.r.x, s.r.dtype, 0, 1, s.r.flip);
    uint64_t reference = biased(&s.r, keys[0]), differing = 0;
    for (int64_t start = first; start < last; start += BLOCK) {
        int64_t count = NG_MIN(last - start, BLOCK);
        make_keys(keys, s.r.x, s.r.dtype, start, count, s.r.flip);
        for (int64_t i = 0; i < count; i++) {
            differing |= biased(&s.r, keys[i]) ^ reference;
            s.from[start + i] = biased(&s.r, keys[i]) << 32 | (uint64_t)(start + i);
        }
    }
    s.differing[part] = differing;
})

PART_TASK(take_upper_keys, {
    for (int64_t i = first; i < last; i++) {
        uint32_t position = (uint32_t)s.from[i];
        uint64_t key = biased(&s.r, ((const int64_t *)s.r.x)[position] ^ s.r.flip);
        s.from[i] = key >> 32 << 32 | position;
    }
})

PART_TASK(count_digits, {
    uint32_t *counts = memset(s.counts + (part << s.bits), 0, sizeof *counts << s.bits);
    for (int64_t i = first; i < last; i++) counts[digit_of(&s, s.from[i])]++;
})

PART_TASK(move_records, {
    uint32_t *places = s.counts + (part << s.bits);
    for (int64_t i = first; i < last; i++) s.to[places[digit_of(&s, s.from[i])]++] = s.from[i];
})

PART_TASK(store_positions, {
    for (int64_t i = first; i < NG_MIN(last, s.r.keep); i++) s.r.out[i] = (uint32_t)s.from[i];
})

/* By the records' upper halves, which differ in no other bits than these. */
static void sort_records(radix_sort *s, uint32_t differing) {
    for (int low = 0; low < 32; low += s->bits) {
        s->shift = 32 + low;
        if (!digit_of(s, (uint64_t)differing << 32)) continue;
        in_parts(s, count_digits);
        for (uint32_t digit = 0, place = 0; digit < 1u << s->bits; digit++) {
            for (int64_t part = 0; part < s->parts; part++) {
                uint32_t *count = &s->counts[(part << s->bits) + digit], here = *count;
                *count = place;
                place += here;
            }
        }
        in_parts(s, move_records);
        uint64_t *moved = s->to;
        s->to = s->from;
        s->from = moved;
    }
}

/* If all of the row is kept, its output serves as one of the two arrays of records. */
static int64_t spare_records(const ng_sort_params *p) { return p->keep == p->n ? p->n : 2 * p->n; }

static void sort_by_radix(const row *r, uint64_t *spare, ng_worker *worker, bool shared) {
    uint64_t differing[MOST_PARTS];
    radix_sort s = {.r = *r,
                    .caller = worker,
                    .parts = shared ? NG_MIN(ng_pool_size(), MOST_PARTS) : 1,
                    .bits = r->n >= 4096 ? WIDE_DIGIT : 8,
                    .from = spare,
                    .to = r->keep == r->n ? (uint64_t *)r->out : spare + r->n,
                    .counts = (uint32_t *)worker->workspace,
                    .differing = differing};
    in_parts(&s, make_records);
    for (int64_t part = 1; part < s.parts; part++) differing[0] |= differing[part];
    sort_records(&s, (uint32_t)differing[0]);
    if (differing[0] >> 32) {
        in_parts(&s, take_upper_keys);
        sort_records(&s, (uint32_t)(differing[0] >> 32));
    }
    in_parts(&s, store_positions);
}

static bool uses_heap(const ng_sort_params *p) {
    return p->keep <= p->n / 64 && p->keep <= NG_WORKSPACE_FLOATS / 4;
}

static bool shares_rows(const ng_sort_params *p) {
    return p->n >= LONG_ROW && p->rows < 2 * (int64_t)ng_pool_size() && !uses_heap(p);
}

/* Each thread has its own spare records, unless they work on a row together. */
size_t TIERED(sort_scratch)(const ng_node *node) {
    const ng_sort_params *p = &node->sort;
    if (p->n <= SHORT_ROW || uses_heap(p)) return 0;
    int64_t owners = shares_rows(p) || p->rows == 1 ? 1 : ng_pool_size();
    return (size_t)(owners * spare_records(p)) * sizeof(uint64_t);
}

static void sort_rows(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    const ng_node *node = context;
    const ng_sort_params *p = &node->sort;
    ng_dtype dtype = dtype_of(node, NG_SORT_X);
    int64_t *out = operand(node, NG_SORT_OUT);
    int64_t owner = shares_rows(p) || p->rows == 1 ? 0 : worker->index;
    for (int64_t i = begin; i < end; i++) {
        row r = {element_at(operand(node, NG_SORT_X), dtype, i * p->n),
                 dtype,
                 p->n,
                 p->keep,
                 -(int64_t)p->descending,
                 out + i * p->keep};
        if (uses_heap(p))
            pick_with_heap(&r, (entry *)worker->workspace);
        else if (p->n <= SHORT_ROW)
            sort_by_counting(&r);
        else
            sort_by_radix(&r, (uint64_t *)scratch_of(node) + owner * spare_records(p), worker,
                          shares_rows(p));
    }
}

void TIERED(sort)(const ng_node *node, ng_worker *caller) {
    const ng_sort_params *p = &node->sort;
    if (shares_rows(p))
        sort_rows(node, 0, p->rows, caller);
    else
        ng_parallel(caller, sort_rows, node, p->rows, ng_grain(8 * p->n));
}

/* A block's searches go down in step, so that their loads overlap. */
static void search_items(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    (void)worker;
    const ng_node *node = context;
    const ng_search_params *p = &node->search;
    ng_dtype dtype = dtype_of(node, NG_SEARCH_X);
    const char *sorted = operand(node, NG_SEARCH_SORTED);
    int64_t wanted[BLOCK], found[BLOCK], probes[BLOCK], right = p->right;
    for (int64_t start = begin; start < end; start += BLOCK) {
        int64_t count = NG_MIN(end - start, BLOCK);
        int64_t *out = (int64_t *)operand(node, NG_SEARCH_OUT) + start;
        make_keys(wanted, operand(node, NG_SEARCH_X), dtype, start, count, 0);
        memset(out, 0, (size_t)count * sizeof *out);
        /* The answer is from out[i] to out[i] + span. */
        for (int64_t span = p->n; span > 0; span /= 2) {
            int64_t step = (span + 1) / 2;
#define PROBE(size)                                                                                \
    for (int64_t i = 0; ng_dtype_size(dtype) == (size) && i < count; i++)                          \
    memcpy((char *)probes + i * (size), sorted + (out[i] + step - 1) * (size), size)
            PROBE(1);
            PROBE(2);
            PROBE(4);
            PROBE(8);
            make_keys(found, probes, dtype, 0, count, 0);
            for (int64_t i = 0; i < count; i++)
                out[i] += (found[i] < wanted[i]) | ((found[i] == wanted[i]) & right) ? step : 0;
        }
    }
}

void TIERED(search)(const ng_node *node, ng_worker *caller) {
    ng_parallel(caller, search_items, node, node->search.count, 4 * (int64_t)BLOCK);
}

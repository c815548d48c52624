#include "tza.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC 0x41D7
#define VERSION 2
/* For "%.*s". */
#define NAME_OF(tensor) (int)NG_MIN((tensor)->name_length, 64), (const char *)(tensor)->name

typedef struct {
    const uint8_t *file;
    uint64_t size, at;
} cursor;

/* The next `count` bytes, or NULL once the thread has an error. */
static const uint8_t *take(cursor *c, uint64_t count, const char *what) {
    if (c->at > c->size || count > c->size - c->at)
        ng_fail(NG_FORMAT_ERROR,
                "it is truncated or corrupt: it has %" PRIu64 " bytes, and %s needs %" PRIu64
                " at offset %" PRIu64,
                c->size, what, count, c->at);
    if (ng_failed()) return NULL;
    c->at += count;
    return c->file + c->at - count;
}

static uint64_t little_endian(const uint8_t *bytes, int count) {
    uint64_t value = 0;
    for (int i = 0; i < count; i++) value |= (uint64_t)bytes[i] << 8 * i;
    return value;
}

static uint64_t number(cursor *c, int count, const char *what) {
    const uint8_t *bytes = take(c, (uint64_t)count, what);
    return bytes ? little_endian(bytes, count) : 0;
}

static bool corrupt(const ng_tza_tensor *t, const char *fault) {
    return ng_fail(NG_FORMAT_ERROR, "it is corrupt: the tensor '%.*s' %s", NAME_OF(t), fault);
}

static bool read_entry(cursor *c, ng_tza_tensor *t) {
    static const char what[] = "the table of tensors";
    t->name_length = number(c, 2, what);
    t->name = take(c, t->name_length, what);
    int rank = (int)number(c, 1, what);
    if (ng_failed()) return false;
    if (rank != 1 && rank != 4) return corrupt(t, "has neither 1 axis nor 4");
    t->shape.ndim = rank;
    double count = 1;
    for (int i = 0; i < rank; i++) {
        t->shape.dims[i] = (int64_t)number(c, 4, what);
        count *= (double)t->shape.dims[i];
    }
    const uint8_t *layout = take(c, (uint64_t)rank, what);
    uint64_t type = number(c, 1, what);
    cursor data = {c->file, c->size, number(c, 8, what)};
    if (!layout || ng_failed()) return false;
    if (memcmp(layout, rank == 1 ? "x" : "oihw", (size_t)rank) != 0)
        return corrupt(t, "has a layout other than x or oihw");
    if (type != 'h' && type != 'f') return corrupt(t, "is neither float16 nor float32");
    if (count < 1 || count > INT32_MAX) return corrupt(t, "has an impossible size");
    t->dtype = type == 'h' ? NG_F16 : NG_F32;
    t->data = take(&data, (uint64_t)count * ng_dtype_size(t->dtype), "a tensor's data");
    return t->data;
}

bool ng_tza_read(ng_tza *archive, const uint8_t *file, size_t size) {
    cursor c = {file, size, 0};
    if (number(&c, 2, "the header") != MAGIC)
        return ng_fail(NG_FORMAT_ERROR, "it is not a .tza file: those begin with the bytes D7 41");
    int major = (int)(number(&c, 2, "the header") & 0xFF);
    if (major != VERSION)
        return ng_fail(NG_FORMAT_ERROR, "it is version %d of the .tza format, not %d", major,
                       VERSION);
    c.at = number(&c, 8, "the header");
    for (uint64_t left = number(&c, 4, "the table of tensors"); left; left--) {
        ng_tza_tensor tensor = {0};
        if (!read_entry(&c, &tensor) || !NG_PUSH(*archive, tensor)) return false;
    }
    return !ng_failed();
}

const ng_tza_tensor *ng_tza_find(const ng_tza *archive, const char *name) {
    for (size_t i = 0; i < archive->count; i++) {
        const ng_tza_tensor *t = &archive->items[i];
        if (t->name_length == strlen(name) && memcmp(t->name, name, t->name_length) == 0) return t;
    }
    return NULL;
}

static float from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* f16 has 13 fewer fraction bits than f32, and an exponent bias that is 112 lower. */
static float from_half(uint32_t bits) {
    uint32_t size = bits & 0x7FFF;
    float value = size < 0x400    ? (float)size * 0x1p-24f
                  : size < 0x7C00 ? from_bits((size << 13) + (112 << 23))
                                  : NAN;
    return bits & 0x8000 ? -value : value;
}

float *ng_tza_floats(const ng_tza_tensor *tensor) {
    int64_t count = ng_count(tensor->shape);
    float *values = ng_calloc((size_t)count, sizeof *values);
    for (int64_t i = 0; values && i < count; i++) {
        values[i] = tensor->dtype == NG_F16
                        ? from_half((uint32_t)little_endian(tensor->data + 2 * i, 2))
                        : from_bits((uint32_t)little_endian(tensor->data + 4 * i, 4));
        if (isfinite(values[i])) continue;
        corrupt(tensor, "holds numbers that are not finite");
        free(values);
        return NULL;
    }
    return values;
}

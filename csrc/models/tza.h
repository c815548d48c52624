/* Open Image Denoise's weights files: tensor archives, version 2. */
#ifndef NG_TZA_H
#define NG_TZA_H

#include "../tensor.h"

/* It points into the file's bytes. */
typedef struct {
    const uint8_t *name, *data;
    size_t name_length;
    ng_shape shape; /* [outputs] or [outputs, inputs, height, width] */
    ng_dtype dtype; /* f16 or f32 */
} ng_tza_tensor;

typedef NG_LIST(ng_tza_tensor) ng_tza;

/* Checks every offset and size. The caller frees `items`, also after a failure. */
bool ng_tza_read(ng_tza *archive, const uint8_t *file, size_t size);
/* NULL, without an error, if there is none of that name. */
const ng_tza_tensor *ng_tza_find(const ng_tza *archive, const char *name);
/* Its values, which must be finite, in memory for free(). */
float *ng_tza_floats(const ng_tza_tensor *tensor);

#endif

/* Open Image Denoise's U-Nets: small, base and large. */
#ifndef NG_UNET_H
#define NG_UNET_H

#include "../ops/images.h"

#define NG_UNET_LEVELS 4 /* of pooling */
#define NG_UNET_STAGES (2 * NG_UNET_LEVELS + 1)

typedef struct {
    ng_conv_stage stages[NG_UNET_STAGES];
    bool large;
} ng_unet;

/* From the bytes of a .tza file. `unet` starts zeroed; free it even if this fails. */
bool ng_unet_load(ng_unet *unet, const uint8_t *file, size_t size, ng_device *device,
                  ng_dtype dtype);
void ng_unet_free(ng_unet *unet);

/* The name of a stage's layer; NULL after its last. */
const char *ng_unet_layer(bool large, int stage, int index);

/* From [height, width, NG_CONV_CHANNELS] to [height, width, 4]. Both sizes are multiples of
 * 2^NG_UNET_LEVELS. */
ng_tensor *ng_unet_forward(const ng_unet *unet, ng_tensor *x);

#endif

/* How the weights of NG_OP_CONV are packed for the shaders spirv/conv*.
 *
 * Input channels are cut into chunks and output channels into blocks. A layer has its biases (f32),
 * then for x and for skip [chunk][block] of weights, each of which is copied to shared memory as it
 * is. For the plain kernel that is [tap][input][output] in f32. For the matrix kernel it is
 * [output][tap][input] in f16, with 16 bytes after each output against bank conflicts. */
#ifndef NG_VK_CONV_WEIGHTS_H
#define NG_VK_CONV_WEIGHTS_H

#include "lower.h"

/* The outputs of a workgroup. A layer's are padded to a multiple of this, unless it is narrow. */
#define NG_VK_CONV_GROUP 32

enum { NG_VK_CONV_X, NG_VK_CONV_SKIP, NG_VK_CONV_SOURCES };

/* Places and sizes are in quads of 16 bytes. */
typedef struct {
    const ng_vk_matrix_shape *matrix; /* NULL for the plain kernel */
    bool upsample, pool;
    bool folded;      /* upsampling is done by the weights of x, which have 16 taps */
    bool narrow;      /* the result is stored as four channels, and there is one block */
    int chunk, block; /* channels in each */
    int outputs, blocks;
    struct {
        int channels, chunks, block_quads;
        size_t at;
    } sources[NG_VK_CONV_SOURCES];
    size_t bias_at, end;
} ng_vk_conv_layout;

ng_vk_conv_layout ng_vk_conv_layout_of(const ng_vk_caps *caps, const ng_conv_params *params,
                                       int layer);

/* The back end's pack_conv. */
size_t ng_vk_pack_conv(const ng_vk_caps *caps, const ng_conv_params *params,
                       const ng_conv_layer *layers, void *packed);

#endif

/* One small product with a known answer, since drivers have offered matrices that do not work. */
#include <stdlib.h>

#include "runtime.h"

#define SIDE 16 /* of the largest shape */
#define AREA (SIDE * SIDE)

/* One test's buffer. All three matrices are row-major, in rows SIDE apart. */
typedef struct {
    uint16_t a[AREA], b[AREA];
    float product[AREA];
} matrices;

/* 0, 1, 2 and 3. */
static const uint16_t BITS[][4] = {[NG_F16] = {0, 0x3C00, 0x4000, 0x4200},
                                   [NG_BF16] = {0, 0x3F80, 0x4000, 0x4040}};

static uint32_t entry(uint32_t index) {
    NG_MIX(index);
    return index & 3;
}

static bool is_right(const matrices *data, ng_vk_matrix_shape shape) {
    for (uint32_t row = 0; row < shape.m; row++) {
        for (uint32_t column = 0; column < shape.n; column++) {
            uint32_t sum = 0;
            for (uint32_t k = 0; k < shape.k; k++)
                sum += entry(row * SIDE + k) * entry(AREA + k * SIDE + column);
            if (data->product[row * SIDE + column] != (float)sum) return false;
        }
    }
    return true;
}

static bool multiply(ng_vk_device *device, ng_dtype dtype, ng_buffer *buffer, matrices *data) {
    for (uint32_t i = 0; i < AREA; i++) {
        data->a[i] = BITS[dtype][entry(i)];
        data->b[i] = BITS[dtype][entry(AREA + i)];
    }
    ng_vk_matrix_shape shape = device->caps.matrix[dtype];
    const size_t inputs = offsetof(matrices, product);
    ng_vk_step step = {
        .dispatch = {.shader = dtype == NG_BF16 ? "matrix_check_bf16" : "matrix_check_f16",
                     .constants = {device->caps.subgroup_size, shape.m, shape.n, shape.k},
                     .bindings = {{buffer, 0, inputs, dtype, false, false},
                                  {buffer, inputs, sizeof data->product, NG_F32, true, false}},
                     .groups = {1, 1, 1},
                     .full_subgroups = true}};
    ng_vk_steps steps = {&step, 1, 1};
    return ng_vk_find_pipelines(device, &steps) &&
           ng_vk_write(device, buffer, 0, data, sizeof *data) && ng_vk_enqueue(device, &steps) &&
           ng_vk_read(device, buffer, 0, data, sizeof *data);
}

bool ng_vk_check_matrices(ng_vk_device *device) {
    ng_vk_caps *caps = &device->caps;
    if (caps->tier < NG_VK_MATRIX) return true;
    ng_buffer *buffer = ng_vk_alloc(device, sizeof(matrices));
    if (!buffer) return false;
    for (ng_dtype dtype = NG_F16; dtype <= NG_BF16 && caps->matrix[dtype].m; dtype++) {
        matrices data = {0};
        if (multiply(device, dtype, buffer, &data) && is_right(&data, caps->matrix[dtype]))
            continue;
        if (ng_failed() == NG_OUT_OF_MEMORY) break; /* which says nothing about the matrices */
        caps->matrix[dtype] = caps->matrix[NG_BF16] = (ng_vk_matrix_shape){0};
        ng_clear_error();
    }
    ng_vk_free(device, buffer);
    free(buffer);
    if (!caps->matrix[NG_F16].m) caps->tier = NG_VK_HALF;
    ng_vk_describe(device);
    return !ng_failed() && ng_vk_usable(device);
}

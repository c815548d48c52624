/* The arithmetic of Open Image Denoise's pixel pipeline, in what C and GLSL have in common.
 *
 * It is written in the vocabulary that elementary.h describes. */
#ifndef NG_PIXELS_H
#define NG_PIXELS_H

#include "codes.h"

#define LARGEST_FLOAT 3.4028235e38f
/* Once scaled, this much is no light but an overflow, and does the harm of an infinity. */
#define BRIGHTEST 1e12f

/* The perceptual curve is a line up to Y0, a power up to Y1, and then a logarithm. */
#define PU_A 1412.83765f
#define PU_B 1.64593172f
#define PU_K 0.431384981f
#define PU_D (-0.00294139609f)
#define PU_E 0.192653254f
#define PU_F 0.00626026094f
#define PU_G 0.998620152f
#define PU_Y0 1.5794576e-6f
#define PU_Y1 0.0322087631f
#define PU_U0 0.00223151711f
#define PU_U1 0.370974749f

/* These bring 65504 to 1. */
#define PU_RANGE 3.13511904f
#define LOG_RANGE 11.0898818f

FORMULA real between(real v, float low, float high) {
    return real_min(real_max(v, constant(low)), constant(high));
}

FORMULA real without_nan(real v) { return choose(is_nan(v), constant(0.0f), v); }

/* Unlike Intel's library, this drops +Inf, which would spoil all the pixels around it. */
FORMULA real radiance(real v) {
    return real_max(choose(is_finite(v), v, constant(0.0f)), constant(0.0f));
}

FORMULA real power(real v, float exponent) {
    return real_exp(real_log(real_max(v, constant(1e-30f))) * exponent);
}

FORMULA real to_perceptual(real y) {
    real l = real_log(choose(y <= PU_Y1, real_max(y, constant(PU_Y0)), y + PU_F));
    real curved = choose(y <= PU_Y1, PU_B * real_exp(PU_K * l) + PU_D, PU_E * l + PU_G);
    return choose(y <= PU_Y0, PU_A * y, curved) * (1.0f / PU_RANGE);
}

FORMULA real from_perceptual(real x) {
    real u = x * PU_RANGE;
    real l = choose(u <= PU_U1, real_log((u - PU_D) * (1.0f / PU_B)) * (1.0f / PU_K),
                    (u - PU_G) * (1.0f / PU_E));
    real y = real_exp(real_min(l, constant(88.0f)));
    return choose(u <= PU_U0, u * (1.0f / PU_A), choose(u <= PU_U1, y, y - PU_F));
}

/* What the network sees of a value. `encoded` says that a signed one is stored as v/2 + 1/2. */
FORMULA real to_network(int curve, real stored, float scale, bool encoded) {
    if (curve == NG_CURVE_PU || curve == NG_CURVE_LOG) {
        real y = radiance(stored) * scale;
        y = choose(y < BRIGHTEST, y, constant(0.0f));
        return curve == NG_CURVE_PU ? to_perceptual(y) : real_log(y + 1.0f) * (1.0f / LOG_RANGE);
    }
    if (curve == NG_CURVE_SIGNED) {
        real v = without_nan(encoded ? stored * 2.0f - 1.0f : stored);
        return between(v * scale, -1.0f, 1.0f) * 0.5f + 0.5f;
    }
    real y = between(without_nan(stored) * scale, 0.0f, 1.0f);
    if (curve == NG_CURVE_NONE) return y;
    if (curve == NG_CURVE_CLEAR) y = 1.0f - y;
    return choose(y <= 0.0031308f, 12.92f * y, 1.055f * power(y, 1.0f / 2.4f) - 0.055f);
}

/* The way back is in two steps, because a grey image takes the mean of three results between. */
FORMULA real from_network(int curve, real result) {
    real x = between(without_nan(result), 0.0f, 65504.0f);
    if (curve == NG_CURVE_PU) return from_perceptual(x);
    if (curve == NG_CURVE_LOG) return real_exp(real_min(x * LOG_RANGE, constant(88.0f))) - 1.0f;
    if (curve == NG_CURVE_SRGB || curve == NG_CURVE_CLEAR)
        return choose(x <= 0.04045f, x * (1.0f / 12.92f),
                      power((x + 0.055f) * (1.0f / 1.055f), 2.4f));
    return x;
}

FORMULA real to_stored(int curve, real y, float scale, bool encoded) {
    if (curve == NG_CURVE_PU || curve == NG_CURVE_LOG) return y * (1.0f / scale);
    real v = real_min(y, constant(1.0f));
    if (curve == NG_CURVE_CLEAR) return 1.0f - v;
    if (curve != NG_CURVE_SIGNED) return v * (1.0f / scale);
    v = (v * 2.0f - 1.0f) * (1.0f / scale);
    return encoded ? v * 0.5f + 0.5f : v;
}

/* The integer that stands for 1, or 0 in a floating-point format. */
FORMULA float white_of(int format) {
    return format == NG_U8 ? 255.0f : format == NG_U16 ? 65535.0f : 0.0f;
}

/* Within the format's finite range, and ready to be truncated if that is an integer one. */
FORMULA real fit_format(int format, real v) {
    if (white_of(format) > 0.0f) return between(v, 0.0f, 1.0f) * white_of(format) + 0.5f;
    float largest = format == NG_F16 ? 65504.0f : format == NG_BF16 ? 3.38e38f : LARGEST_FLOAT;
    return between(v, -largest, largest);
}

/* Where bin number i of `bins` begins: floor(i size / bins), in a form that cannot overflow. */
FORMULA int bin_edge(int i, int bins, int size) {
    return i * NG_SURVEY_BIN - (i * (bins * NG_SURVEY_BIN - size) + bins - 1) / bins;
}

/* A normal has length 1, or 0 where nothing was hit. Filtering shortens it, and never lengthens. */
FORMULA real unlike_a_normal(real x, real y, real z) {
    real size = real_sqrt(x * x + y * y + z * z);
    return real_max(real_min(size, 1.0f - size), 3.0f * (size - 1.0f));
}

/* Positive if a pixel is more like a normal when decoded, or about as like. A negative component
 * outweighs every other pixel, and a black background says nothing. */
FORMULA real looks_encoded(real x, real y, real z) {
    real vote = unlike_a_normal(x, y, z) + 0.02f -
                unlike_a_normal(x * 2.0f - 1.0f, y * 2.0f - 1.0f, z * 2.0f - 1.0f);
    vote = choose(real_max(real_max(x, y), z) > 0.0f, vote, constant(0.0f));
    return choose(real_min(real_min(x, y), z) < -0.25f, constant(-1e20f), vote);
}

/* One pixel's part in the mean of its bin. `share` is applied first, so that no sum overflows. */
FORMULA real survey_pixel(int function, real r, real g, real b, float share) {
    if (function == NG_SURVEY_EXPOSURE)
        return (0.212671f * share) * radiance(r) + (0.715160f * share) * radiance(g) +
               (0.072169f * share) * radiance(b);
    return share * looks_encoded(between(without_nan(r), -1.0f, 1.0f),
                                 between(without_nan(g), -1.0f, 1.0f),
                                 between(without_nan(b), -1.0f, 1.0f));
}

/* A survey sums these two over the bins' means, and survey_result finishes it. */
FORMULA real survey_weight(real mean) {
    return choose(mean > 1e-8f, constant(1.0f), constant(0.0f));
}

FORMULA real survey_term(int function, real mean) {
    if (function != NG_SURVEY_EXPOSURE) return mean;
    return survey_weight(mean) * real_log(between(mean, 1e-8f, 1e36f));
}

FORMULA real survey_result(int function, real terms, real weights) {
    if (function != NG_SURVEY_EXPOSURE) return choose(terms > 0.0f, constant(1.0f), constant(0.0f));
    real scale = 0.18f * real_exp(-terms / real_max(weights, constant(1.0f)));
    return choose(weights > 0.0f, scale, constant(1.0f));
}

#endif

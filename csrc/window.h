/* The geometry of windows that slide over an image, for filters and pooling. C and GLSL both
 * include this file, so it keeps to what they have in common. */
#ifndef NG_WINDOW_H
#define NG_WINDOW_H

#ifdef __STDC__
#define NG_WINDOW_FUNCTION static inline
typedef struct ng_window_axis ng_window_axis;
typedef struct ng_sweep ng_sweep;
#else
#define NG_WINDOW_FUNCTION
#endif

#define NG_WINDOW_AXES 3
#define NG_WINDOW_REACH 0x20000000 /* the most pixels along an axis, padding included */

/* What becomes of the pixels under a window, channel by channel. */
#define NG_WINDOW_MAX 0
#define NG_WINDOW_MEAN 1
#define NG_WINDOW_WEIGHTED 2

/* A window has `places` along an image of `size` pixels. At place o, its tap t lies on pixel
 * o stride + t dilation - padding. A tensor with a value for each place is a grid. */
struct ng_window_axis {
    int size, places, taps, stride, dilation, padding;
};

/* Results that all take the same taps. For i < count and j < taps, result first + i step gets tap
 * first_tap + j tap_step times source start + i stride + j dilation, if that is below `size`. */
struct ng_sweep {
    int count, first, step;
    int taps, first_tap, tap_step;
    int size, start, stride, dilation;
};

/* The grid from the image. */
NG_WINDOW_FUNCTION ng_sweep ng_grid_sweep(ng_window_axis a) {
    ng_sweep sweep = {a.places, 0, 1, a.taps, 0, 1, a.size, -a.padding, a.stride, a.dilation};
    return sweep;
}

/* The image from the grid takes a sweep for each phase: the remainder of a pixel by the stride. */
NG_WINDOW_FUNCTION int ng_phases(ng_window_axis a) { return a.stride < a.size ? a.stride : a.size; }

NG_WINDOW_FUNCTION ng_sweep ng_image_sweep(ng_window_axis a, int phase) {
    int padded = phase + a.padding, first = 0, step = 1;
    while (first < a.taps && first * a.dilation % a.stride != padded % a.stride) first++;
    while (step < a.taps && step * a.dilation % a.stride != 0) step++;
    ng_sweep sweep = {(a.size - phase + a.stride - 1) / a.stride,
                      phase,
                      a.stride,
                      (a.taps - first + step - 1) / step,
                      first,
                      step,
                      a.places,
                      padded / a.stride - first * a.dilation / a.stride,
                      1,
                      -(step * a.dilation / a.stride)};
    return sweep;
}

/* How many taps of an undilated window lie within `margin` pixels of the image. */
NG_WINDOW_FUNCTION int ng_taps_within(ng_window_axis a, int place, int margin) {
    int begin = place * a.stride - a.padding, end = begin + a.taps;
    return (end < a.size + margin ? end : a.size + margin) - (begin > -margin ? begin : -margin);
}

#endif

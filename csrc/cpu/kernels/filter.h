/* The parts of NG_OP_FILTER and its gradient.
 *
 * A task copies the pixels that a box of windows covers into its cache, with channels last and with
 * zeros for padding. The unfolded matrix is never made: its element (window, term) lies at the sum
 * of two offsets, one from a table of windows and one from a table of terms. The filter multiplies
 * that matrix by the weights, and the gradient swaps the tables and multiplies by the grid. */
#ifndef NG_CPU_FILTER_H
#define NG_CPU_FILTER_H

#include "kernels.h"

#define AXES (NG_WINDOW_AXES + 1) /* the batch comes first, as an axis with one tap */
#define PANEL_VECTORS (VECTOR_REGISTERS / 8)
#define PANEL_COLUMNS (PANEL_VECTORS * LANES)
#define BOX_WINDOWS 1024       /* at most */
#define PANEL_ROOM (64 * 1024) /* floats */
#define TASK_WORK 200000       /* the fewest multiplications that are worth a task */

/* ---- Products (filter_tile.c) ---- */

/* For i < count and j < columns, with `x` short for a + rows[i] + terms[k], and sums over k <
 * depth: c[places[i] + j] = (itself with `accumulate`, else bias?[j]) + one of these */
typedef enum {
    SHARED,   /* sum(x[0] b[k, j]), for at most PANEL_COLUMNS, to whole vectors of which b is padded
               */
    LANEWISE, /* sum(x[j] b[k, j]), likewise */
    ACROSS,   /* sum(x[lane] b[k, j, lane]) over lanes too, for at most PANEL_VECTORS columns */
} product_kind;

typedef struct {
    const float *a, *b, *bias;
    float *c;
    const int32_t *rows, *terms, *places;
    int64_t count, depth, columns;
    product_kind kind;
    bool accumulate;
} gathered_product;
void TIERED(multiply_gathered)(const gathered_product *job);

/* ---- Copies (filter_stage.c) ---- */

typedef struct {
    const float *data;
    int64_t row_stride, column_stride;
    int64_t ahead; /* from an element to one that will soon be copied, and is worth fetching */
} strided_matrix;

/* Into rows that are `ld` apart. The first `room` floats of each may be overwritten. */
void TIERED(copy_matrix)(float *to, int64_t ld, int64_t room, strided_matrix from, int64_t rows,
                         int64_t columns);

/* Lists sum(index[axis] steps[axis]) for all indices below `counts`, and returns how many. */
int64_t TIERED(list_offsets)(int32_t *table, const int64_t counts[AXES], const int64_t steps[AXES]);

/* Some results of a sweep along each axis. */
typedef struct {
    int64_t first[AXES], count[AXES];
} box;

INLINE int64_t box_size(const box *b) {
    return b->count[0] * b->count[1] * b->count[2] * b->count[3];
}

INLINE const int *source_strides(const ng_filter_params *p) {
    return p->transposed ? p->grid_strides : p->image_strides;
}

/* Along an axis, the copy for a box holds `runs` runs of `length` pixels. That is one run of all
 * that the windows span, or if it is less a run for each tap. */
typedef struct {
    int64_t runs, length, stride;    /* `stride` is in floats */
    int64_t size, start, step, leap; /* run r's pixel i is the source's start + i step + r leap */
} staged_axis;

typedef struct {
    staged_axis axes[AXES];
    int64_t pitch, floats;                       /* of a pixel, and of the whole */
    int64_t window_steps[AXES], tap_steps[AXES]; /* in floats */
    int64_t origin;                              /* of the first window's first tap */
} staging;

staging TIERED(lay_out_box)(const ng_sweep sweeps[AXES], const box *windows, int64_t pitch);
/* If the box takes no padding, makes its steps and origin those of the source itself. */
bool TIERED(view_box)(staging *layout, const ng_sweep sweeps[AXES], const box *windows,
                      const int *strides);
/* `strides` has the channels' last, and `from` points at the first channel to copy. */
void TIERED(stage)(float *to, const staging *layout, const float *from, const int *strides,
                   int64_t channels);

/* ---- Shares of the work (filter_plan.c) ---- */

/* A column is a channel of the result. Depthwise filters are `lanewise`: a group is then
 * PANEL_COLUMNS channels, each with one input of its own. */
typedef struct {
    bool lanewise, across;           /* see product_kind */
    int64_t groups, inputs, columns; /* the last two of a group */
    int64_t all_columns;
    int64_t panels, panel_columns; /* of a group, and of all its panels but the last */
    int64_t taps;                  /* the most in a sweep */
    int64_t slice, bundle;         /* inputs, and groups, that are copied together */
    int64_t pitch, staged_floats;  /* of a pixel in that copy, and the most of a box */
} channel_plan;

channel_plan TIERED(plan_channels)(const ng_filter_params *p);

INLINE int64_t first_input_of(const channel_plan *plan, int64_t group) {
    return group * (plan->lanewise ? plan->columns : plan->inputs);
}

/* How many channels hold `inputs` inputs of each group from `group` to `end`. */
INLINE int64_t channels_of(const channel_plan *plan, int64_t group, int64_t end, int64_t inputs) {
    if (!plan->lanewise) return (end - group - 1) * plan->inputs + inputs;
    return NG_MIN(end * plan->columns, plan->all_columns) - group * plan->columns;
}

INLINE int64_t first_column_of(const channel_plan *plan, int64_t group, int64_t panel) {
    return group * plan->columns + panel * plan->panel_columns;
}

INLINE int64_t columns_of(const channel_plan *plan, int64_t group, int64_t panel) {
    int64_t end = NG_MIN((group + 1) * plan->columns, plan->all_columns);
    return NG_MIN(end - first_column_of(plan, group, panel), plan->panel_columns);
}

/* Copies whole kernels to [input][tap][column], for `inputs` inputs of a panel from `first` on. */
void TIERED(pack_kernels)(float *to, const ng_filter_params *p, const channel_plan *plan,
                          const float *weights, int64_t group, int64_t panel, int64_t first,
                          int64_t inputs);

/* The results of a sweep along each axis, cut into equal boxes. */
typedef struct {
    ng_sweep sweeps[AXES];
    int64_t extents[AXES], cuts[AXES];
    int64_t boxes, windows; /* how many there are, and the most in one */
} box_plan;

/* One box of everything. With `transposed`, for the given phase along each axis. */
box_plan TIERED(plan_sweeps)(const ng_filter_params *p, const int *phases);
/* Halves the boxes until they have at most `most` windows and their copies fit. */
void TIERED(cut_boxes)(box_plan *plan, const channel_plan *channels, int64_t most);
box TIERED(box_at)(const box_plan *plan, int64_t index);

/* A thread's memory: its workspace, or for a vast kernel a part of the node's scratch. */
typedef struct {
    float *staged, *panel;
    int32_t *windows, *terms, *places, *taps;
} room;

int64_t TIERED(spilled_floats)(const channel_plan *plan);
room TIERED(room_of)(const channel_plan *plan, float *spill, const ng_worker *worker);
/* Fills the tables of windows and of terms, the latter by input and then by tap. */
void TIERED(list_box)(const room *memory, const channel_plan *channels, const box_plan *boxes,
                      const box *windows, const staging *layout);

#endif

/* NG_OP_POOLING and its gradient. An item is a piece of a row of the result, which stays in the
 * level 1 cache while the taps pass over it one after another. Vectors run along the channels. */
#include "kernels.h"

#define PIECE_FLOATS 2048

typedef enum { MAXIMA, CHOICES, MEANS, MAXIMA_GRADIENT, MEANS_GRADIENT } task_kind;

typedef struct {
    const ng_pooling_params *p;
    const float *x;
    float *out;
    float *chosen; /* its integers are only moved and compared, as the bits of floats */
    task_kind kind;
    int64_t extents[NG_WINDOW_AXES]; /* of the result */
    int64_t piece, pieces;           /* pixels in an item, and items in a row */
} pooling;

/* A row of the image, a row of the grid whose windows cover it, and the piece of one to compute. */
typedef struct {
    int64_t image_row, grid_row; /* their first pixels, counted through the batch */
    int32_t first_pixel;         /* the former within its image */
    int64_t outer_taps;          /* what counted_taps gives along the other axes */
    int64_t begin, end;
} row_pair;

INLINE bool is_gradient(task_kind kind) { return kind >= MAXIMA_GRADIENT; }

INLINE int64_t counted_taps(const ng_pooling_params *p, int axis, int64_t place) {
    return ng_taps_within(p->axes[axis], (int)place, p->count_padding ? p->axes[axis].padding : 0);
}

INLINE float divisor_at(const ng_pooling_params *p, int64_t outer_taps, int64_t place) {
    return (float)(p->divisor ? p->divisor : outer_taps * counted_taps(p, 2, place));
}

/* One vector of one tap. `image` and `grid` count floats. */
INLINE void apply(task_kind kind, const pooling *job, int64_t image, int64_t grid, int64_t left,
                  int32_t pixel, float share) {
    float *to = job->out + (is_gradient(kind) ? image : grid);
    vec value = vec_load_some(job->x + (is_gradient(kind) ? grid : image), left);
    vec so_far = vec_load_some(to, left);
    if (kind == MEANS || kind == MEANS_GRADIENT) {
        vec_store_some(to, kind == MEANS ? so_far + value : so_far + value * share, left);
        return;
    }
    ivec chosen = kind == MAXIMA ? (ivec){0} : (ivec)vec_load_some(job->chosen + grid, left);
    if (kind == MAXIMA_GRADIENT) {
        vec_store_some(to, so_far + vec_select(chosen == pixel, value, vec_splat(0)), left);
        return;
    }
    ivec wins = (value > so_far) | (value != value) | (chosen < 0);
    vec_store_some(to, vec_select(wins, value, so_far), left);
    if (kind == CHOICES)
        vec_store_some(job->chosen + grid, vec_select(wins, (vec)((ivec){0} + pixel), (vec)chosen),
                       left);
}

/* The first place at which a tap lies `distance` or more pixels beyond where it starts. */
INLINE int64_t first_place(int64_t distance, int stride) {
    return distance <= 0 ? 0 : (uint32_t)(distance + stride - 1) / (uint32_t)stride;
}

INLINE void pass_row(task_kind kind, const pooling *shared, const row_pair *rows) {
    const pooling job = *shared; /* so that stores do not make the compiler read it again */
    const ng_window_axis a = job.p->axes[2];
    const int64_t channels = job.p->channels, whole = channels / LANES * LANES;
    for (int64_t tap = 0; tap < a.taps; tap++) {
        const int64_t shift = tap * a.dilation - a.padding;
        int64_t begin = first_place((is_gradient(kind) ? rows->begin : 0) - shift, a.stride);
        int64_t end = first_place((is_gradient(kind) ? rows->end : a.size) - shift, a.stride);
        begin = NG_MAX(begin, is_gradient(kind) ? 0 : rows->begin);
        end = NG_MIN(end, is_gradient(kind) ? a.places : rows->end);
        int64_t image = (rows->image_row + begin * a.stride + shift) * channels;
        int64_t grid = (rows->grid_row + begin) * channels;
        for (int64_t place = begin; place < end; place++) {
            int32_t pixel = (int32_t)(rows->first_pixel + place * a.stride + shift);
            float share =
                kind == MEANS_GRADIENT ? 1 / divisor_at(job.p, rows->outer_taps, place) : 0;
            for (int64_t c = 0; c < whole; c += LANES)
                apply(kind, &job, image + c, grid + c, LANES, pixel, share);
            if (whole < channels)
                apply(kind, &job, image + whole, grid + whole, channels - whole, pixel, share);
            image += a.stride * channels;
            grid += channels;
        }
    }
}

/* From a coordinate of the result, finds the pixel and the place that a tap joins, if any. */
INLINE bool follow_tap(const ng_window_axis *a, bool gradient, int64_t at, int64_t tap,
                       int64_t *pixel, int64_t *place) {
    const int64_t shift = tap * a->dilation - a->padding;
    *place = gradient ? first_place(at - shift, a->stride) : at;
    *pixel = *place * a->stride + shift;
    return gradient ? *pixel == at && *place < a->places : *pixel >= 0 && *pixel < a->size;
}

INLINE void fill(float *to, int64_t count, vec value) {
    for (int64_t i = 0; i < count; i += LANES) vec_store_some(to + i, value, count - i);
}

static void divide_sums(const pooling *job, float *sums, const row_pair *rows) {
    const int64_t channels = job->p->channels;
    for (int64_t place = rows->begin; place < rows->end; place++, sums += channels) {
        const float divisor = divisor_at(job->p, rows->outer_taps, place);
        for (int64_t c = 0; c < channels; c += LANES)
            vec_store_some(sums + c, vec_load_some(sums + c, channels - c) / divisor, channels - c);
    }
}

INLINE void run_item(task_kind kind, const pooling *job, int64_t item) {
    const ng_pooling_params *p = job->p;
    const ng_window_axis *a = p->axes;
    const int64_t row = item / job->pieces, plane = row / job->extents[1];
    const int64_t image = plane / job->extents[0];
    const int64_t at[] = {plane % job->extents[0], row % job->extents[1]};
    row_pair rows = {.begin = item % job->pieces * job->piece};
    rows.end = NG_MIN(rows.begin + job->piece, job->extents[2]);

    const int64_t start = (row * job->extents[2] + rows.begin) * p->channels;
    const int64_t floats = (rows.end - rows.begin) * p->channels;
    fill(job->out + start, floats, vec_splat(kind < MEANS ? -INFINITY : 0));
    if (kind == CHOICES) fill(job->chosen + start, floats, (vec)((ivec){0} - 1));
    int64_t pixel[2], place[2];
    for (int64_t deep = 0; deep < a[0].taps; deep++) {
        if (!follow_tap(&a[0], is_gradient(kind), at[0], deep, &pixel[0], &place[0])) continue;
        for (int64_t down = 0; down < a[1].taps; down++) {
            if (!follow_tap(&a[1], is_gradient(kind), at[1], down, &pixel[1], &place[1])) continue;
            rows.first_pixel = (int32_t)((pixel[0] * a[1].size + pixel[1]) * a[2].size);
            rows.image_row = image * a[0].size * a[1].size * a[2].size + rows.first_pixel;
            rows.grid_row =
                ((image * a[0].places + place[0]) * a[1].places + place[1]) * a[2].places;
            rows.outer_taps = counted_taps(p, 0, place[0]) * counted_taps(p, 1, place[1]);
            pass_row(kind, job, &rows);
        }
    }
    if (kind == MEANS) divide_sums(job, job->out + start, &rows);
}

static void run_items(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    (void)worker;
    const pooling *job = context;
    for (int64_t item = begin; item < end; item++) {
        switch (job->kind) {
        case MAXIMA: run_item(MAXIMA, job, item); break;
        case CHOICES: run_item(CHOICES, job, item); break;
        case MEANS: run_item(MEANS, job, item); break;
        case MAXIMA_GRADIENT: run_item(MAXIMA_GRADIENT, job, item); break;
        case MEANS_GRADIENT: run_item(MEANS_GRADIENT, job, item); break;
        }
    }
}

void TIERED(pooling)(const ng_node *node, ng_worker *caller) {
    const ng_pooling_params *p = &node->pooling;
    const bool gradient = node->op == NG_OP_POOLING_GRAD;
    pooling job = {.p = p,
                   .x = operand(node, NG_POOLING_X),
                   .out = operand(node, NG_POOLING_OUT),
                   .chosen = operand(node, NG_POOLING_CHOSEN)};
    if (p->function == NG_WINDOW_MEAN)
        job.kind = gradient ? MEANS_GRADIENT : MEANS;
    else
        job.kind = gradient ? MAXIMA_GRADIENT : job.chosen ? CHOICES : MAXIMA;
    int64_t taps = 1;
    for (int i = 0; i < NG_WINDOW_AXES; i++) {
        job.extents[i] = gradient ? p->axes[i].size : p->axes[i].places;
        taps *= NG_MIN(p->axes[i].taps, gradient ? p->axes[i].places : p->axes[i].size);
    }
    job.piece = NG_MIN(ng_ceil_div(PIECE_FLOATS, p->channels), job.extents[2]);
    job.pieces = ng_ceil_div(job.extents[2], job.piece);
    ng_parallel(caller, run_items, &job, p->batch * job.extents[0] * job.extents[1] * job.pieces,
                ng_grain(job.piece * ng_round_up(p->channels, LANES) * taps));
}

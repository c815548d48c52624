// The prologue of a product that also does the RMS norm before it, or that norm's gradient, by the
// formulas in norm.comp without a gain. Its one step holds whole rows of A, each in neighbouring
// lanes, and an invocation has pieces of at most 4 rows. Every workgroup works out its rows for
// itself, and those of the first column store them.
#include "neighbours.glsl"

const uint NO_NORM = 0u, WITH_NORM = 1u, WITH_NORM_GRAD = 2u;
layout(constant_id = 26) const uint NORM = NO_NORM;
layout(constant_id = 27) const bool NORM_ADDS = false; // the gradient has a residual

// Binding 0 is the norm's x, or its gradient's dy. The rest take slots that the product lacks.
VIEWS(2, , norm_x)
VIEWS(3, , norm_residual)
VIEWS(5, writeonly, norm_result)

const uint NORM_ROWS = NORM == NO_NORM ? 1u : A_PIECES;

mat2x4 widened(uvec4 bits) { return mat2x4(unpack4(A_TYPE, bits.xy), unpack4(A_TYPE, bits.zw)); }
uvec4 narrowed(mat2x4 v) { return uvec4(quick_pack4(A_TYPE, v[0]), quick_pack4(A_TYPE, v[1])); }
float dot8(mat2x4 a, mat2x4 b) { return dot(a[0], b[0]) + dot(a[1], b[1]); }
vec4 row_means(vec4 sums) { return neighbours_sum(sums, TILE_K / PIECE) / float(args.k); }

void norm_fetched_rows() {
    const bool GRAD = NORM == WITH_NORM_GRAD;
    bool inside = !RAGGED || place_of(0u).y < args.k;
    uvec4 x[NORM_ROWS], added[NORM_ROWS];
    [[unroll]] for (uint i = 0u; i < NORM_ROWS; i++) {
        uint at = inside ? starts[i] : 0u;
        x[i] = GRAD ? norm_x_quads[at] : fetched[i];
        if (NORM_ADDS) added[i] = norm_residual_quads[at];
    }
    barrier(); // or the compiler puts off the loads that the sums do not need

    vec4 squares = vec4(0.0), products = vec4(0.0);
    [[unroll]] for (uint i = 0u; i < NORM_ROWS; i++) {
        if (!inside) x[i] = uvec4(0u);
        squares[i] = dot8(widened(x[i]), widened(x[i]));
        if (GRAD) products[i] = dot8(widened(x[i]), widened(fetched[i]));
    }
    vec4 r = inversesqrt(row_means(squares) + args.epsilon);
    vec4 along = GRAD ? row_means(products) * r * r : vec4(0.0);
    [[unroll]] for (uint i = 0u; i < NORM_ROWS; i++) {
        mat2x4 v = widened(fetched[i]);
        v = r[i] * (GRAD ? v - along[i] * widened(x[i]) : v);
        if (NORM_ADDS) v += widened(added[i]);
        fetched[i] = inside ? narrowed(v) : uvec4(0u);
    }
    if (tile.corner.y > 0u || !inside) return;
    [[unroll]] for (uint i = 0u; i < NORM_ROWS; i++)
        if (tile.corner.x + place_of(i).x < args.size.x) norm_result_quads[starts[i]] = fetched[i];
}

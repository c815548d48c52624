#version 450
// product = a b, for one cooperative matrix each, in rows 16 apart. One subgroup does it all.
//
// variant: matrix_check_f16 ELEMENT=float16_t
// variant: matrix_check_bf16 ELEMENT=bfloat16_t
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_EXT_bfloat16 : require

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint M = 16;
layout(constant_id = 2) const uint N = 16;
layout(constant_id = 3) const uint K = 16;

layout(binding = 0) readonly buffer Inputs { ELEMENT inputs[]; };
layout(binding = 1) writeonly buffer Product { float product[]; };

void main() {
    coopmat<ELEMENT, gl_ScopeSubgroup, M, K, gl_MatrixUseA> a;
    coopmat<ELEMENT, gl_ScopeSubgroup, K, N, gl_MatrixUseB> b;
    coopMatLoad(a, inputs, 0, 16, gl_CooperativeMatrixLayoutRowMajor);
    coopMatLoad(b, inputs, 256, 16, gl_CooperativeMatrixLayoutRowMajor);
    coopMatStore(
        coopMatMulAdd(a, b, coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>(0.0)),
        product, 0, 16, gl_CooperativeMatrixLayoutRowMajor);
}

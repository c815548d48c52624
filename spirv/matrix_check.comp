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

layout(binding = 0) readonly buffer Inputs { uint inputs[]; };
layout(binding = 1) writeonly buffer Product { float product[]; };

// The real kernels stage their tiles too, and validation misjudges direct loads from a buffer.
shared uint staged_inputs[256];
shared float staged_product[256];

void main() {
    for (uint i = gl_LocalInvocationID.x; i < 256u; i += gl_WorkGroupSize.x)
        staged_inputs[i] = inputs[i];
    barrier();
    coopmat<ELEMENT, gl_ScopeSubgroup, M, K, gl_MatrixUseA> a;
    coopmat<ELEMENT, gl_ScopeSubgroup, K, N, gl_MatrixUseB> b;
    coopMatLoad(a, staged_inputs, 0, 8, gl_CooperativeMatrixLayoutRowMajor);
    coopMatLoad(b, staged_inputs, 128, 8, gl_CooperativeMatrixLayoutRowMajor);
    coopMatStore(
        coopMatMulAdd(a, b, coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>(0.0)),
        staged_product, 0, 16, gl_CooperativeMatrixLayoutRowMajor);
    barrier();
    for (uint i = gl_LocalInvocationID.x; i < 256u; i += gl_WorkGroupSize.x)
        product[i] = staged_product[i];
}

// Sums and maxima over a one-dimensional workgroup, in a fixed order. Every invocation must make
// the call, and each gets the result. Include it after common.glsl and the workgroup's size, which
// must be a power of two. It takes 8 bytes of shared memory an invocation.
//
//   float workgroup_sum(float), vec2 workgroup_sum(vec2), float workgroup_max(float)
//
// A kernel may define TEAM, a power of two, to reduce over each run of that many thread_index()
// values instead. With HALF it needs full subgroups, and a team is a subgroup or the workgroup.
#ifndef WORKGROUP_GLSL
#define WORKGROUP_GLSL

#ifndef TEAM
#define TEAM gl_WorkGroupSize.x
#endif

shared vec2 workgroup_partials[gl_WorkGroupSize.x];

// With HALF this needs full subgroups.
uint thread_index() {
#ifdef HALF
    return gl_SubgroupID * gl_SubgroupSize + gl_SubgroupInvocationID;
#else
    return gl_LocalInvocationID.x;
#endif
}

vec2 combine(bool largest, vec2 a, vec2 b) { return largest ? max(a, b) : a + b; }

vec2 workgroup_reduce(bool largest, vec2 value) {
#ifdef HALF
    value = largest ? subgroupMax(value) : subgroupAdd(value);
    if (TEAM < gl_WorkGroupSize.x || gl_NumSubgroups == 1u) return value;
    if (subgroupElect()) workgroup_partials[gl_SubgroupID] = value;
    barrier();
    value = workgroup_partials[0];
    for (uint i = 1u; i < gl_NumSubgroups; i++)
        value = combine(largest, value, workgroup_partials[i]);
#else
    uint thread = gl_LocalInvocationID.x, lane = thread % TEAM;
    workgroup_partials[thread] = value;
    barrier();
    for (uint span = TEAM / 2u; span > 0u; span /= 2u) {
        if (lane < span) {
            value = combine(largest, value, workgroup_partials[thread + span]);
            workgroup_partials[thread] = value;
        }
        barrier();
    }
    value = workgroup_partials[thread - lane];
#endif
    barrier();
    return value;
}

vec2 workgroup_sum(vec2 value) { return workgroup_reduce(false, value); }
float workgroup_sum(float value) { return workgroup_reduce(false, vec2(value, 0.0)).x; }
float workgroup_max(float value) { return workgroup_reduce(true, vec2(value, 0.0)).x; }

#endif

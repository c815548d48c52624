// The sum over each aligned run of `lanes` lanes, a constant power of two up to 32. It is written
// out, and takes four numbers at once, because NVIDIA's compiler unrolls no loop around a shuffle
// or a barrier: the arrays that such a loop indexes end up in memory.
vec4 neighbours_sum(vec4 v, uint lanes) {
    if (lanes > 1u) v += subgroupShuffleXor(v, 1u);
    if (lanes > 2u) v += subgroupShuffleXor(v, 2u);
    if (lanes > 4u) v += subgroupShuffleXor(v, 4u);
    if (lanes > 8u) v += subgroupShuffleXor(v, 8u);
    if (lanes > 16u) v += subgroupShuffleXor(v, 16u);
    return v;
}

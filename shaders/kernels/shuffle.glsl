// Exchanges within a subgroup, which need no barrier.
#extension GL_KHR_shader_subgroup_shuffle : require

// With the thread whose number differs in the one bit `distance`. All threads must call it.
uvec4 swap_with_neighbour(uvec4 raw, int distance) { return subgroupShuffleXor(raw, uint(distance)); }

// Shares rows out among teams of invocations; see teams_for() in csrc/vk/lower_rows.c. Lane l
// of a team owns chunks l, l + TEAM, ... of its row, and workgroup_sum() reduces over the team.
#include "chunks.glsl"

layout(constant_id = 2) const uint TEAM_SIZE = 32;
#define TEAM TEAM_SIZE
#include "workgroup.glsl"

// May be past the last row: such a team still takes part in the reductions.
uint team_row() { return group_index() * (THREADS / TEAM) + thread_index() / TEAM; }
uint team_lane() { return thread_index() % TEAM; }
uint own_chunk(uint i) { return i * TEAM + team_lane(); }

// Stands between the library and its CUDA runtime, through the linker's --wrap. The device is
// made to show three SMs, so that small problems give each block several tiles.
#pragma once

#include <string>
#include <vector>

/// 10 x major + minor, or 0 without a GPU.
int capability();
bool has_hopper();
size_t kernel_count();
std::vector<std::string> kernels_never_launched();

/// Rewrites the embedded PTX before its first use. A wait on an mbarrier passes at once.
void remove_instructions(const std::string& start);

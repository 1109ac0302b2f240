// Stands between the library and its CUDA runtime, through the linker's --wrap. The device is
// made to show three SMs, so that small problems give each block several tiles.
#pragma once

#include <functional>
#include <regex>
#include <string>

/// 10 x major + minor, or 0 without a GPU.
/// The SMs that the device reports. Set it before the first call of the library.
inline int shown_sms = 3;

int capability();
bool has_hopper();
size_t kernel_count();

/// For a kernel whose mangled name matches a pattern, given the match.
using Expected = std::function<bool(const std::smatch&)>;

/// Prints and counts the matching kernels that were never launched. A pattern that matches no
/// expected kernel counts as one, so that a new name cannot make the check pass.
int count_unlaunched(const std::string& pattern, const Expected& is_expected = {});

/// Rewrites the embedded PTX before its first use. A wait on an mbarrier passes at once.
void remove_instructions(const std::string& start);

// Prints each distinct fault once, and decides the process's exit status.
#pragma once

#include <string>

namespace tilewright::sim {

enum class Fault {
    out_of_bounds,
    misaligned,
    uninitialized,
    race,
    deadlock,
    async_hazard,
    proxy_fence,
    tensor_memory,
    invalid_operation,
};

const char* name_of(Fault fault);

/// Writes a line to stderr under the simulator's name.
void print_note(const std::string& text);

/// The same, and makes the process exit with status 1 when it ends.
void print_finding(const std::string& text);

/// Ends the process with status 2, because the simulator cannot go on.
[[noreturn]] void stop(const std::string& reason);

/// Counts a refused `<<<>>>` launch as a finding, unless the program asks for the error.
void set_launch_error_unread(bool unread);

}  // namespace tilewright::sim

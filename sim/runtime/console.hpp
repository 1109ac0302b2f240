// Prints a program's findings, and decides the process's exit status.
#pragma once

#include "check/findings.hpp"

namespace tilewright::sim {

/// Writes a line to stderr under the simulator's name.
void print_note(const std::string& text);

/// The same, and makes the process exit with status 1 when it ends.
void print_finding(const std::string& text);

/// Ends the process with status 2, because the simulator cannot go on.
[[noreturn]] void stop(const std::string& reason);

/// Counts a refused `<<<>>>` launch as a finding, unless the program asks for the error.
void set_launch_error_unread(bool unread);

/// Mutes what TILEWRIGHT_SIM_MUTE lists.
class Console final : public Log {
public:
    Console();
    void add(const Finding& finding) override { print_finding(finding.text); }
    void print(std::string_view text) override;
};

}  // namespace tilewright::sim

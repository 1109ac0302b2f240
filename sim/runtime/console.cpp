#include "runtime/console.hpp"

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>

namespace tilewright::sim {
namespace {

int finding_count = 0;
std::atomic<bool> launch_error_unread = false;

[[noreturn]] void exit_now(int status) {
    std::fflush(nullptr);
    std::_Exit(status);
}

// As a library destructor, this runs after the program's own exit handlers.
[[gnu::destructor]] void settle_exit_status() {
    if (launch_error_unread)
        print_finding("a kernel did not launch, and the program never checked");
    if (finding_count == 0) return;
    print_note(format("%d finding%s", finding_count, finding_count == 1 ? "" : "s"));
    exit_now(1);
}

}  // namespace

void print_note(const std::string& text) {
    std::fprintf(stderr, "tilewright sim: %s\n", text.c_str());
}

void print_finding(const std::string& text) {
    // A program that aborts over the error that it gets still ends with the status of a finding.
    if (finding_count++ == 0) std::signal(SIGABRT, [](int) { exit_now(1); });
    print_note(text);
}

void stop(const std::string& reason) {
    print_note(reason);
    exit_now(2);
}

void set_launch_error_unread(bool unread) { launch_error_unread = unread; }

Console::Console() {
    try {
        if (const char* names = std::getenv("TILEWRIGHT_SIM_MUTE")) mute(names);
    } catch (const std::invalid_argument& error) {
        stop(error.what());
    }
}

void Console::print(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stdout); }

}  // namespace tilewright::sim

#include "check/findings.hpp"

#include <algorithm>
#include <cctype>

namespace tilewright::sim {
namespace {

constexpr const char* fault_names[] = {"out of bounds",
                                       "misaligned",
                                       "deadlock",
                                       "invalid operation",
                                       "uninitialized shared memory",
                                       "shared-memory race",
                                       "asynchronous hazard",
                                       "missing proxy fence",
                                       "tensor-memory misuse",
                                       "global-memory race",
                                       "missing griddepcontrol.wait",
                                       "missing wgmma.fence",
                                       "missing tcgen05.fence",
                                       "undefined metadata"};

/// Leaves out case, spaces and punctuation, so that a name needs no quotes in a shell.
std::string letters_of(std::string_view name) {
    std::string letters;
    for (const unsigned char c : name) {
        if (!std::isspace(c) && !std::ispunct(c)) letters += std::tolower(c);
    }
    return letters;
}

Fault mutable_fault(std::string_view name) {
    std::string choices;
    for (int i = 0; i < int(std::size(fault_names)); ++i) {
        if (fails_launch(Fault(i))) continue;
        if (letters_of(name) == letters_of(fault_names[i])) return Fault(i);
        choices.append(choices.empty() ? "" : ", ").append(fault_names[i]);
    }
    throw std::invalid_argument("cannot mute '" + std::string(name) +
                                "'; the kinds that can be muted are: " + choices);
}

}  // namespace

const char* name_of(Fault fault) { return fault_names[int(fault)]; }

std::string Site::text() const {
    std::string text = instruction;
    for (const Line& line : lines) {
        text += &line == lines.data() ? " at " : "\n      inlining ";
        text.append(line.file).append(line.file.empty() ? "PTX line " : ":");
        text += std::to_string(line.number);
    }
    return text;
}

std::string Finding::Witness::text() const {
    return "block " + block.text() + ", thread " + thread.text() + ": " + site->text();
}

void Log::mute(std::string_view names) {
    while (!names.empty()) {
        const std::string_view name = names.substr(0, names.find(','));
        names.remove_prefix(std::min(name.size() + 1, names.size()));
        if (!letters_of(name).empty()) muted_ |= 1U << int(mutable_fault(name));
    }
}

}  // namespace tilewright::sim

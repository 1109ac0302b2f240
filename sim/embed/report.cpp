#include "embed/report.hpp"

namespace tilewright::sim {
namespace {

constexpr size_t max_output_bytes = 16 << 20;

std::string quote(std::string_view text) {
    std::string result = "\"";
    for (const char c : text) {
        if (uint8_t(c) < ' ' || c == '"' || c == '\\') {
            result += format("\\u%04x", c);
        } else {
            result += c;
        }
    }
    return result + '"';
}

void append(std::string& list, const std::string& item) {
    list.append(list.empty() ? "" : ", ").append(item);
}

std::string json_of(const Finding::Witness& witness) {
    const auto& [site, block, thread] = witness;
    std::string lines;
    for (const auto& [file, number] : site->lines) {
        if (!file.empty())
            append(lines, format(R"({"file": %s, "line": %d})", quote(file).c_str(), number));
    }
    return format(R"({"instruction": %s, "block": [%u, %u, %u], "thread": [%u, %u, %u], )"
                  R"("ptx_line": %d, "lines": [%s]})",
                  quote(site->instruction).c_str(), block.x, block.y, block.z, thread.x, thread.y,
                  thread.z, site->ptx_line, lines.c_str());
}

}  // namespace

void Report::add(const Finding& finding) {
    std::string accesses;
    for (const Finding::Witness& witness : finding.witnesses) append(accesses, json_of(witness));
    append(findings_,
           format(R"({"kind": "%s", "text": %s, "accesses": [%s]})", name_of(finding.fault),
                  quote(finding.text).c_str(), accesses.c_str()));
}

void Report::print(std::string_view text) {
    output_ += text.substr(0, max_output_bytes - output_.size());
}

void Report::set(const char* key, uint64_t value) {
    numbers_ += format(R"(, "%s": %lu)", key, value);
}

std::string Report::json(std::string_view error) const {
    return format(R"({"error": %s, "output": %s, "findings": [%s]%s})", quote(error).c_str(),
                  quote(output_).c_str(), findings_.c_str(), numbers_.c_str());
}

}  // namespace tilewright::sim

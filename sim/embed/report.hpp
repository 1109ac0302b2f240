// What a call of the C interface has to say, as JSON.
#pragma once

#include "check/findings.hpp"

namespace tilewright::sim {

class Report final : public Log {
public:
    void add(const Finding& finding) override;
    void print(std::string_view text) override;
    void set(const char* key, uint64_t value);

    bool has_findings() const { return !findings_.empty(); }
    std::string json(std::string_view error) const;

private:
    std::string findings_, output_, numbers_;
};

}  // namespace tilewright::sim

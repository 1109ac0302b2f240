// Lists of GPU targets.
#include "inspect/describe.hpp"
#include "support.hpp"

using namespace tilewright;
using namespace tilewright::detail;

void fuzz(const std::string& text) {
    const std::vector<Target> targets = parse_targets(text);
    for (const Target target : targets)
        require([&] { return parse_target(to_string(target)) == target; });
    accepts([&] { gencode_flags(text, 1209); });
    explaining::describe_targets(targets).text(false);
}

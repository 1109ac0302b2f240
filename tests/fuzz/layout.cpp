// The notation of layouts and tilers, expressions, and the pictures of their results.
#include "inspect/describe.hpp"
#include "support.hpp"
#include "tilewright/layout/notation.hpp"
#include "tilewright/layout/print.hpp"

using namespace tilewright;
using namespace tilewright::explaining;

void fuzz(const std::string& text) {
    accepts([&] {
        const std::string printed = to_string(parse_layout(text.c_str()));
        require([&] { return to_string(parse_layout(printed.c_str())) == printed; });
    });
    accepts([&] {
        const std::string printed = to_string(evaluate_tiler(text));
        require([&] { return to_string(evaluate_tiler(printed)) == printed; });
    });

    const auto value = evaluate(text);
    const Mapping* mapping = std::get_if<Mapping>(&value);
    if (!mapping) return;
    const std::string printed = to_string(*mapping);
    require([&] { return to_string(std::get<Mapping>(evaluate(printed))) == printed; });

    // Pictures are slow, so only inputs that end in a space get them.
    if (!text.ends_with(' ')) return;
    accepts([&] { to_svg(describe_layout(*mapping).grids); });
    accepts([&] { describe_thread_values(*mapping, 8).text(true); });
    describe_banks(*mapping, 16, bank_conflicts(*mapping, 16)).text(false);
}

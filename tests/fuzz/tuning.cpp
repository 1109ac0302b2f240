// Tuning files, with ';' for the end of a line. Each choice also goes to the planner of each GPU.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "support.hpp"
#include "tilewright/gemm.hpp"

using namespace tilewright;

void fuzz(const std::string& text) {
    static const std::string path = "/proc/self/fd/" + std::to_string(memfd_create("tuning", 0));
    std::string lines = text;
    std::replace(lines.begin(), lines.end(), ';', '\n');
    std::ofstream(path, std::ios::binary) << lines;
    forget_tuning();
    load_tuning(path);

    std::istringstream words(lines);
    std::string skipped, format, activations, config;
    words >> skipped >> skipped >> skipped >> skipped;
    for (int64_t m = 0, n = 0, k = 0; words >> format >> activations >> m >> n >> k >> config;) {
        for (const char* target : {"sm_80", "sm_89", "sm_90a", "sm_100a", "sm_120a"}) {
            accepts([&] {
                explain(
                    m, n, k, parse_format(format),
                    {.activations = parse_format(activations), .target = target, .config = config});
            });
        }
    }
}

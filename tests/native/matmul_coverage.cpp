// Runs the tests of `matmul` on a GPU other than Hopper, and fails unless they launch each mma.sync
// kernel that it has a use for.
#include <gtest/gtest.h>

#include "shipped/intercept.hpp"
#include "tilewright/kernels/sm80_matmul/tiles.hpp"

int main(int argc, char** argv) {
    using namespace tilewright;
    using namespace detail::sm80_matmul;
    testing::InitGoogleTest(&argc, argv);
    int failures = RUN_ALL_TESTS();
    const Target gpu = Target::of_device(capability() / 10, capability() % 10);
    for (const std::string& kernel : kernels_never_launched()) {
        const size_t at = kernel.find("KernelILi");
        if (kernel.find("warp_gemm_kernel") == std::string::npos) continue;
        const Tile& tile = tiles[std::stoi(kernel.substr(at + 9))];
        if (!tile.is_used_on(gpu)) continue;
        std::printf("never launched: %s\n", kernel.c_str());
        ++failures;
    }
    return failures != 0;
}

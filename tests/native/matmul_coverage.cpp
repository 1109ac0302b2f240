// Runs the tests of `matmul` on a GPU other than Hopper, and fails unless they launch each mma.sync
// kernel that it has a use for.
#include <gtest/gtest.h>

#include "shipped/intercept.hpp"
#include "tilewright/kernels/sm80/gemm_tiles.hpp"

int main(int argc, char** argv) {
    using namespace tilewright;
    using namespace detail::sm80_gemm;
    testing::InitGoogleTest(&argc, argv);
    int failures = RUN_ALL_TESTS();
    const Target gpu = Target::of_device(capability() / 10, capability() % 10);
    failures +=
        count_unlaunched("sm80_gemm6KernelILi([0-9]+)ELi([0-9]+)", [&](const std::smatch& found) {
            return make_tile(std::stoi(found[1]), std::stoi(found[2])).is_used_on(gpu);
        });
    return failures != 0;
}

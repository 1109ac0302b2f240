// Runs the tests of `matmul` in the simulator, and fails unless they launch each of its kernels.
#include <gtest/gtest.h>

#include "shipped/intercept.hpp"

int main(int argc, char** argv) {
    testing::InitGoogleTest(&argc, argv);
    int failures = RUN_ALL_TESTS();
    for (const std::string& kernel : kernels_never_launched()) {
        for (const char* own : {"matmul_kernel", "PlainMatmul", "UntileScales", "WidenOperand"}) {
            if (kernel.find(own) == std::string::npos) continue;
            std::printf("never launched: %s\n", kernel.c_str());
            ++failures;
        }
    }
    return failures != 0;
}

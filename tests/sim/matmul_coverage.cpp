// Runs the tests of `matmul` in the simulator, and fails unless they launch each of its kernels.
#include <gtest/gtest.h>

#include "shipped/intercept.hpp"

int main(int argc, char** argv) {
    testing::InitGoogleTest(&argc, argv);
    int failures = RUN_ALL_TESTS();
    for (const char* own : {"sm90_gemm", "ExactGemm", "UntileScales", "Widen"})
        failures += count_unlaunched(own);
    return failures != 0;
}

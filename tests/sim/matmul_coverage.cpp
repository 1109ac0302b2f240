// Runs the tests of `matmul` in the simulator, and fails unless they launch each of its kernels.
#include <gtest/gtest.h>

#include "shipped/intercept.hpp"
#include "tilewright/kernels/operands/widen.hpp"

int main(int argc, char** argv) {
    testing::InitGoogleTest(&argc, argv);
    int failures = RUN_ALL_TESTS();
    static_assert(tilewright::detail::operand_kinds[7].type == tilewright::DType::f64);
    for (const char* own :
         {"sm90_gemm", "sm80_gemm6KernelILi7E", "ExactGemm", "UntileScales", "Widen", "StagePlain"})
        failures += count_unlaunched(own);
    return failures != 0;
}

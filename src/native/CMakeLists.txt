target_sources(tilewright_gemm_core PRIVATE linear.cpp operands.cpp plan.cpp)

set(architectures ${CMAKE_CUDA_ARCHITECTURES})
list(FILTER architectures INCLUDE REGEX "^1[0-2][0-9][af]")
if(TILEWRIGHT_CUDA AND architectures)
    tilewright_add_gpu_part(tilewright_native "${architectures}" launch.cu quantize.cu)
else()
    target_sources(tilewright_gemm_core PRIVATE absent.cpp)
endif()

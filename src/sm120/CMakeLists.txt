target_sources(tilewright_gemm_core PRIVATE tilings.cpp)

set(architectures ${CMAKE_CUDA_ARCHITECTURES})
list(FILTER architectures INCLUDE REGEX "^12[0-9][af]")
if(TILEWRIGHT_CUDA AND architectures)
    tilewright_add_gpu_part(tilewright_sm120 "${architectures}" launch.cu)
else()
    target_sources(tilewright_gemm_core PRIVATE absent.cpp)
endif()

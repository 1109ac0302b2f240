add_library(tilewright_moe OBJECT cpu.cpp moe.cpp ../tuning.cpp)
tilewright_configure_part(tilewright_moe)

if(TILEWRIGHT_CUDA)
    tilewright_add_gpu_part(tilewright_moe_kernels "${CMAKE_CUDA_ARCHITECTURES}" launch.cu)
else()
    target_sources(tilewright_moe PRIVATE absent.cpp)
endif()

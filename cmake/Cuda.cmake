# Decides whether this build has GPU code, and for which targets.
set(TILEWRIGHT_ARCHS "$ENV{TILEWRIGHT_ARCHS}" CACHE STRING "GPU targets, such as 90a")
set(TILEWRIGHT_CUDA OFF)
if(TILEWRIGHT_ARCHS)
    set(TILEWRIGHT_CUDA ON)
    set(CMAKE_CUDA_ARCHITECTURES "90a-real")
    enable_language(CUDA)
    find_package(CUDAToolkit REQUIRED)
endif()

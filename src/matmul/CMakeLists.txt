add_library(tilewright_matmul OBJECT
    absent.cpp arguments.cpp blackwell.cpp cpu.cpp explain.cpp hopper.cpp matmul.cpp operands.cpp
    warps.cpp)
tilewright_configure_part(tilewright_matmul)
if(NOT TILEWRIGHT_CUDA)
    return()
endif()

# absent.cpp stands in for each part that is not named.
function(tilewright_add_matmul_part part architectures)
    if(architectures)
        string(TOUPPER ${part} name)
        set_property(SOURCE absent.cpp APPEND PROPERTY COMPILE_DEFINITIONS TILEWRIGHT_HAS_${name})
        tilewright_add_gpu_part(tilewright_matmul_${part} "${architectures}" ${part}.cu)
    endif()
endfunction()

tilewright_add_matmul_part(jobs "${CMAKE_CUDA_ARCHITECTURES}")
if(sm_90a IN_LIST TILEWRIGHT_TARGETS)
    tilewright_add_matmul_part(hopper 90a-real)
endif()
set(architectures ${CMAKE_CUDA_ARCHITECTURES})
list(FILTER architectures EXCLUDE REGEX "^(90a?|[2-7][0-9])(-real)?$")
tilewright_add_matmul_part(warps "${architectures}")

// The tile library for kernels, under nvcc or NVRTC: tile.hpp, and every instruction.
#pragma once

#include "tilewright/atom/cluster.cuh"
#include "tilewright/atom/control.cuh"
#include "tilewright/atom/mma_sync.cuh"
#include "tilewright/atom/reduce.cuh"
#include "tilewright/atom/tcgen05.cuh"
#include "tilewright/atom/tensor_memory.cuh"
#include "tilewright/atom/tiled_copy.cuh"
#include "tilewright/atom/tma_pair.cuh"
#include "tilewright/atom/wgmma.cuh"
#include "tilewright/pipeline/ring.cuh"
#include "tilewright/pipeline/shared_plan.cuh"
#include "tilewright/pipeline/tile_mma.cuh"
#include "tilewright/tile.hpp"

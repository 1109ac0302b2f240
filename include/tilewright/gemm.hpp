// Linear layers with block-scaled weights: link to tilewright::gemm.
#pragma once

#include "tilewright/gemm/explain.hpp"
#include "tilewright/gemm/linear.hpp"
#include "tilewright/gemm/matmul.hpp"
#include "tilewright/gemm/moe.hpp"
#include "tilewright/gemm/owning.hpp"
#include "tilewright/gemm/tuning.hpp"

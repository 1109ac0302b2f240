// What the code that Python's tilewright.dsl writes needs. Its names may change in any release.
#pragma once

#include "tilewright/dsl/cluster.cuh"
#include "tilewright/dsl/shared.cuh"
#include "tilewright/tile.cuh"

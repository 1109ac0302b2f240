// Layouts, their notation and all of their algebra.
#pragma once

#include "tilewright/layout/at.hpp"
#include "tilewright/layout/notation.hpp"
#include "tilewright/layout/recast.hpp"
#include "tilewright/layout/swizzle.hpp"
#include "tilewright/layout/tiling.hpp"

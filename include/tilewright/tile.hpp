// The tile library for plain C++: layouts, targets and the descriptions of atoms.
#pragma once

#include "tilewright/atom/descriptor.hpp"
#include "tilewright/atom/mma_id.hpp"
#include "tilewright/atom/tiled_copy.hpp"
#include "tilewright/atom/tiled_mma.hpp"
#include "tilewright/format/element.hpp"
#include "tilewright/format/scale_layout.hpp"
#include "tilewright/layout/algebra.hpp"
#include "tilewright/layout/view.hpp"
#include "tilewright/target/feature.hpp"

// The per-row tables of slabs, which are worked out on the host.
#pragma once

#include <optional>
#include <span>

#include "survey.hpp"

namespace tilewright::detail::slab {

struct Row : RowFacts {
    float scale;  ///< the format's fp32 scale if it has one for the tensor or the row, and else 1
};

/// What these rows need; see scale_codes.hpp.
int headroom_of(Order order, std::span<const Row> rows);

/// Returns the first row that the order cannot hold, if there is one.
std::optional<int64_t> fill_tables(std::span<const Row> rows, int headroom, const Weights& tables);

}  // namespace tilewright::detail::slab

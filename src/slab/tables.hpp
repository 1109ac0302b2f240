// The header and the per-row tables of slabs, which are worked out on the host.
#pragma once

#include <span>

#include "survey.hpp"

namespace tilewright::detail::slab {

struct Row : RowFacts {
    float scale;  ///< the format's fp32 scale if it has one for the tensor or the row, and else 1
};

/// One for all the rows of all experts.
Header choose_header(Order order, std::span<const Row> rows);

void fill_tables(std::span<const Row> rows, const Header& header, const Weights& tables);

}  // namespace tilewright::detail::slab

// Pictures of layouts: their offsets, their banks, and which thread holds which element.
#pragma once

#include <optional>

#include "explain/banks.hpp"
#include "explain/grid.hpp"
#include "tilewright/layout/partition.hpp"

namespace tilewright::explaining {

struct OwnerStyle {
    int marked_thread = -1;
    int threads_per_colour = 1;
};

/// Each element's lowest thread and its value there. Neighbours in one thread share a cell.
Grid owner_grid(const std::string& title, const Partition& partition, const OwnerStyle& style = {});

/// The offsets, with the first mode down the rows and the others across.
Report describe_layout(const Mapping& mapping);

/// The layout as a map from (thread, value) to `row + rows * column`.
Report describe_thread_values(const Mapping& mapping, int64_t rows);

/// The layout as an access to shared memory.
Report describe_banks(const Mapping& access, int64_t element_bits, const BankConflicts& conflicts);

}  // namespace tilewright::explaining

#pragma once

#include <cstdint>
#include <functional>

namespace tilewright::detail::cpu {

/// Calls body(0) ... body(tasks - 1) on at most `threads` threads (0: all), this one among them.
/// The body must not throw.
void parallel_for(int64_t tasks, int threads, const std::function<void(int64_t)>& body);

}  // namespace tilewright::detail::cpu

// What the driver gives to device code: printf, assert and trap.
#pragma once

#include "isa/decoder.hpp"

namespace tilewright::sim {

void emit_trap(Decoder& decoder, const char* reason);

/// `bound` has the .param variables of the result and then of the arguments.
void decode_system_call(Decoder& decoder, const std::string& name,
                        const std::vector<Linker::Symbol>& bound);

}  // namespace tilewright::sim

// The simulator's PTX: parsed, linked and, if it has no loop, run by one warp. Text that does not
// start with a header is the body of a kernel.
#include <algorithm>
#include <cstring>

#include "isa/linker.hpp"

using namespace tilewright::sim;

// A finding is a right answer here.
const char* tilewright::sim::name_of(Fault) { return ""; }
void tilewright::sim::print_finding(const std::string&) {}

namespace {

constexpr uint64_t buffer_bytes = 4096;

/// Hopper's and Blackwell's instructions exclude each other.
std::string as_module(const std::string& text) {
    if (text.starts_with(".version")) return text;
    const auto has = [&](const char* word) { return text.find(word) != text.npos; };
    const std::string target = has("wgmma")                        ? "sm_90a"
                               : has("mma.sync") && has(".kind::") ? "sm_120a"
                                                                   : "sm_100a";
    return ".version 8.8 .target " + target + R"( .address_size 64
        .entry k(.param .u64 buffer) {
        .shared .align 1024 .b8 tile[4096], bar[8];
        .reg .b16 h<4>; .reg .b32 r<16>; .reg .b64 x<4>; .reg .b128 q; .reg .pred p;
        ld.param.u64 x0, [buffer]; mov.u32 r0, tile; mov.u32 r1, %laneid; mov.u32 r2, 0;
        mov.u64 x1, 0x10040; )" +
           text + "\n}";
}

bool has_loop(const Program& program) {
    for (int pc = 0; pc < int(program.code.size()); ++pc) {
        if (program.code[pc].target >= 0 && program.code[pc].target <= pc) return true;
    }
    return false;
}

void run(const Gpu& gpu, GlobalMemory& memory, Program& program) {
    std::vector<uint8_t> buffer(buffer_bytes), parameters(program.parameter_bytes);
    const auto address = reinterpret_cast<uint64_t>(buffer.data());
    if (parameters.size() >= sizeof address)
        std::memcpy(parameters.data(), &address, sizeof address);
    memory.adopt(buffer.data(), buffer_bytes);
    Launch launch{gpu, memory, program, {}, {warp_size}, {}, true, 0, 32, 1, 0, parameters};
    Grid(launch).run();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
    GlobalMemory memory;
    try {
        const LoadedModule module(as_module({data, size}), memory);
        const Gpu* gpu = Gpu::find(module.target.capability);
        for (const auto& [name, function] : module.syntax.functions) {
            if (!gpu || !function.is_kernel) continue;
            Program program = std::move(Linker(module, function, *gpu).program);
            if (!has_loop(program)) run(*gpu, memory, program);
        }
    } catch (const MalformedPtx&) {
        return 0;
    } catch (const Unsupported&) {
        return 0;
    } catch (const Aborted&) {
        return 0;
    }
    return 0;
}

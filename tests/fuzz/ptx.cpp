// The simulator's PTX: parsed, linked and, if it has no loop, run by one warp. Text that does not
// start with a header is the body of a kernel.
#include <algorithm>
#include <cstring>

#include "isa/linker.hpp"

using namespace tilewright::sim;

namespace {

constexpr uint64_t buffer_bytes = 4096;

/// A finding is a right answer here.
struct Silence final : Log {
    void add(const Finding&) override {}
    void print(std::string_view) override {}
};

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
    Silence log;
    Launch launch{gpu, memory, log, program, {}, {warp_size}, {}, true, 0, 32, 1, parameters};
    Grid(launch).run();
}

/// Another word that could stand in this one's place.
std::string like(const std::string& word, Random& random) {
    const auto pick = [&](std::initializer_list<const char*> words) {
        return std::string(words.begin()[random.below(words.size())]);
    };
    if (Type::named(word)) {
        return pick({"pred", "b8", "s8", "u16", "s16x2", "f16", "f16x2", "bf16", "bf16x2", "b32",
                     "s32", "f32", "s64", "u64", "f64", "b128"});
    }
    if (std::isdigit(uint8_t(word[0])) && random.below(2))
        return std::to_string(std::strtoull(word.c_str(), nullptr, 0) ^ 1ULL << random.below(64));
    return pick({"0", "1", "-1", "8", "33", "256", "0x7fffffff", "0x80000000", "0x8000000000000000",
                 "0f7FC00000", "_", "p", "q", "r0", "r1", "x0", "x1", "tile", "bar"});
}

}  // namespace

extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t capacity);

/// Changed bytes seldom get past the parser, so most changes are to a whole word.
extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t capacity, unsigned seed) {
    Random random(seed);
    std::string text(data, size);
    constexpr const char* gaps = " .,;:{}[]()|@!\n";
    const size_t begin = text.find_first_not_of(gaps, text.find_first_of(gaps, random.below(size)));
    if (begin == text.npos || random.below(4) == 0) return LLVMFuzzerMutate(data, size, capacity);
    const std::string word = text.substr(begin, text.find_first_of(gaps, begin) - begin);
    if (text[begin - 1] == '.' && !Type::named(word)) return LLVMFuzzerMutate(data, size, capacity);
    return text.replace(begin, word.size(), like(word, random)).copy(data, capacity);
}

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
    }
    return 0;
}

// Step 2: an atom says which thread holds which element, and a tiled MMA repeats that over a
// block's tile. This needs no GPU.
#include <iostream>

#include <tilewright/layout/print.hpp>
#include <tilewright/tile.hpp>

using namespace tilewright;

constexpr TiledMma nvfp4{.atom = "sm120_mxf4nvf4_m16n8k64_ue4m3_vs16"_mma,
                         .atoms = "(4,2,1):(1,4,0)"_layout,
                         .permutation = "<128,(8,2,2):(1,16,8),64>"_tiler};
static_assert(nvfp4.shape() == Mnk{128, 32, 64} && nvfp4.threads() == 8 * 32);

using Block = BlockMma<nvfp4, 128, 128, 128>;

void print(const char* name, const Partition& partition, int thread) {
    std::cout << name << " is " << to_string(partition.layout) << "\n  thread " << thread << " has";
    for (int value = 0; value < 8; ++value) {
        const auto [row, column] = partition(thread, value);
        std::cout << " (" << row << ',' << column << ')';
    }
    std::cout << " and " << partition.values() - 8 << " more\n";
}

int main() {
    std::cout << nvfp4.atom.ptx().c_str() << '\n' << info(nvfp4.atom.feature()).requirement << '\n';
    print("A", Block::a, 5);
    print("A's scales", Block::a_scales, 5);
    print("C", Block::c, 5);
}

// Orders a kernel's instructions so that running the earliest lanes first reconverges a warp.
#include <algorithm>

#include "isa/linker.hpp"

namespace tilewright::sim {
namespace {

struct BasicBlock {
    int first = 0, end = 0;
    std::vector<int> successors, predecessors;
    int order = -1;  // in reverse postorder
    /// The orders of its loops' headers, outermost first, and then its own.
    std::vector<int> key;
};

std::vector<BasicBlock> split(const std::vector<Instruction>& code) {
    std::vector<int> block_at(code.size() + 1, -1);
    block_at[0] = 0;
    for (size_t pc = 0; pc < code.size(); ++pc) {
        if (code[pc].target >= 0) block_at[code[pc].target] = 0;
        if (!code[pc].run) block_at[pc + 1] = 0;
    }
    std::vector<BasicBlock> blocks;
    for (size_t pc = 0; pc < code.size(); ++pc) {
        if (block_at[pc] == 0) {
            block_at[pc] = blocks.size();
            blocks.emplace_back().first = pc;
        }
        blocks.back().end = pc + 1;
    }
    for (BasicBlock& block : blocks) {
        const Instruction& last = code[block.end - 1];
        if (last.target >= 0) block.successors.push_back(block_at[last.target]);
        if (last.run || last.guard.row != 0) block.successors.push_back(block_at[block.end]);
    }
    return blocks;
}

/// The reachable blocks, each before its successors except along back edges.
std::vector<int> reverse_postorder(std::vector<BasicBlock>& blocks) {
    std::vector<int> order;
    std::vector<std::pair<int, size_t>> stack{{0, 0}};
    blocks[0].order = 0;
    while (!stack.empty()) {
        const int block = stack.back().first;
        if (stack.back().second == blocks[block].successors.size()) {
            order.push_back(block);
            stack.pop_back();
            continue;
        }
        const int next = blocks[block].successors[stack.back().second++];
        blocks[next].predecessors.push_back(block);
        if (blocks[next].order < 0) stack.emplace_back(next, 0);
        blocks[next].order = 0;
    }
    std::reverse(order.begin(), order.end());
    for (size_t i = 0; i < order.size(); ++i) blocks[order[i]].order = i;
    return order;
}

}  // namespace

void rank_instructions(std::vector<Instruction>& code) {
    std::vector<BasicBlock> blocks = split(code);
    std::vector<int> order = reverse_postorder(blocks);
    for (const int index : order) {
        // Mark the block, then walk from its back edges to mark the loop that it heads.
        const int header = blocks[index].order;
        blocks[index].key.push_back(header);
        for (std::vector<int> work = blocks[index].predecessors; !work.empty();) {
            BasicBlock& block = blocks[work.back()];
            work.pop_back();
            if (block.order < header || (!block.key.empty() && block.key.back() == header))
                continue;
            block.key.push_back(header);
            work.insert(work.end(), block.predecessors.begin(), block.predecessors.end());
        }
    }
    std::sort(order.begin(), order.end(),
              [&](int a, int b) { return blocks[a].key < blocks[b].key; });
    int rank = 0;
    for (const int index : order) {
        for (int pc = blocks[index].first; pc < blocks[index].end; ++pc) code[pc].rank = rank++;
    }
}

}  // namespace tilewright::sim

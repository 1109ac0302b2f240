#include "explain/banks.hpp"

#include <algorithm>
#include <array>
#include <set>

namespace tilewright::explaining {
namespace {

constexpr int banks = 32;

/// `offsets` has a row of values for each thread.
bool moves_in_vectors(const std::vector<int64_t>& offsets, int values, int width) {
    if (values % width != 0) return false;
    for (size_t i = 0; i < offsets.size(); ++i) {
        const int64_t place = int64_t(i % width), first = offsets[i - place];
        if (first % width != 0 || offsets[i] != first + place) return false;
    }
    return true;
}

/// Adds the phase in which threads from `first_thread` on access these bytes.
void add_phase(BankConflicts& found, int first_thread, const std::vector<int64_t>& bytes) {
    // A wider vector is aligned, so its other words conflict just as its first one does.
    std::array<std::set<int64_t>, banks> words;
    for (const int64_t byte : bytes) words[byte / 4 % banks].insert(byte / 4);
    const auto busiest = std::max_element(words.begin(), words.end(),
                                          [](auto& a, auto& b) { return a.size() < b.size(); });
    const int ways = int(busiest->size());
    ++found.phases;
    found.passes += ways;
    if (ways <= found.ways) return;
    found.ways = ways;
    found.bank = int(busiest - words.begin());
    found.threads.clear();
    for (int lane = 0; lane < int(bytes.size()); ++lane) {
        if (busiest->count(bytes[lane] / 4)) found.threads.push_back(first_thread + lane);
    }
}

}  // namespace

BankConflicts bank_conflicts(const Mapping& access, int64_t element_bits) {
    TILEWRIGHT_CHECK(
        detail::is_power_of_two(element_bits) && element_bits >= 4 && element_bits <= 128,
        "give the size of an element in bits: 4, 8, 16, 32, 64 or 128");
    TILEWRIGHT_CHECK(size(access.layout.mode(0)) <= 1024 && size(access.layout) <= 1 << 18 &&
                         cosize(access.layout) + access.offset <= int64_t(1) << 32,
                     "an access is a (thread, value) layout of at most 1024 threads and 262144 "
                     "values in all, with offsets below 2^32");
    const int threads = int(size(access.layout.mode(0))),
              values = int(size(access.layout) / threads);
    std::vector<int64_t> offsets;
    for (int thread = 0; thread < threads; ++thread) {
        for (int value = 0; value < values; ++value)
            offsets.push_back(access(thread + threads * value));
    }
    int width = int(128 / element_bits);
    while (!moves_in_vectors(offsets, values, width)) width /= 2;

    BankConflicts found;
    found.vector_bytes = int(ceil_div(width * element_bits, 8));
    found.instructions = values / width;
    const int lanes = std::min(32, 4 * banks / found.vector_bytes);
    for (int value = 0; value < values; value += width) {
        for (int first = 0; first < threads; first += lanes) {
            std::vector<int64_t> bytes;
            for (int thread = first; thread < std::min(first + lanes, threads); ++thread) {
                bytes.push_back(offsets[thread * values + value] * element_bits / 8);
            }
            add_phase(found, first, bytes);
        }
    }
    return found;
}

}  // namespace tilewright::explaining

// Runs every planted kernel with and without its fault, under several schedules.
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <cstdio>
#include <fstream>
#include <string>
#include <vector>

namespace {

struct Marker {
    std::string program, kernel, finding;
    int line;
};

std::vector<Marker> read_markers() {
    std::vector<Marker> markers;
    for (const std::string program :
         {"planted_threads", "planted_hopper", "planted_blackwell", "planted_grid"}) {
        std::ifstream source(SOURCE_DIRECTORY "/" + program + ".cu");
        int number = 0;
        for (std::string line; ++number, std::getline(source, line);) {
            const size_t comment = line.find("  // "), colon = line.find(": ", comment);
            if (comment == line.npos || colon == line.npos) continue;
            markers.push_back({program, line.substr(comment + 5, colon - comment - 5),
                               line.substr(colon + 2), number});
        }
    }
    return markers;
}

struct Outcome {
    int status;
    std::string output;

    int count(const std::string& text) const {
        int found = 0;
        for (size_t at = 0; (at = output.find(text, at)) != output.npos; ++at) ++found;
        return found;
    }
};

Outcome run(const std::string& program, const std::string& arguments, int seed = 0) {
    std::string command = "TILEWRIGHT_SIM_SEED=" + std::to_string(seed);
    command += " '" PROGRAM_DIRECTORY "/sim_" + program + "' " + arguments + " 2>&1";
    FILE* pipe = popen(command.c_str(), "r");
    std::string output;
    for (int c = 0; (c = std::fgetc(pipe)) != EOF;) output += char(c);
    const int status = pclose(pipe);
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, output};
}

class Planted : public testing::TestWithParam<Marker> {};

TEST_P(Planted, IsFoundAndOtherwiseQuiet) {
    const Marker& marker = GetParam();
    for (int seed = 0; seed < 4; ++seed) {
        const Outcome right = run(marker.program, marker.kernel + " right", seed);
        EXPECT_EQ(right.status, 0);
        EXPECT_EQ(right.output, "cudaSuccess\n");

        const Outcome faulty = run(marker.program, marker.kernel + " faulty", seed);
        SCOPED_TRACE(faulty.output);
        EXPECT_EQ(faulty.status, 1);
        const size_t start = faulty.output.find("tilewright sim: " + marker.finding);
        ASSERT_NE(start, faulty.output.npos);
        EXPECT_TRUE(faulty.count(" in kernel " + marker.kernel + "(int*, bool)\n  block ("));
        EXPECT_TRUE(faulty.count("), thread ("));
        const std::string place = marker.program + ".cu:" + std::to_string(marker.line) + "\n";
        EXPECT_NE(faulty.output.find(place, start), faulty.output.npos) << place;
    }
}

INSTANTIATE_TEST_SUITE_P(, Planted, testing::ValuesIn(read_markers()), [](const auto& test) {
    return test.param.kernel + "_" + std::to_string(test.param.line);
});

TEST(Findings, AreEachReportedOnce) {
    const Outcome outcome = run("planted_threads", "two_faults faulty");
    EXPECT_EQ(outcome.count(" in kernel "), 2);
    EXPECT_EQ(outcome.count("tilewright sim: 2 findings"), 1);
    EXPECT_EQ(outcome.count("cudaErrorIllegalAddress"), 1);
}

TEST(Findings, NameTheThreadAtFault) {
    const Outcome outcome = run("planted_threads", "global_overrun faulty");
    EXPECT_EQ(outcome.count("block (0,0,0), thread (31,0,0): st.global"), 1);
    EXPECT_EQ(outcome.count("4 bytes at offset 4096 of an allocation of 4096 bytes"), 1);
}

TEST(Findings, SayWhoWaitsOnWhat) {
    const Outcome barriers = run("planted_threads", "crossed_barriers faulty");
    EXPECT_EQ(barriers.count("it waits for barrier 1, which has 1 of 2 warps"), 1);
    EXPECT_EQ(barriers.count("it waits for barrier 2, which has 1 of 2 warps"), 1);
    const Outcome bytes = run("planted_hopper", "missing_bytes faulty");
    EXPECT_EQ(bytes.count("missing 0 of 1 arrivals and 16 bytes), as do 63 more threads"), 1);
}

TEST(Findings, NameTheFenceThatIsMissing) {
    const Outcome sender = run("planted_blackwell", "unfenced_sender faulty");
    EXPECT_TRUE(sender.count("before_thread_sync") && !sender.count("after_thread_sync"));
    const Outcome receiver = run("planted_blackwell", "unfenced_receiver faulty");
    EXPECT_TRUE(receiver.count("after_thread_sync") && !receiver.count("before_thread_sync"));
}

TEST(Findings, NameTheEarlierKernel) {
    const Outcome outcome = run("planted_grid", "early_in_chain faulty");
    EXPECT_EQ(outcome.count("write below, by the earlier kernel producer(int*, bool)\n"), 1);
    EXPECT_EQ(outcome.count("it reads offset 0 of an allocation of 4096 bytes"), 1);
}

TEST(Schedules, RepeatForASeedAndVaryBetweenSeeds) {
    const auto output = [](int seed) {
        return run("planted_threads", "no_barrier faulty", seed).output;
    };
    bool varies = false;
    for (int seed = 1; seed < 8; ++seed) {
        EXPECT_EQ(output(seed), output(seed));
        varies |= output(seed) != output(0);
    }
    EXPECT_TRUE(varies);
}

}  // namespace

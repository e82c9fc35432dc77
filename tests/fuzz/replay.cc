// Stands in for libFuzzer in ordinary builds: gives a fuzzer each seed, and then seeded mutations of it.
//
//   NAME_fuzzer MUTATIONS_PER_SEED SEED_FILE...
#include <cstdint>
#include <exception>
#include <fstream>
#include <iostream>
#include <iterator>
#include <random>
#include <string>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace {

std::string mutate(std::string bytes, unsigned seed) {
  std::mt19937 random(seed);
  for (auto edits = 1 + random() % 2; edits > 0 && !bytes.empty(); --edits) {
    const size_t at = random() % bytes.size();
    // Most edits keep the length, so that a format with length prefixes still parses.
    const auto kind = random() % 10;
    if (kind == 0) {
      bytes.erase(at, 1 + random() % 8);
    } else if (kind < 3) {
      bytes[at] = static_cast<char>(random());
    } else if (kind < 5) {
      bytes[at] = bytes[random() % bytes.size()];
    } else if (kind < 7) {
      bytes[at] = static_cast<char>(random() % 4);
    } else {
      bytes[at] = static_cast<char>(bytes[at] ^ (1 << (random() % 4)));
    }
  }
  return bytes;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) {
    std::cerr << "usage: " << argv[0] << " MUTATIONS_PER_SEED SEED_FILE...\n";
    return 2;
  }
  const unsigned long mutations = std::stoul(argv[1]);
  int failures = 0;
  for (int i = 2; i < argc; ++i) {
    std::ifstream file(argv[i], std::ios::binary);
    if (!file) {
      std::cerr << "cannot read " << argv[i] << '\n';
      return 2;
    }
    const std::string seed(std::istreambuf_iterator<char>(file), {});
    for (unsigned round = 0; round <= mutations; ++round) {
      const std::string input = round == 0 ? seed : mutate(seed, round);
      try {
        LLVMFuzzerTestOneInput(reinterpret_cast<const uint8_t*>(input.data()), input.size());
      } catch (const std::exception& finding) {
        std::cerr << argv[i] << ", mutation " << round << ": " << finding.what() << '\n';
        ++failures;
      }
    }
  }
  return failures == 0 ? 0 : 1;
}

#pragma once

#include <climits>
#include <cstdio>
#include <functional>
#include <string>

namespace example {

/// A command line of a path, then a count of steps or epochs, and then any other arguments.
struct Usage {
  std::string text; ///< what follows the program's name
  long default_count;
  int fewest_arguments = 1;
  int most_arguments = 2;
  long largest_count = LONG_MAX;
};

/// Gives the count to `train`. Returns the exit status: 1 if that throws, and 2 for bad usage.
inline int run(int argc, char** argv, const Usage& usage, const std::function<void(long)>& train) try {
  char* end = nullptr;
  const long count = argc > 2 ? std::strtol(argv[2], &end, 10) : usage.default_count;
  if (argc - 1 < usage.fewest_arguments || argc - 1 > usage.most_arguments || (argc > 1 && argv[1][0] == '-') ||
      count < 1 || count > usage.largest_count || (end != nullptr && *end != '\0')) {
    std::fprintf(stderr, "usage: %s %s\n", argv[0], usage.text.c_str());
    return 2;
  }
  train(count);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}

} // namespace example

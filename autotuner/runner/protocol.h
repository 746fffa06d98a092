#pragma once

// What the tuner and the runner say to each other: one JSON object a line, a Request and then its Reply.
// A request is complete in itself, so a runner that died can be replaced at any point.

#include <nlohmann/json.hpp>

namespace halograd::tuning::protocol {

struct Stage {
  std::string symbol;
  std::int32_t tasks;
  bool parallel;
};

struct Program {
  std::string library;
  std::vector<Stage> stages;
  std::vector<std::int64_t> partial_bytes;
  std::int64_t scratch_bytes;
};

struct Buffer {
  std::int64_t bytes;
  bool is_float;
  bool read;
  bool written;
};

/// A kernel's operands, as a real step gave them.
struct Case {
  std::string file; ///< the contents of the buffers that are read, one after the other
  std::vector<Buffer> buffers;
  Program reference;
  int threads;
};

struct Request {
  Case test;
  Program candidate;
  double hopeless_seconds;      ///< a candidate slower than this is not timed carefully
  double budget_seconds = 8e-3; ///< for timing one that is not
};

struct Reply {
  double seconds = 0;
  std::string failure;
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Stage, symbol, tasks, parallel)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Program, library, stages, partial_bytes, scratch_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Buffer, bytes, is_float, read, written)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Case, file, buffers, reference, threads)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Request, test, candidate, hopeless_seconds, budget_seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Reply, seconds, failure)

} // namespace halograd::tuning::protocol

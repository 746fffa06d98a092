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

/// Elements whose position on an axis is past its count. What a tile leaves there depends on the schedule.
struct DeadPart {
  std::int64_t stride;
  std::int64_t extent;
  std::int64_t live;
};

struct Buffer {
  std::int64_t bytes;
  std::int64_t element_bytes = 1;
  bool is_float = false;
  bool read = false;
  bool written = false;
  bool is_table = false; ///< each call of a real step takes other rows of it
  std::vector<DeadPart> dead;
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
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DeadPart, stride, extent, live)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Buffer, bytes, element_bytes, is_float, read, written, is_table, dead)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Case, file, buffers, reference, threads)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Request, test, candidate, hopeless_seconds, budget_seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Reply, seconds, failure)

} // namespace halograd::tuning::protocol

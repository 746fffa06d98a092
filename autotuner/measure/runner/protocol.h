#pragma once

// What the tuner and the runner say to each other: one JSON object a line, a Request and then its Reply.
// A request is complete in itself, so a runner that died can be replaced at any point.
//
// A runner that is started with --remote shares no files with the tuner. It is first sent a Greeting, and answers with
// its Machine. Before a request it gets each of that request's files that the last one did not have: a File, then the
// bytes.

#include <nlohmann/json.hpp>

namespace halograd::tuning::protocol {

inline constexpr int version = 1;

struct Greeting {
  std::string gpu; ///< the Halide target of the GPU to describe, if any
};

struct Machine {
  int halograd_runner; ///< its version of this protocol
  std::string architecture;
  std::string processor;
  std::vector<std::string> flags;
  int threads;
  std::int64_t l1_bytes;
  std::int64_t l2_bytes;
  std::string gpu; ///< its tokens, as JSON

  bool operator==(const Machine&) const = default;
};

struct File {
  std::string file;
  std::int64_t bytes;
};

struct Stage {
  std::string symbol;
  std::int32_t tasks;
  bool parallel;
  std::int32_t threads = 0;
  std::int32_t shared_bytes = 0;
};

struct Program {
  std::string library;
  std::vector<Stage> stages;
  std::vector<std::int64_t> partial_bytes;
  std::int64_t scratch_bytes;
  std::string source; ///< for a GPU, in place of the library
};

/// The elements beyond a counted axis's run-time length. Schedules may leave anything there, so they are not compared.
struct DeadPart {
  std::int64_t stride;
  std::int64_t extent;
  std::int64_t live;
};

struct Buffer {
  std::int64_t bytes = 0;
  std::int64_t element_bytes = 1;
  bool is_float = false;
  bool read = false;
  bool written = false;
  bool is_table = false; ///< it is looked up by id, so real steps read other rows in each call
  std::vector<DeadPart> dead;
  bool is_bf16 = false; ///< and not f16
};

/// A kernel's operands, as a real step gave them.
struct Case {
  std::string file; ///< the contents of the buffers that are read, one after the other
  std::vector<Buffer> buffers;
  Program reference;
  int threads;
  std::string gpu; ///< the Halide target, if it is a GPU's
};

struct Request {
  Case test;
  Program candidate;
  double hopeless_seconds;    ///< a candidate slower than this is not timed carefully
  double budget_seconds;      ///< for timing one that is not
  double timeout_seconds = 0; ///< after which a remote runner ends itself, since nobody else may be able to
};

/// The names in a request that stand for files.
inline std::vector<std::string*> files_of(Request& request) {
  if (!request.test.gpu.empty()) return {&request.test.file};
  return {&request.test.file, &request.test.reference.library, &request.candidate.library};
}

struct Reply {
  double seconds = 0;
  std::string failure;
  bool is_last = false; ///< this runner is of no more use
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Greeting, gpu)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Machine, halograd_runner, architecture, processor, flags, threads, l1_bytes,
                                   l2_bytes, gpu)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(File, file, bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Stage, symbol, tasks, parallel, threads, shared_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Program, library, stages, partial_bytes, scratch_bytes, source)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DeadPart, stride, extent, live)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Buffer, bytes, element_bytes, is_float, read, written, is_table, dead,
                                                is_bf16)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Case, file, buffers, reference, threads, gpu)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Request, test, candidate, hopeless_seconds, budget_seconds, timeout_seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Reply, seconds, failure, is_last)

} // namespace halograd::tuning::protocol

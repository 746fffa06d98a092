#pragma once

// A stand-in for libcuda.so.1. It holds its callers to the rules of the real one, and interprets their kernels. Its
// device addresses are not the host's, so that touching one directly is a crash. It is for one thread at a time.
// A graph runs in the order that is least like the one in which it was made.

#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace stand_in {

/// What tests set, and what they read afterwards.
struct Control {
  int devices = 1;
  int capability = 80;
  int unit_shared_bytes = 164 << 10;
  std::size_t memory_bytes = std::size_t{16} << 30;
  bool has_graphs = true;
  int allocating_device = 0; ///< that new memory is said to be on
  bool runs_kernels = true;
  long failing_call = -1; ///< this many calls from now, one fails with `failure`
  int failure = 999;

  std::map<std::string, long> calls;
  std::string failed;                  ///< the call that was made to fail
  std::vector<std::string> violations; ///< of the driver's rules
  std::set<void*> streams;             ///< that work was queued on
  long kernels = 0;                    ///< that were run, in graphs or not
  long longest_path = 0;               ///< in launches, of the graph that ran last
  long bytes_to_host = 0;
  long bytes_from_host = 0;
};

Control& control();
/// Allocations, modules, streams, events, graphs, references to the context, and pushes of it.
std::size_t live_objects();
/// Forgets everything, as a new process would.
void reset();

} // namespace stand_in

#include "autotuner/measure/runner/server.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <csignal>
#include <iostream>
#include <optional>
#include <set>
#include <utility>

#include "autotuner/hardware/device_tokens.h"
#include "autotuner/measure/runner/expectation.h"
#include "backends/runtime/host/team.h"
#include "backends/runtime/system/processor.h"
#include "backends/target/this_machine.h"
#include "support/statistics.h"

namespace halograd::tuning {
namespace {

using nlohmann::json;

/// Other work on the machine only ever adds time, so a low quantile is the steadiest figure.
double time_of(Harness& harness, double first, const protocol::Request& request) {
  constexpr double shortest_sample = 200e-6;
  const double warm = std::min(first, harness.run(1));
  const int runs = static_cast<int>(std::clamp(shortest_sample / std::max(warm, 1e-8), 1.0, 1e4));
  std::vector<double> samples;
  for (const double end = now() + request.budget_seconds; samples.size() < 3 || now() < end;) {
    samples.push_back(harness.run(runs));
    if (std::min(warm, quantile(samples, 0)) > request.hopeless_seconds) break;
  }
  return quantile(samples, 0.2);
}

class Server {
public:
  explicit Server(OpenDevice open) : open_(open) {}

  /// Lets go of the last case's files.
  void forget() { expectation_.reset(); }

  protocol::Reply answer(const protocol::Request& request) {
    const protocol::Case& test = request.test;
    if (test.gpu != gpu_) {
      expectation_.reset();
      gpu_ = test.gpu;
      device_ = gpu_.empty() ? nullptr : open_(gpu_);
    }
    try {
      if (!expectation_ || expectation_->file() != test.file) expectation_.emplace(test, device_.get());
      Harness harness(test, request.candidate, expectation_->operands(), device_.get());
      const double first = harness.run(1);
      const std::string fault = expectation_->fault_in(harness);
      // A device keeps every kernel that it has loaded.
      return {fault.empty() ? time_of(harness, first, request) : 0, fault, device_ && ++loaded_ == 200};
    } catch (const RuntimeError& error) {
      if (!device_) throw;
      return {0, error.what(), true}; // after a fault in a kernel, CUDA's context fails every call
    }
  }

private:
  OpenDevice open_;
  std::string gpu_;
  std::shared_ptr<runtime::Device> device_;
  std::optional<Expectation> expectation_;
  int loaded_ = 0;
};

/// A file from the tuner. It stays in memory, so that a runner which is killed leaves nothing behind.
class ReceivedFile {
public:
  explicit ReceivedFile(std::int64_t bytes) : file_(fdopen(memfd_create("halograd", MFD_CLOEXEC), "wb"), std::fclose) {
    std::vector<char> piece(1 << 16);
    for (std::int64_t left = bytes; left > 0; left -= std::ssize(piece)) {
      piece.resize(std::min(left, std::ssize(piece)));
      if (!std::cin.read(piece.data(), std::ssize(piece))) throw std::runtime_error("the tuner has gone");
      if (!file_ || std::fwrite(piece.data(), piece.size(), 1, file_.get()) != 1 || std::fflush(file_.get()) != 0)
        throw std::system_error(errno, std::generic_category(), "cannot keep a kernel's operands");
    }
  }

  std::string path() const { return "/proc/self/fd/" + std::to_string(fileno(file_.get())); }

private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

void say(const json& message) {
  std::cout << message.dump(-1, ' ', false, json::error_handler_t::replace) << '\n' << std::flush;
}

void leave_no_core_files() {
  const rlimit none{0, 0};
  setrlimit(RLIMIT_CORE, &none);
}

protocol::Machine describe_machine(const protocol::Greeting& greeting, OpenDevice open) {
  namespace here = backend::this_machine;
  return {protocol::version,
          here::architecture,
          here::processor(),
          runtime::processor_flags(),
          runtime::usable_threads(0),
          here::cache_bytes(1),
          here::cache_bytes(2),
          greeting.gpu.empty()
              ? ""
              : device_tokens(open(greeting.gpu)->info()).dump(-1, ' ', false, json::error_handler_t::replace)};
}

} // namespace

void serve(OpenDevice open) {
  prctl(PR_SET_PDEATHSIG, SIGKILL); // a hung candidate must not outlive a killed tuner
  leave_no_core_files();
  Server server(open);
  for (std::string line; std::getline(std::cin, line);) say(server.answer(json::parse(line)));
}

void serve_remotely(OpenDevice open) {
  leave_no_core_files();
  std::string line;
  if (!std::getline(std::cin, line)) return;
  say(describe_machine(json::parse(line), open));
  std::map<std::string, ReceivedFile> files;
  Server server(open);
  for (std::string last_case; std::getline(std::cin, line);) {
    const json message = json::parse(line);
    if (message.contains("file")) {
      const protocol::File file = message;
      files.insert_or_assign(file.file, ReceivedFile(file.bytes));
      continue;
    }
    protocol::Request request = message;
    if (std::exchange(last_case, request.test.file) != request.test.file) server.forget(); // paths are used again
    std::set<std::string> needed;
    for (std::string* name : files_of(request)) needed.insert(std::exchange(*name, files.at(*name).path()));
    std::erase_if(files, [&](const auto& file) { return !needed.contains(file.first); });
    alarm(static_cast<unsigned>(std::min(request.timeout_seconds + 2, 1e6)));
    say(server.answer(request));
    alarm(0);
  }
}

} // namespace halograd::tuning

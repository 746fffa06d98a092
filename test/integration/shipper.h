#pragma once

#include <sstream>

#include <fmt/core.h>

#include "halograd/ir/program.h"
#include "halograd/step_file.h"
#include "test/support/reference.h"

namespace halograd::test {

/// A user who builds apps from generated folders.
class Shipper : public User {
public:
  static constexpr const char* tutorial = HALOGRAD_SOURCE_DIR "/docs/tutorial";

  /// If not, the test says that it is skipped.
  bool has(const std::string& program) {
    const bool is_there = run({"-c", "command -v " + program}, "sh").status == 0;
    if (!is_there) WARN("skipped: there is no " << program);
    return is_there;
  }

  /// Compiles a small workload into "out", and replay.c with it into "app".
  void build_app(const std::string& workload, const Words& flags, const std::string& compiler,
                 const std::string& libraries) {
    result(Words{"compile", step_file(workload + "_small"), "--name", "app", "-o", "out"} + flags);
    shell(fmt::format("{} -I '{}/include' '{}/test/integration/replay.c' {} -o app", compiler, HALOGRAD_BINARY_DIR,
                      HALOGRAD_SOURCE_DIR, libraries));
  }

  /// Writes the batches that replay.c reads.
  static void write_inputs(const std::string& workload) {
    const SafetensorsFile data(data_file(workload));
    const ir::Program program = load_step(step_file(workload + "_small")).program();
    for (const ir::NodePtr& input : program.entry(ir::train_entry).inputs) {
      const SafetensorsFile::Tensor& tensor = data.tensors.at(input->name);
      const std::int64_t count = runtime::element_count(tensor.shape);
      std::string bytes(count * size_of(input->type), '\0');
      data.read(tensor, 0, count, static_cast<halograd_type>(input->type), reinterpret_cast<std::byte*>(bytes.data()));
      write_file(input->name, bytes);
    }
  }

  struct Replayed {
    std::string target;
    Floats losses;
  };
  /// Runs a command line of replay.c.
  Replayed replay(const std::string& line) {
    shell(line + " > printed");
    std::istringstream printed(read_file("printed"));
    std::string target;
    printed >> target;
    return {target, Floats(std::istream_iterator<float>(printed), {})};
  }

  /// Runs that app after `launcher`, and compares it with PyTorch. Returns the target that it ran.
  std::string check_app(const std::string& workload, const std::string& launcher = "", const char* app = "./app") {
    write_inputs(workload);
    std::filesystem::remove("saved");
    const Replayed ran = replay(fmt::format("{} {} '{}' 5", launcher, app, data_file(workload, "weights")));
    check_trained(workload, ran.losses);
    return ran.target;
  }
};

} // namespace halograd::test

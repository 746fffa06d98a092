// GPU kernels under Oclgrind, which reports races and accesses out of bounds.

#include <catch2/catch.hpp>

#include "apps/workloads/workloads.h"
#include "support/files.h"
#include "support/process.h"
#include "test/backends/gpu/steps.h"

using namespace halograd;
using namespace halograd::runtime;
using namespace halograd::testing;

namespace {

/// Gives each launch copies of its buffers, each an allocation of just its size. Inside an arena, Oclgrind could not
/// tell where one tensor ends.
class Isolating : public Device {
public:
  explicit Isolating(std::shared_ptr<Device> device) : device_(std::move(device)) {}

  const DeviceInfo& info() const override { return device_->info(); }
  Memory allocate(std::int64_t bytes) override { return device_->allocate(bytes); }
  Memory allocate_on_host(std::int64_t bytes) override { return device_->allocate_on_host(bytes); }
  void load(std::span<const Launch> launches) override { device_->load(launches); }
  std::unique_ptr<Sequence> prepare(std::span<const Launch> launches) override {
    return std::make_unique<Apart>(*device_, launches);
  }
  bool holds(const void*) override { return false; }
  void write(const Region& to, const void* from) override { device_->write(to, from); }
  void read(const Region& from, void* to) override { device_->read(from, to); }
  void fill(const Region& to, std::uint32_t word) override { device_->fill(to, word); }
  void copy(const Region& to, Device& source, const Region& from) override { device_->copy(to, source, from); }
  void wait() override { device_->wait(); }
  double time(const std::function<void()>& queue) override { return device_->time(queue); }

private:
  class Apart : public Sequence {
  public:
    Apart(Device& device, std::span<const Launch> launches)
        : device_(device), launches_(launches.begin(), launches.end()) {}

    void queue_all() override {
      for (std::size_t i = 0; i < launches_.size(); ++i) queue(i);
    }

    void queue(std::size_t number) override {
      Launch own = launches_[number];
      std::vector<Memory> copies;
      for (Region& buffer : own.buffers) {
        const Region copy{copies.emplace_back(device_.allocate(buffer.bytes)).get(), 0, buffer.bytes};
        device_.copy(copy, device_, std::exchange(buffer, copy));
      }
      device_.prepare({&own, 1})->queue_all();
      for (std::size_t i = 0; i < copies.size(); ++i)
        device_.copy(launches_[number].buffers[i], device_, own.buffers[i]);
    }

  private:
    Device& device_;
    std::vector<Launch> launches_;
  };

  std::shared_ptr<Device> device_;
};

/// What Oclgrind reports while `body` uses it.
std::string report_on(const std::function<void(const backend::Target&, const std::shared_ptr<Device>&)>& body) {
  const TemporaryFolder folder;
  setenv("OCL_ICD_VENDORS", HALOGRAD_OCLGRIND, 1);
  setenv("OCLGRIND_DATA_RACES", "1", 1);
  setenv("OCLGRIND_UNIFORM_WRITES", "1", 1);
  setenv("OCLGRIND_CHECK_API", "1", 1);
  setenv("OCLGRIND_LOG", (folder.path() / "log").c_str(), 1);
  const backend::Target target = backend::make_target("opencl");
  REQUIRE(target.processor.starts_with("Oclgrind"));
  body(target, std::make_shared<Isolating>(open_device(target.halide)));
  return read_file(folder.path() / "log");
}

} // namespace

TEST_CASE("Oclgrind notices a race, and a read past a tensor's end", "[slow]") {
  const auto [body, complaint] = GENERATE(std::pair("a[0] = get_global_id(0);", "race"),
                                          std::pair("a[get_global_id(0)] = b[get_global_id(0) + 1];", "Invalid read"));
  const std::string source =
      std::string("__kernel void k(__global int* a, __global int* b, int n, __local int* s) {") + body + "}";
  CHECK_THAT(report_on([&](const backend::Target&, const std::shared_ptr<Device>& device) {
               const Device::Memory arena = device->allocate(4096);
               const Launch launch{source.c_str(), "k", 2, 4, 0, {{arena.get(), 0, 32}, {arena.get(), 1024, 32}}, 0};
               device->load({&launch, 1});
               device->prepare({&launch, 1})->queue_all();
             }),
             Catch::Contains(complaint));
}

TEST_CASE("Oclgrind finds no fault in any form of kernel", "[slow]") {
  for (const FormCase& form : form_cases()) {
    CAPTURE(form.step.name(), form.wanted);
    CHECK_THAT(report_on([&](const auto& target, const auto& device) { require_agreement(form, target, device); }),
               Catch::Equals(""));
  }
}

TEST_CASE("Oclgrind finds no fault in the small workloads", "[slow]") {
  const std::string name = GENERATE("tiny", "mlp", "cnn", "resnet", "gpt", "two_tower", "shortlist");
  const std::uint64_t schedules = GENERATE(0, 2);
  CAPTURE(name, schedules);
  CHECK_THAT(report_on([&](const auto& target, const auto& device) {
               require_training_agreement(workloads::by_name(name + "_small"), schedules, target, device);
             }),
             Catch::Equals(""));
}

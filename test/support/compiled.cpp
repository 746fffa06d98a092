#include "test/support/compiled.h"

#include <catch2/catch.hpp>

#include "backends/link/compile.h"

namespace halograd::testing {
namespace {

constexpr std::byte poison{0xFF};
constexpr std::size_t margin = 256;

std::vector<backend::Schedule> schedules_for(const backend::Plan& plan, const backend::Target& target,
                                             const Compiled::Scheduler& scheduler) {
  std::vector<backend::Schedule> schedules;
  for (const backend::Kernel& kernel : plan.kernels) schedules.push_back(scheduler(kernel, target));
  return schedules;
}

backend::Plan plan_for(const ir::Program& program, const backend::Target& target, const Compiled::Options& options) {
  return options.max_memory > 0 ? backend::plan_within(program, target, options.max_memory, options.plan)
                                : backend::make_plan(program, target, options.entries, options.plan);
}

bool is_poison(const std::byte* first) {
  return std::all_of(first, first + margin, [](std::byte b) { return b == poison; });
}

/// One for the process. PoCL reads its whole library again for each context, and compiles each kernel again.
std::shared_ptr<runtime::Device> usual_device(const backend::Target& target) {
  if (target.is_cuda()) return nullptr;
  static const auto* const device =
      new std::shared_ptr(runtime::open_device(target.halide)); // never freed: exit unloads PoCL
  return *device;
}

} // namespace

backend::Target usual_target() {
  const char* name = std::getenv("HALOGRAD_TEST_TARGET");
  return backend::make_target(name != nullptr ? name : "host");
}

Compiled::Scheduler drawing(std::uint64_t seed) {
  if (seed == 0) return backend::default_schedule;
  return [random = std::mt19937_64(seed)](const backend::Kernel& kernel, const backend::Target& target) mutable {
    return random_schedule(kernel, target, random, 0.8);
  };
}

backend::PlanChooser drawing_plan(std::uint64_t seed) {
  if (seed == 0) return {};
  return [random = std::mt19937_64(seed)](const backend::Subject&, const backend::Choice& choice) mutable {
    if (choice.name == "winograd") return choice.preferred; // it rounds ties apart, and has tests that allow for that
    // Most lengths that are legal are long, and short ones have the most edges.
    const auto most = static_cast<std::uint64_t>(std::min<std::int64_t>(choice.legal_up_to, 2 << random() % 8));
    if (most > 0 && random() % 4 != 0) return static_cast<std::int64_t>(1 + random() % most);
    return choice.legal[random() % choice.legal.size()];
  };
}

Compiled::Compiled(const Step& step, std::uint64_t schedule_seed, const backend::Target& target, std::uint64_t seed)
    : Compiled(step, target, drawing(schedule_seed), {.seed = seed, .plan = drawing_plan(schedule_seed)}) {}

Compiled::Compiled(const Step& step, const backend::Target& target, const Scheduler& scheduler, const Options& options)
    : plan_(plan_for(deserialize(serialize(step)).program(), target, options)),
      executable_(plan_, target, schedules_for(plan_, target, scheduler)), threads_(target.threads) {
  if (target.gpu) {
    instance_ = std::make_unique<runtime::Instance>(
        executable_.program(), halograd_options{.seed = options.seed},
        runtime::Setup{.device = options.device ? options.device : usual_device(target)});
    return;
  }
  const halograd_memory needed = runtime::memory_needed(executable_.program(), target.threads);
  memory_ = {runtime::Pages(needed.weights + 2 * margin), runtime::Pages(needed.progress + 2 * margin),
             runtime::Pages(needed.workspace + 2 * margin)};
  for (const runtime::Pages& block : memory_) std::fill_n(block.data(), block.size(), poison);
  instance_ = std::make_unique<runtime::Instance>(
      executable_.program(), halograd_options{target.threads, options.seed, memory_[0].data() + margin,
                                              memory_[1].data() + margin, memory_[2].data() + margin});
}

Arrays Compiled::run(std::string_view entry_name, const Arrays& inputs) {
  const int number = plan_.entry_number(entry_name);
  const ir::EntryPoint& entry = plan_.entries[number].entry;
  std::int64_t examples = entry.batch;
  std::vector<std::int64_t> lengths;
  for (const ir::NodePtr& axis : entry.lengths)
    lengths.push_back(inputs.contains(axis->name) ? std::llround(inputs.at(axis->name).values()[0]) : axis->capacity);
  const halograd_entry& table = executable_.program().entries[number];
  std::vector<std::vector<std::byte>> bytes;
  std::vector<void*> addresses;
  for (const halograd_port& port : std::span(table.inputs, table.input_count)) {
    addresses.push_back(bytes.emplace_back(inputs.at(port.info.name).bytes()).data());
    if (const std::int64_t each = runtime::Extents(1, lengths.data()).bytes(table, port);
        port.info.batched != 0 && each > 0)
      examples = std::ssize(bytes.back()) / each;
  }
  const runtime::Extents extents(examples, lengths.data());
  for (const halograd_port& port : std::span(table.outputs, table.output_count))
    addresses.push_back(bytes.emplace_back(extents.bytes(table, port)).data());
  const std::vector<std::byte> rubbish(runtime::memory_needed(executable_.program(), threads_).workspace, poison);
  if (!rubbish.empty()) instance_->engine().write({HALOGRAD_IN_WORKSPACE, 0, std::ssize(rubbish)}, rubbish.data());
  halograd_status status = instance_->run(number, addresses.data(), extents, addresses.data() + entry.inputs.size());
  if (status == HALOGRAD_OK) status = instance_->wait();
  for (const runtime::Pages& block : memory_)
    REQUIRE((block.size() == 0 || (is_poison(block.data()) && is_poison(block.data() + block.size() - margin))));
  if (status < HALOGRAD_OK) throw Error(instance_->error());
  Arrays outputs;
  for (std::size_t i = 0; status == HALOGRAD_OK && i < entry.outputs.size(); ++i) {
    outputs[entry.outputs[i].name] = Array::from_bytes(entry.outputs[i].value->type, bytes[entry.inputs.size() + i]);
  }
  return outputs;
}

Array Compiled::get(const std::string& name) const {
  const auto all = runtime::tensors_and_parts(instance_->program());
  const auto tensor = std::ranges::find_if(all, [&](const auto& one) { return one.info.name == name; });
  if (tensor == all.end()) throw Error("no tensor " + name);
  std::vector<std::byte> bytes(runtime::byte_count(tensor->info));
  instance_->finish();
  runtime::TensorStream(instance_->engine(), *tensor)
      .read(0, runtime::element_count(runtime::shape_of(tensor->info)), bytes.data());
  return Array::from_bytes(static_cast<DType>(tensor->info.type), bytes);
}

Arrays random_inputs(const ir::EntryPoint& entry, std::uint64_t seed, std::int64_t examples, double low, double high,
                     int ids) {
  std::mt19937_64 random(seed);
  Arrays inputs;
  const auto length_of = [&](std::int64_t capacity) { return seed % 2 == 1 ? (3 * capacity + 4) / 5 : capacity; };
  for (const ir::NodePtr& axis : entry.lengths) inputs[axis->name] = {i32, {{.integer = length_of(axis->capacity)}}};
  for (const ir::NodePtr& input : entry.inputs) {
    std::int64_t full = 1;
    for (const Dim& dim : input->shape)
      full *= entry.length_number(dim) >= 0 ? length_of(dim.count()->capacity) * dim.scale() : dim.capacity();
    std::vector<double> values(examples > 0 && entry.is_batched(*input) ? full / entry.batch * examples : full);
    for (double& value : values) {
      value = is_float(input->type) ? static_cast<float>(std::uniform_real_distribution<double>(low, high)(random))
                                    : static_cast<double>(random() % ids);
    }
    inputs[input->name] = Array::of(input->type, values);
  }
  return inputs;
}

void require_close(const std::vector<double>& got, const std::vector<double>& expected, double tolerance) {
  REQUIRE(got.size() == expected.size());
  double scale = 0.05; // a result that cancels to nothing is still rounded like its terms
  for (const double value : expected) scale = std::isfinite(value) ? std::max(scale, std::abs(value)) : scale;
  for (std::size_t i = 0; i < got.size(); ++i) {
    const bool close = got[i] == expected[i] || (std::isnan(got[i]) && std::isnan(expected[i])) ||
                       std::abs(got[i] - expected[i]) <= tolerance * scale;
    if (!close) FAIL("element " << i << " is " << got[i] << ", not " << expected[i]);
  }
}

void require_agreement(const Step& step, Compiled& compiled, int calls, double low, double tolerance) {
  const ir::Program program = step.program();
  Interpreter interpreter(program);
  const auto compare = [&](const std::string& name, const Array& got, const Array& expected) {
    CAPTURE(name);
    // A value between two 16-bit ones may round to either.
    const double own = size_of(expected.type) == 2 ? std::max(tolerance, 0x1p-7) : tolerance;
    if (is_float(expected.type)) return require_close(got.values(), expected.values(), own);
    REQUIRE(got.bytes() == expected.bytes());
  };
  for (int call = 0; call < calls; ++call) {
    for (const ir::EntryPoint& entry : std::span(program.entries).subspan(1)) {
      const auto is_this = [&](const backend::EntryPlan& plan) { return plan.entry.name == entry.name; };
      if (std::ranges::none_of(compiled.plan().entries, is_this)) continue;
      CAPTURE(call, entry.name);
      const Arrays inputs = random_inputs(entry, call, call == 1 ? (2 * entry.batch + 1) / 3 : 0, low);
      const Arrays got = compiled.run(entry.name, inputs);
      for (const auto& [name, expected] : interpreter.run(entry.name, inputs)) compare(name, got.at(name), expected);
    }
  }
  for (const ir::VariablePtr& variable : program.variables) {
    if (variable->role != ir::Variable::Role::Literal)
      compare(variable->name, compiled.get(variable->name), interpreter.variables.at(variable->name));
  }
}

std::vector<backend::Kernel> kernels_of(const Step& step, std::string_view entry) {
  const backend::Plan plan = backend::make_plan(step.program(), backend::make_target());
  std::vector<backend::Kernel> kernels;
  for (const backend::Action& action : plan.entries[plan.entry_number(entry)].actions) {
    if (action.kernel >= 0) kernels.push_back(plan.kernels[action.kernel]);
  }
  return kernels;
}

} // namespace halograd::testing

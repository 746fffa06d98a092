// Data-parallel programs, with threads as the ranks, against the interpreter on the whole batch.

#include <barrier>
#include <cstring>
#include <numeric>
#include <thread>

#include <catch2/catch.hpp>

#include "apps/workloads/workloads.h"
#include "backends/plan/plan.h"
#include "test/support/compiled.h"
#include "test/support/loop_maker.h"
#include "test/support/program_maker.h"

using namespace halograd;
using namespace halograd::backend;
using namespace halograd::testing;
using Catch::Contains;

namespace {

using Counts = std::vector<std::int64_t>;

/// A sum is made only when it is waited for, and holds NaN until then, so that an early reader shows.
class ThreadRanks {
public:
  explicit ThreadRanks(int count) : members_(count), barrier_(count) {
    for (int rank = 0; rank < count; ++rank)
      members_[rank] = {{rank, count, &members_[rank], start_sum, advance_sums, gather}, this};
  }

  const halograd_ranks* of(int rank) const { return &members_[rank].ranks; }

private:
  struct Member {
    halograd_ranks ranks;
    ThreadRanks* all;
    const void* offered;
    std::vector<std::pair<float*, std::vector<float>>> sums;
  };

  static int start_sum(void* context, float* values, int count) {
    static_cast<Member*>(context)->sums.emplace_back(values, std::vector(values, values + count));
    std::fill_n(values, count, NAN);
    return 0;
  }

  static int advance_sums(void* context, int wait) {
    Member& self = *static_cast<Member*>(context);
    if (wait == 0) return 0;
    self.all->barrier_.arrive_and_wait();
    for (std::size_t i = 0; i < self.sums.size(); ++i) {
      float* const total = self.sums[i].first;
      std::fill_n(total, self.sums[i].second.size(), 0.0F);
      for (const Member& member : self.all->members_)
        std::transform(member.sums[i].second.begin(), member.sums[i].second.end(), total, total, std::plus());
    }
    self.all->barrier_.arrive_and_wait();
    self.sums.clear();
    return 0;
  }

  static int gather(void* context, const void* own, void* all, const int* sizes, const int* offsets) {
    Member& self = *static_cast<Member*>(context);
    self.offered = own;
    self.all->barrier_.arrive_and_wait();
    for (const Member& member : self.all->members_)
      std::memcpy(static_cast<char*>(all) + offsets[member.ranks.rank], member.offered, sizes[member.ranks.rank]);
    self.all->barrier_.arrive_and_wait();
    return 0;
  }

  std::vector<Member> members_;
  std::barrier<> barrier_;
};

class Job {
public:
  Job(const Step& step, int ranks, const Target& target = make_target("host", 1))
      : plan(make_plan(shard(step.program(), ranks), target)),
        executable_(plan, target, default_schedules(plan, target)), ranks_(ranks) {
    for (int rank = 0; rank < ranks; ++rank) {
      instances.push_back(std::make_unique<runtime::Instance>(
          executable_.program(), halograd_options{.threads = 1, .ranks = ranks_.of(rank)}));
    }
  }

  /// Deals the examples out by `counts`. Outputs of examples are joined, and the others must be the same bits.
  Arrays run(const std::string& name, const Arrays& inputs, const Counts& counts) {
    const int number = plan.entry_number(name);
    const ir::EntryPoint& entry = plan.entries[number].entry;
    const auto bytes_of = [&](const ir::Node& node, std::int64_t examples) {
      const std::int64_t full = element_count(node.shape) * size_of(node.type);
      return entry.is_batched(node) ? full / entry.batch * examples : full;
    };
    std::vector<std::vector<std::vector<std::byte>>> buffers(counts.size());
    statuses.assign(counts.size(), HALOGRAD_OK);
    std::vector<std::thread> threads;
    for (std::int64_t rank = 0, first = 0; rank < std::ssize(counts); first += counts[rank++]) {
      for (const ir::NodePtr& input : entry.inputs) {
        const std::vector<std::byte> all = inputs.at(input->name).bytes();
        const auto begin = all.begin() + (entry.is_batched(*input) ? bytes_of(*input, first) : 0);
        buffers[rank].emplace_back(begin, begin + bytes_of(*input, counts[rank]));
      }
      for (const auto& output : entry.outputs) buffers[rank].emplace_back(bytes_of(*output.value, counts[rank]));
      if (entry.batch > 0 && !entry.shard_range && counts[rank] == 0) continue;
      threads.emplace_back([&, rank] {
        std::vector<void*> at;
        for (std::vector<std::byte>& buffer : buffers[rank]) at.push_back(buffer.data());
        statuses[rank] = instances[rank]->run(number, at.data(), counts[rank], at.data() + entry.inputs.size());
      });
    }
    for (std::thread& thread : threads) thread.join();
    Arrays outputs;
    for (std::size_t i = 0; i < entry.outputs.size(); ++i) {
      std::vector<std::byte> joined = buffers[0][entry.inputs.size() + i];
      for (const auto& other : std::span(buffers).subspan(1)) {
        const std::vector<std::byte>& part = other[entry.inputs.size() + i];
        if (entry.is_batched(*entry.outputs[i].value))
          joined.insert(joined.end(), part.begin(), part.end());
        else
          CHECK(part == joined);
      }
      outputs[entry.outputs[i].name] = Array::from_bytes(entry.outputs[i].value->type, joined);
    }
    return outputs;
  }

  std::vector<double> values(int rank, const ir::Variable& variable) const {
    std::vector<std::byte> bytes(element_count(variable.shape) * size_of(variable.type));
    instances[rank]->get(variable.name, static_cast<halograd_type>(variable.type), bytes.data(),
                         element_count(variable.shape));
    return Array::from_bytes(variable.type, bytes).values();
  }

  const std::vector<Action>& training() const { return plan.entries[plan.entry_number("train")].actions; }

  Plan plan;

private:
  Executable executable_;
  ThreadRanks ranks_;

public:
  std::vector<std::unique_ptr<runtime::Instance>> instances;
  std::vector<halograd_status> statuses;
};

/// With full batches, then short ones of unequal length, then with one rank that has no example.
void require_agreement_of_ranks(const Step& step, int ranks, const Target& target = make_target("host", 1)) {
  const ir::Program program = step.program();
  Job job(step, ranks, target);
  Interpreter interpreter(program);
  const std::int64_t own = program.entry("train").batch / ranks;
  std::vector<Counts> calls(3, Counts(ranks, own));
  calls[1].front() = (own + 1) / 2;
  calls[2].front() = 0;
  for (std::size_t call = 0; call < calls.size(); ++call) {
    for (const ir::EntryPoint& entry : std::span(program.entries).subspan(1)) {
      CAPTURE(call, entry.name);
      const Arrays inputs = random_inputs(entry, call, std::reduce(calls[call].begin(), calls[call].end()));
      const Arrays got = job.run(entry.name, inputs, calls[call]);
      INFO(job.instances[0]->error());
      REQUIRE(std::ranges::count(job.statuses, HALOGRAD_OK) == ranks);
      for (const auto& output : interpreter.run(entry.name, inputs)) {
        CAPTURE(output.first);
        require_close(got.at(output.first).values(), output.second.values(), 1e-3);
      }
    }
  }
  for (const ir::VariablePtr& variable : program.variables) {
    if (variable->role == ir::Variable::Role::Literal) continue;
    CAPTURE(variable->name);
    require_close(job.values(0, *variable), interpreter.variables.at(variable->name).values(), 1e-3);
    CHECK(job.values(ranks - 1, *variable) == job.values(0, *variable));
  }
}

/// Adam would turn the rounding in a gradient that cancels into a whole step.
Step with_batch(const std::string& workload, std::int64_t batch) {
  StepOverrides overrides{.batch = batch};
  if (workload != "two_tower") overrides.optimizer = Sgd{.learning_rate = 0.05};
  return deserialize(serialize(workloads::by_name(workload + "_small")), overrides);
}

std::int64_t bytes_sent(const Job& job) {
  std::int64_t total = 0;
  for (const Action& action : job.training()) {
    if (action.kind == Action::Kind::AllGather || action.kind == Action::Kind::StartSum)
      total += job.plan.entries[job.plan.entry_number("train")].storage[action.storage[0]].bytes;
  }
  return total;
}

} // namespace

TEST_CASE("ranks train the small workloads as one process does", "[ranks]") {
  const auto [name, batch, ranks] = GENERATE(table<std::string, int, int>(
      {{"mlp", 6, 2}, {"mlp", 3, 3}, {"resnet", 4, 2}, {"gpt", 4, 2}, {"two_tower", 6, 3}}));
  CAPTURE(name, ranks);
  require_agreement_of_ranks(with_batch(name, batch), ranks);
}

TEST_CASE("ranks share the shortlist of their whole batch", "[ranks]") {
  require_agreement_of_ranks(workloads::by_name("shortlist_small"), 3);
}

TEST_CASE("ranks train random programs as one process does, in fusion groups too", "[ranks]") {
  const int seed = GENERATE(range(1, 5));
  CAPTURE(seed);
  Target target = make_target("host", 1);
  target.l2_bytes = 4 << 10;
  require_agreement_of_ranks(ProgramMaker(seed).make(16), 2, target);
}

TEST_CASE("ranks train random loops as one process does", "[ranks]") {
  const int seed = GENERATE(range(1, 5));
  CAPTURE(seed);
  require_agreement_of_ranks(LoopMaker(seed).make(seed % 2 == 0 ? 2 : 8, 2, false), 2);
}

TEST_CASE("examples of different ranks may meet", "[ranks]") {
  Step step("meeting");
  const Tensor x = step.input("x", {8, 3});
  const Tensor a = nn::dropout(step, nn::linear(step, "a", x, 4), 0.25);
  const Tensor b = nn::linear(step, "b", x, 4);
  const Tensor scores = matmul(a, transpose(b, 0, 1));
  const Tensor before = compute(a.shape(), [&](const Indices& at) { return a(maximum(at[0] - 1, 0), at[1]); });
  const Tensor picked =
      compute({x.dim(0)}, [&, id = step.input("id", {8}, i32)](const Index& i) { return b(i, id(i)); });
  step.output("scores", scores);
  step.output("largest", max(b, 0));
  step.assign(step.state("seen", {4}), sum(a, 0));
  step.minimize(cross_entropy(scores, compute({x.dim(0)}, [](const Index& i) { return i; })) + mean(before * b) +
                    sum(square(picked)) + mean(max(b, 0)),
                Sgd{.learning_rate = 0.05}, {.clip_norm = 1});
  require_agreement_of_ranks(step, 2);
}

TEST_CASE("ranks accumulate gradients, and skip a batch together", "[ranks]") {
  Step step("careful");
  step.minimize(mean(square(nn::linear(step, "fc", step.input("x", {4, 3}), 2))), Sgd{.learning_rate = 0.1},
                {.accumulate = 2, .skip_non_finite = true});
  require_agreement_of_ranks(step, 2);
  Arrays inputs = random_inputs(step.program().entry("train"), 0);
  inputs["x"].elements.front().real = INFINITY;
  Job job(step, 2);
  job.run("train", inputs, {2, 2});
  CHECK(job.statuses == std::vector(2, HALOGRAD_SKIPPED));
}

TEST_CASE("predicting stays on its rank, also with ids, and a change of weights does not", "[ranks]") {
  Step step = with_batch("gpt", 4);
  step.entry("shrink").assign(step.parameters().front(), step.parameters().front() * 0.5);
  const ir::Program program = shard(step.program(), 2);
  CHECK_FALSE(program.entry("predict").shard_range);
  CHECK(program.entry("predict").batch == 2);
  CHECK_FALSE(program.entry("predict").checks.empty());
  CHECK(program.entry("shrink").shard_range);
  Job job(step, 2);
  job.run("shrink", {}, {0, 0});
  CHECK(job.statuses == std::vector(2, HALOGRAD_OK));
}

TEST_CASE("sums start while gradients are still being computed, and a table's gradient travels as rows", "[ranks]") {
  const Job dense(workloads::by_name("mlp"), 2);
  const std::vector<Action>& actions = dense.training();
  const auto start = std::ranges::find(actions, Action::Kind::StartSum, &Action::kind);
  const auto end = std::ranges::find(actions, Action::Kind::EndSum, &Action::kind);
  CHECK(std::ranges::count(actions, Action::Kind::StartSum, &Action::kind) <= 4);
  CHECK(std::count_if(start, end, [](const Action& action) { return action.kernel >= 0; }) > 0);

  const auto bytes_with_rows = [](std::int64_t rows) {
    Step step("rows");
    step.minimize(mean(square(nn::embedding(step, "table", step.input("ids", {8, 2}, i32), rows, 4))), Adagrad{});
    return bytes_sent(Job(step, 2));
  };
  CHECK(bytes_with_rows(1000) == bytes_with_rows(100'000));
}

TEST_CASE("ranks fail together, and change nothing", "[ranks]") {
  const Step step = with_batch("mlp", 6);
  const ir::Program program = step.program();
  const ir::Variable& weight = *step.tensor("fc1.weight").node()->variable;
  Job job(step, 2);
  const std::vector<double> before = job.values(0, weight);
  const auto fails = [&](const Arrays& inputs, const Counts& counts, halograd_status status, const std::string& text) {
    job.run("train", inputs, counts);
    for (int rank = 0; rank < 2; ++rank) {
      CHECK(job.statuses[rank] == status);
      CHECK_THAT(job.instances[rank]->error(), Contains(text));
      CHECK(job.values(rank, weight) == before);
    }
  };
  const Arrays sound = random_inputs(program.entry("train"), 0);
  Arrays bad = sound;
  bad["label"] = Array::of(i32, {0, 1, 2, 3, 77, 5});
  fails(bad, {3, 3}, HALOGRAD_BAD_INDEX, "77 at position [4]");
  bad = sound;
  bad["x"].elements.back().real = NAN;
  fails(bad, {3, 3}, HALOGRAD_NOT_FINITE, "not finite");
  fails(sound, {0, 0}, HALOGRAD_INVALID_ARGUMENT, "no rank has an example");
  job.run("train", sound, {1, 4});
  CHECK_THAT(job.instances[0]->error(), Contains("rank 1 was given wrong arguments"));
  CHECK_THAT(job.instances[1]->error(), Contains("takes 0 to 3 examples, not 4"));
  const float rate = 0.5;
  job.instances[1]->set("learning_rate", HALOGRAD_F32, &rate, 1);
  fails(sound, {3, 3}, HALOGRAD_INCOMPATIBLE, "rank 1 has other values");
  job.instances[0]->set("learning_rate", HALOGRAD_F32, &rate, 1);
  job.run("train", sound, {3, 3});
  CHECK(job.values(0, weight) != before);
  CHECK_THROWS_WITH(shard(program, 4), Contains("does not divide among 4 ranks"));
}

TEST_CASE("ranks must agree on an input without a batch axis", "[ranks]") {
  Step step("scaled");
  const Tensor scaled = step.input("x", {2, 1}) * step.fixed_input("scale", {1});
  step.minimize(mean(scaled * step.parameter("w", {1}, init::ones())), Sgd{0.1});
  Job job(step, 2);
  const int entry = job.plan.entry_number("train");
  const auto status_with = [&](float second_scale) {
    const auto call = [&](int rank, float scale) {
      const float x = 1;
      std::vector<const void*> inputs;
      for (const ir::NodePtr& input : job.plan.entries[entry].entry.inputs)
        inputs.push_back(input->name == "x" ? &x : &scale);
      return job.instances[rank]->run(entry, inputs.data(), 1, nullptr);
    };
    const std::jthread other(call, 1, second_scale);
    return call(0, 2);
  };
  CHECK(status_with(2) == HALOGRAD_OK);
  CHECK(status_with(3) == HALOGRAD_INCOMPATIBLE);
  CHECK_THAT(job.instances[0]->error(), Contains("without a batch axis"));
}

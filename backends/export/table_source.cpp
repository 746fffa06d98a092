// Prints a ProgramTable as C.

#include <fmt/format.h>

#include "backends/export/c_text.h"
#include "backends/export/library.h"
#include "backends/runtime/engine.h"
#include "backends/runtime/memory.h"
#include "backends/runtime/tensor_info.h"
#include "support/files.h"

namespace halograd::backend {
namespace {

class Printer {
public:
  Printer(const std::string& name, const WeightsFile& weights, const std::filesystem::path& weights_path,
          bool embeds_weights)
      : name_(name), weights_(weights),
        weights_source_(embeds_weights ? weights_symbol(name) + ", 0"
                                       : "0, " + (weights_path.empty() ? "0" : c_string(weights_path.string()))) {}

  TableSource print(const std::vector<ProgramTable>& tables) {
    definitions_ += fmt::format("extern const char {}[], {}[];\n", literals_symbol(name_), weights_symbol(name_));
    std::string next = "0";
    for (std::size_t i = tables.size() - 1; i > 0; --i)
      next = define("halograd_program", fmt::format("{{{}}}", program(tables[i], next)));
    const std::string first = program(tables.front(), next);
    return {
        fmt::format("/* The step {}, compiled by halograd. Do not edit. */\n#include \"halograd/program_table.h\"\n\n"
                    "{}\nconst halograd_program {}_program = {};\n",
                    c_string(tables.front().program().name), definitions_, name_, first),
        std::move(literals_)};
  }

private:
  std::string program(const ProgramTable& table, const std::string& otherwise) {
    const halograd_program& p = table.program();
    const Target& target = table.target();
    const std::string tensors =
        array("halograd_stored_tensor", runtime::tensors_and_parts(p), [&](const auto& t) { return tensor(t); });
    const std::string literals =
        array("void* const", table.literals(), [&](const ir::VariablePtr& v) { return literal(*v); });
    const std::string entries =
        array("halograd_entry", std::span(p.entries, p.entry_count), [&](const halograd_entry& e) { return entry(e); });
    std::string supported = "1";
    for (const std::string& feature : target.features)
      supported += fmt::format(" && halograd_processor_has({})", c_string(feature));
    const std::string runs_here = fmt::format("runs_here{}", variants_++);
    definitions_ += fmt::format("static int {}(void) {{ return {}; }}\n", runs_here, supported);
    const char* const backend = !target.gpu ? "cpu" : target.is_cuda() ? "cuda" : "opencl";
    return fmt::format(
        "{{{}, &halograd_{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}u, {}, {}, "
        "{{{}, {}, {}u, {}, 0, 0}}}}",
        p.table_version, backend, c_string(p.name), c_string(p.target), runs_here, otherwise, p.weights_bytes,
        p.progress_bytes, p.arena_bytes, p.scratch_bytes, p.tensor_count, p.part_count, tensors, literals,
        p.entry_count, entries, p.most_threads, p.ranks, p.signature, p.frozen_bytes, p.derive, weights_source_,
        weights_.size(), weights_.digest(), weights_.frozen_offset(table));
  }

  /// Defines a constant, or finds the equal one defined before, and returns its name.
  std::string define(std::string_view type, std::string value) {
    const auto [known, is_new] =
        names_.emplace(std::pair(type, std::move(value)), fmt::format("data{}", names_.size()));
    if (is_new) definitions_ += fmt::format("static const {} {}[] = {};\n", type, known->second, known->first.second);
    return known->second;
  }

  template <class Items, class Print> std::string array(std::string_view type, const Items& items, const Print& print) {
    std::vector<std::string> printed;
    printed.reserve(items.size());
    for (const auto& item : items) printed.push_back(print(item));
    return printed.empty() ? "0" : define(type, fmt::format("{{{}}}", fmt::join(printed, ",\n  ")));
  }

  std::string integers(std::span<const std::int64_t> values) {
    return array("int64_t", values, [](std::int64_t value) { return std::to_string(value); });
  }

  std::string literal(const ir::Variable& variable) {
    const auto [known, is_new] = literal_offsets_.emplace(variable.name, literals_.size());
    if (is_new) literals_.append(as_text(variable.data.all()));
    literals_.resize(runtime::aligned(std::ssize(literals_)));
    return fmt::format("{} + {}", literals_symbol(name_), known->second);
  }

  static std::string place(const halograd_place& p) {
    return fmt::format("{{{}, {}, {}, {}, {}}}", fmt::underlying(p.block), p.offset, p.bytes, p.step, p.is_read_only);
  }

  std::string info(const halograd_tensor_info& i) {
    return fmt::format("{{{}, {}, {}, {}, {}, {}}}", c_string(i.name), fmt::underlying(i.type), i.rank,
                       integers(runtime::shape_of(i)), i.batched, fmt::underlying(i.role));
  }

  std::string tensor(halograd_stored_tensor t) {
    t = weights_.completed(t);
    const std::string layout =
        array("halograd_axis_layout", std::span(t.layout, t.info.rank),
              [](const halograd_axis_layout& axis) { return fmt::format("{{{}, {}}}", axis.stride, axis.block); });
    return fmt::format("{{{}, {}, {}, {}, {}, {}, {}u, {}, {}, {}, {}}}", info(t.info), place(t.place), layout,
                       t.data_offset, t.data_bytes, t.is_frozen, t.digest, t.stays_finite, fmt::underlying(t.coding),
                       t.parts, t.is_exact);
  }

  std::string ports(const halograd_port* first, int count) {
    return array("halograd_port", std::span(first, count), [&](const halograd_port& p) {
      return fmt::format("{{{}, {}, {}}}", info(p.info), place(p.place), integers(std::span(p.lengths, p.info.rank)));
    });
  }

  /// Defines a GPU's code once, however many actions run it.
  std::string source(const char* text) {
    const auto [known, is_new] = sources_.try_emplace(text);
    if (is_new) known->second = define("char", c_string(text));
    return known->second;
  }

  std::string action(const halograd_action& a) {
    const bool is_function = a.symbol != nullptr && a.source == nullptr;
    if (is_function) definitions_ += fmt::format("int {}(void* const*, void*, int32_t, int32_t);\n", a.symbol);
    return fmt::format("{{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {{{}, {}, {}}}}}",
                       fmt::underlying(a.kind), a.place_count,
                       array("halograd_place", std::span(a.places, a.place_count), place), is_function ? a.symbol : "0",
                       a.tasks, a.parallel, a.source != nullptr ? source(a.source) : "0",
                       a.source != nullptr ? c_string(a.symbol) : "0", a.threads, a.shared_bytes,
                       a.subject != nullptr ? c_string(a.subject) : "0", a.inner_rank,
                       integers(std::span(a.inner_extents, a.inner_rank)), a.together, a.slice, a.loop.body,
                       a.loop.scale, a.loop.reversed);
  }

  std::string entry(const halograd_entry& e) {
    const std::string inputs = ports(e.inputs, e.input_count);
    const std::string outputs = ports(e.outputs, e.output_count);
    const std::string actions = array("halograd_action", std::span(e.actions, e.action_count),
                                      [&](const halograd_action& a) { return action(a); });
    const std::string lengths =
        array("halograd_length", std::span(e.lengths, e.length_count), [&](const halograd_length& l) {
          return fmt::format("{{{}, {}, {}}}", c_string(l.name), l.capacity, place(l.place));
        });
    return fmt::format("{{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}}}", c_string(e.name), e.batch,
                       place(e.batch_count), e.input_count, inputs, e.output_count, outputs, e.action_count, actions,
                       place(e.shard_range), e.length_count, lengths);
  }

  int variants_ = 0;
  std::string definitions_ = "int halograd_processor_has(const char*);\n";
  std::string name_;
  const WeightsFile& weights_;
  std::string weights_source_; ///< the first two fields of halograd_first_values
  std::string literals_;
  std::map<std::string, std::size_t> literal_offsets_;
  std::map<const char*, std::string> sources_;
  std::map<std::pair<std::string_view, std::string>, std::string> names_;
};

} // namespace

TableSource table_source(const std::vector<ProgramTable>& tables, const std::string& name, const WeightsFile& weights,
                         const std::filesystem::path& weights_path, bool embeds_weights) {
  return Printer(name, weights, weights_path, embeds_weights).print(tables);
}

} // namespace halograd::backend

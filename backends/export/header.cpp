// The header that an app includes, with a C function and a C++ method for each entry point, and those functions'
// bodies.

#include <array>

#include <fmt/format.h>

#include "backends/export/c_text.h"
#include "backends/export/library.h"
#include "backends/runtime/entry_list.h"
#include "backends/runtime/tensor_info.h"
#include "backends/target/platform.h"

namespace halograd::backend {
namespace {

using fmt::arg;

struct Argument {
  std::string name;
  halograd_tensor_info info;
  std::string row;               ///< the number of values for each example, or in all if it is not batched
  std::vector<std::string> axes; ///< their lengths

  const char* type() const {
    return std::array{"uint8_t", "uint8_t",  "int8_t",   "int32_t", "uint32_t",
                      "int64_t", "uint16_t", "uint16_t", "float",   "double"}
        .at(info.type);
  }
  bool is_scalar() const { return info.rank == 0; }
  std::string count() const { return info.batched != 0 ? "examples * " + row : row; }
  std::string description() const {
    return fmt::format("{}: {} [{}]", name, runtime::type_name(info.type), fmt::join(axes, ", "));
  }
};

struct Function {
  std::string name;
  int number;
  const halograd_entry& entry;
  std::vector<Argument> inputs;
  std::vector<Argument> outputs;
  std::vector<std::string> lengths; ///< of the named axes

  Function(std::string name, int number, const halograd_entry& entry, const std::string& library)
      : name(std::move(name)), number(number), entry(entry) {
    Identifiers names({"model", "examples", "all_inputs", "all_outputs", "all_lengths", "within", "call_result",
                       "skipped", "check", "handle", "check_and_wait", "sized", "sized_or_null", "count_examples",
                       library + "_program", library + "_" + this->name});
    for (const halograd_length& axis : std::span(entry.lengths, entry.length_count))
      lengths.push_back(names.add(axis.name));
    for (const halograd_port& port : std::span(entry.inputs, entry.input_count))
      inputs.push_back(argument(names.add(port.info.name), port));
    for (const halograd_port& port : std::span(entry.outputs, entry.output_count))
      outputs.push_back(argument(names.add(port.info.name), port));
  }

  Argument argument(std::string identifier, const halograd_port& port) const {
    Argument made{std::move(identifier), port.info};
    std::int64_t fixed = 1;
    for (int axis = 0; axis < port.info.rank; ++axis) {
      const std::int64_t named = port.lengths[axis];
      const bool is_batch = axis == 0 && port.info.batched != 0;
      const std::int64_t factor = port.info.shape[axis] / (is_batch     ? entry.batch
                                                           : named >= 0 ? entry.lengths[named].capacity
                                                                        : 1);
      const std::string length = is_batch ? "examples" : named >= 0 ? lengths[named] : "";
      made.axes.push_back(length.empty() ? std::to_string(factor)
                          : factor == 1  ? length
                                         : fmt::format("{} * {}", length, factor));
      fixed *= factor;
      if (named >= 0) made.row += length + " * ";
    }
    made.row += std::to_string(fixed);
    return made;
  }

  bool may_skip() const {
    return std::any_of(entry.actions, entry.actions + entry.action_count,
                       [](const auto& a) { return a.kind == HALOGRAD_SKIP_UNLESS_FINITE; });
  }
};

/// Returns its declaration, and adds its definition.
std::string c_function(const Function& f, const std::string& library, Interface& typed) {
  std::string comment = fmt::format("/* The entry point {}{}.", c_string(f.entry.name),
                                    f.entry.batch > 0 ? fmt::format(", for 1 to {} examples", f.entry.batch) : "");
  if (f.entry.shard_range.bytes > 0) comment += " All ranks call it together, and some may have no examples.";
  std::string parameters = "halograd_instance* model";
  std::string body;
  const auto add = [&](const std::vector<Argument>& list, const char* direction, const char* qualifier) {
    std::vector<std::string> names;
    for (const Argument& a : list) {
      comment += fmt::format("\n *   {:<3} {}", direction, a.description());
      parameters += fmt::format(", {}{}* {}", qualifier, a.type(), a.name);
      names.push_back(a.name);
    }
    if (!list.empty())
      body += fmt::format("  {}void* const all_{}puts[] = {{{}}};\n", qualifier, direction, fmt::join(names, ", "));
    return list.empty() ? std::string("NULL") : fmt::format("all_{}puts", direction);
  };
  const std::string inputs = add(f.inputs, "in", "const ");
  if (f.entry.batch > 0) parameters += ", int64_t examples";
  for (std::size_t i = 0; i < f.lengths.size(); ++i) {
    comment += fmt::format("\n *   in  {}: a length of 1 to {}", f.lengths[i], f.entry.lengths[i].capacity);
    parameters += ", int64_t " + f.lengths[i];
  }
  if (!f.lengths.empty()) body += fmt::format("  const int64_t all_lengths[] = {{{}}};\n", fmt::join(f.lengths, ", "));
  const std::string outputs = add(f.outputs, "out", "");
  const std::string& name = typed.functions.emplace_back(library + "_" + f.name);
  typed.definitions += fmt::format(
      "\nhalograd_status {}({}) {{\n{}  return halograd_run_at(model, &{}_program, {}, {}, {}, {}, {});\n}}\n", name,
      parameters, body, library, f.number, inputs, f.entry.batch > 0 ? "examples" : "0",
      f.lengths.empty() ? "NULL" : "all_lengths", outputs);
  return fmt::format("{} */\nhalograd_status {}({});\n\n", comment, name, parameters);
}

/// With `queued_name`, the method that does not wait for a GPU, and so has no result.
std::string cpp_method(const Function& f, const std::string& library, const std::string& queued_name = {}) {
  const bool waits = queued_name.empty();
  std::vector<std::string> parameters;
  std::string call = fmt::format("::{}_{}(handle()", library, f.name);
  std::string fields;
  std::string examples;
  for (const Argument& a : f.inputs) {
    parameters.push_back(a.is_scalar() ? fmt::format("{} {}", a.type(), a.name)
                                       : fmt::format("std::span<const {}> {}", a.type(), a.name));
    call += a.is_scalar() ? ", &" + a.name : fmt::format(",\n        sized(\"{0}\", {0}, {1})", a.name, a.count());
    if (a.info.batched != 0 && examples.empty())
      examples = fmt::format("    const int64_t examples = count_examples(\"{0}\", {0}.size(), {1});\n", a.name, a.row);
  }
  if (f.entry.batch > 0 && examples.empty()) parameters.emplace_back("int64_t examples");
  if (f.entry.batch > 0) call += ", examples";
  for (std::size_t i = f.lengths.size(); i-- > 0;) // sizes are worked out from these, so they are checked first
    examples.insert(0, fmt::format("    within({}, {}, {});\n", c_string(f.entry.lengths[i].name), f.lengths[i],
                                   f.entry.lengths[i].capacity));
  for (const std::string& length : f.lengths) {
    parameters.push_back("int64_t " + length);
    call += ", " + length;
  }
  for (const Argument& a : f.outputs) {
    if (!a.is_scalar()) {
      parameters.push_back(fmt::format("std::span<{}> {} = {{}}", a.type(), a.name));
      call += fmt::format(",\n        sized_or_null(\"{0}\", {0}, {1})", a.name, a.count());
      continue;
    }
    fields += fmt::format("    {} {};\n", a.type(), a.name);
    call += waits ? ", &call_result." + a.name : ", nullptr";
  }
  if (f.may_skip()) fields += "    bool skipped; // if so, the other fields are zero\n";
  if (fields.empty() || !waits) {
    return fmt::format("\n  void {}({}) {{\n{}    {}({}));\n  }}\n", waits ? f.name : queued_name,
                       fmt::join(parameters, ", "), examples, waits ? "check_and_wait" : "check", call);
  }
  return fmt::format("\n  struct {result} {{\n{fields}  }};\n  {result} {name}({parameters}) {{\n{examples}    "
                     "{result} call_result{{}};\n"
                     "    {skipped}check_and_wait({call}));\n    return call_result;\n  }}\n",
                     arg("result", camel_case(f.name) + "Result"), arg("fields", fields), arg("name", f.name),
                     arg("parameters", fmt::format("{}", fmt::join(parameters, ", "))), arg("examples", examples),
                     arg("skipped", f.may_skip() ? "call_result.skipped = " : ""), arg("call", call));
}

std::string tensor_list(const halograd_program& program) {
  std::string list;
  for (const halograd_stored_tensor& tensor : std::span(program.tensors, program.tensor_count)) {
    const halograd_tensor_info& info = tensor.info;
    if (info.role == HALOGRAD_PROGRESS) continue;
    list += fmt::format(" *   {} {} {}\n", c_string(info.name), runtime::type_name(info.type),
                        runtime::shape_text(runtime::shape_of(info)));
  }
  return list;
}

constexpr std::string_view layout = R"(/* The step {step}, compiled by halograd for {target}. Do not edit.
 * Link {link}. halograd/runtime.h has the functions that all steps share.
 *
 * Tensors to get and set by name, besides optimizer state and counters:
{tensors} */
#ifndef HALOGRAD_STEP_{name}_H
#define HALOGRAD_STEP_{name}_H

#include "halograd/runtime.h"

#ifdef __cplusplus
extern "C" {{
#endif

extern {import}const halograd_program {name}_program;

/* `options` may be null. halograd_destroy ends the instance. */
halograd_status {name}_create(const halograd_options* options, halograd_instance** model);

/* Arrays are row-major. An output that is not wanted may be null. */

{functions}#ifdef __cplusplus
}}
#endif

#if (defined(__cplusplus) && __cplusplus >= 202002L) || (defined(_MSVC_LANG) && _MSVC_LANG >= 202002L)
#include "halograd/runtime.hpp"

/// The same entry points. The number of examples follows from the inputs' sizes and the lengths. Failures throw.
/// On a GPU, a method that ends in _async only queues its call, and `wait` reports how it went.
class {class} : public halograd::Model {{
public:
  explicit {class}(const halograd_options& options = {{}}) : halograd::Model({name}_program, options) {{}}
{methods}}};
#endif
#endif
)";

} // namespace

bool is_generated(std::string_view text) {
  return text.find("/* The step ") != std::string_view::npos && text.find("by halograd") != std::string_view::npos;
}

Interface interface_of(const halograd_program& program, const Target& target, const LibraryOptions& options) {
  const std::string& name = options.name;
  Interface typed{.definitions = fmt::format(
                      "\nhalograd_status {0}_create(const halograd_options* options, halograd_instance** model) "
                      "{{\n  return halograd_create(&{0}_program, options, model);\n}}\n",
                      name),
                  .functions = {name + "_create"}};
  Identifiers names({"create", "program", "get", "set", "save", "load", "load_partial", "set_learning_rate", "tensors",
                     "note", "set_note", "copy_weights_from", "handle", "check", "sized", "sized_or_null",
                     "count_examples", "check_and_wait", "within"});
  std::vector<Function> all;
  for (int number = 1; number < runtime::end_of_callable(program); ++number) {
    const halograd_entry& entry = program.entries[number];
    all.emplace_back(names.add(entry.name == ir::train_entry ? "step" : entry.name), number, entry, name);
  }
  std::string functions;
  std::string methods;
  for (const Function& function : all) { // entry points are named first, so they keep their names
    functions += c_function(function, name, typed);
    methods += cpp_method(function, name) + cpp_method(function, name, names.add(function.name + "_async"));
  }
  const bool needs_tbb = !target.gpu && options.threading == Threading::OneTbb;
  const std::string link = options.is_project  ? "the CMake target " + name
                           : options.is_shared ? fmt::format("lib{}.so", name)
                                               : fmt::format("lib{}.a{}", name, needs_tbb ? " and oneTBB" : "");
  const bool is_dll = options.is_shared && system_of(target.halide) == System::Windows;
  typed.header = fmt::format(
      layout, arg("step", c_string(program.name)), arg("target", program.target), arg("name", name), arg("link", link),
      arg("import", is_dll ? "__declspec(dllimport) " : ""), arg("tensors", tensor_list(program)),
      arg("functions", functions), arg("class", camel_case(name)), arg("methods", methods));
  return typed;
}

} // namespace halograd::backend

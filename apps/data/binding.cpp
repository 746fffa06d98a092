#include "apps/data/binding.h"

#include <algorithm>
#include <filesystem>

#include <fmt/format.h>

#include "apps/data/data_file.h"
#include "apps/data/names.h"
#include "halograd/error.h"

namespace halograd::data {
namespace {

namespace fs = std::filesystem;

Extents without_units(Extents shape) {
  std::erase(shape, 1);
  return shape;
}

/// Axes of length 1 do not count, and either side may be flat. Other orders of axes would scramble an image.
bool is_same_layout(const Extents& given, const Extents& needed) {
  const Extents a = without_units(given);
  const Extents b = without_units(needed);
  return a == b || ((a.size() == 1 || b.size() == 1) && runtime::element_count(a) == runtime::element_count(b));
}

struct Request {
  std::string input;
  std::string path;
  std::string member;
};

/// Parses [INPUT=]FILE[:MEMBER]. If the whole text names a file, its '=' and ':' are part of that name.
Request parse_request(const std::string& text) {
  const auto exists = [](const std::string& path) {
    std::error_code ignored;
    return fs::exists(path, ignored);
  };
  const std::size_t equals = text.find('=');
  for (const std::size_t start : {std::size_t{0}, equals + 1}) {
    const std::string input = text.substr(0, start > 0 ? start - 1 : 0);
    const std::string rest = text.substr(start);
    if (exists(rest)) return {input, rest, ""};
    for (std::size_t colon = rest.find(':'); colon != std::string::npos; colon = rest.find(':', colon + 1)) {
      if (exists(rest.substr(0, colon))) return {input, rest.substr(0, colon), rest.substr(colon + 1)};
    }
  }
  return {"", text, ""};
}

Candidate candidate_of(const std::string& file, const std::string& member = {}) {
  if (!member.empty()) return {member, fmt::format("{}:{}", file, member)};
  const fs::path path(file);
  return {(path.extension() == ".gz" ? path.stem() : path).stem().string(), file};
}

TableFormat format_of(const Sources& sources) {
  TableFormat format{sources.has_header, sources.decimal_mark};
  for (const auto& [input, earlier] : sources.preparation->inputs) format.headings.push_back(earlier.names);
  return format;
}

std::string names_of(const auto& arrays) {
  std::string names;
  for (const FileArray& array : arrays)
    names += (names.empty() ? "" : ", ") + (array.name.empty() ? array.file : array.name);
  return "[" + names + "]";
}

class Binder {
public:
  Binder(const std::vector<InputSpec>& specs, const Sources& sources)
      : specs_(specs), sources_(sources), bound_(specs.size()) {}

  std::vector<Binding> run() {
    for (const std::string& text : sources_.files) add_file(parse_request(text));
    take_by_name();
    unnamed_ = unbound();
    for (std::size_t i = 0; i < specs_.size(); ++i) take_by_shape(i);
    take_wholes();
    std::vector<Binding> all;
    for (std::size_t i = 0; i < specs_.size(); ++i) {
      const std::optional<Binding>& own = bound_[i];
      if (!own) throw missing(specs_[i]);
      for (const Binding& other : all) {
        if (own->index == other.index || own->index == 0 || other.index == 0) continue;
        throw Error(fmt::format("{}: its index differs from that of {}; sort them alike, or pair their rows as they "
                                "are with --skip-column 1",
                                own->array.file, other.array.file));
      }
      all.push_back(*own);
    }
    for (const auto& [path, file] : files_) check_used(path, file, all);
    return all;
  }

private:
  struct AvailableArray : FileArray {
    Candidate candidate;
    bool is_in_order; ///< it has no name, so its position among the files chooses its input
    bool needs_name;
    bool is_taken = false;
  };

  void add_file(const Request& request) {
    auto spec = std::ranges::find(specs_, request.input, &InputSpec::name);
    const auto is_meant = [&](const std::string& input) { return undecorated(input) == request.input; };
    if (spec == specs_.end() && !request.input.empty() &&
        std::ranges::count_if(specs_, is_meant, &InputSpec::name) == 1)
      spec = std::ranges::find_if(specs_, is_meant, &InputSpec::name);
    if (!request.input.empty() && spec == specs_.end()) {
      if (sources_.other_inputs.contains(request.input)) return;
      std::vector<std::string> names;
      for (const InputSpec& one : specs_) names.push_back(one.name);
      throw Error(fmt::format("there is no input '{}'; the inputs are [{}]", request.input, fmt::join(names, ", ")));
    }
    if (!files_.contains(request.path)) files_.emplace(request.path, read_data_file(request.path, format_of(sources_)));
    const DataFile& file = files_.at(request.path);
    const bool is_whole = file.kind == DataFile::Kind::Table || file.kind == DataFile::Kind::Raw;
    if (is_whole && !request.member.empty())
      throw Error(fmt::format("{}: it has no members to choose from", request.path));
    if (std::ranges::count(wholes_, &file) > 0) throw Error(fmt::format("{}: it is given twice", request.path));
    if (is_whole && spec == specs_.end()) return wholes_.push_back(&file);
    if (is_whole) return split(file, {static_cast<std::size_t>(spec - specs_.begin())});

    std::vector<FileArray> chosen = file.arrays;
    const std::string wanted = request.member.empty() && chosen.size() > 1 ? request.input : request.member;
    std::erase_if(chosen, [&](const FileArray& array) { return !wanted.empty() && array.name != wanted; });
    if (chosen.empty() && !(wanted.empty() && request.input.empty()))
      throw Error(fmt::format("{}: it has no '{}'; it holds {}", request.path, wanted, names_of(file.arrays)));
    if (spec != specs_.end()) return take(spec - specs_.begin(), chosen[0]);
    for (const FileArray& array : chosen) {
      const bool is_in_order = !request.member.empty() || array.name.empty() || array.name.starts_with("arr_");
      available_.push_back({array, candidate_of(array.file, array.name), is_in_order,
                            !is_in_order && file.kind == DataFile::Kind::Safetensors && sources_.trusts_names});
    }
  }

  void take(std::size_t i, const FileArray& array) {
    const InputSpec& spec = specs_[i];
    if (!array.fault.empty()) throw Error(array.fault);
    if (bound_[i]) throw Error(fmt::format("the input '{}' is given twice", spec.name));
    const std::optional<Coding> coding = coding_for(array.shape, spec);
    if (!coding) throw misfit(array, spec);
    bound_[i] = {array, *coding};
  }

  std::vector<std::size_t> unbound() const {
    std::vector<std::size_t> left;
    for (std::size_t i = 0; i < specs_.size(); ++i) {
      if (!bound_[i]) left.push_back(i);
    }
    return left;
  }

  std::vector<InputSpec> specs_at(const std::vector<std::size_t>& inputs) const {
    std::vector<InputSpec> own;
    own.reserve(inputs.size());
    for (const std::size_t i : inputs) own.push_back(specs_[i]);
    return own;
  }

  static bool fits(const AvailableArray& available, const InputSpec& spec) {
    return !available.is_taken && !available.needs_name && available.fault.empty() && coding_for(available.shape, spec);
  }

  void take_by_name() {
    const std::vector<std::size_t> left = unbound();
    std::vector<Candidate> candidates;
    for (const AvailableArray& available : available_) candidates.push_back(available.candidate);
    const auto matches = match_by_name(specs_at(left), candidates, [&](std::size_t spec, std::size_t available) {
      return fits(available_[available], specs_[left[spec]]) && !is_for_another(available_[available]);
    });
    for (std::size_t n = 0; n < left.size(); ++n) {
      if (matches[n]) take_available(left[n], available_[*matches[n]]);
    }
  }

  /// Whether the array is named for an input of another entry point, or for one that is bound already.
  bool is_for_another(const AvailableArray& available) const {
    const std::string& name = available.candidate.name;
    const auto spec = std::ranges::find(specs_, name, &InputSpec::name);
    return spec == specs_.end() ? sources_.other_inputs.contains(name) : bound_[spec - specs_.begin()].has_value();
  }

  void take_available(std::size_t i, AvailableArray& available) {
    take(i, available);
    available.is_taken = true;
    if (available.candidate.name != specs_[i].name)
      sources_.note(fmt::format("'{}' comes from {}", specs_[i].name, available.candidate.label));
  }

  void take_by_shape(std::size_t i) {
    const InputSpec& spec = specs_[i];
    std::vector<std::reference_wrapper<AvailableArray>> fitting(available_.begin(), available_.end());
    std::erase_if(fitting, [&](const AvailableArray& array) { return !fits(array, spec); });
    if (bound_[i] || fitting.empty()) return;
    const auto prefer = [&](const std::function<bool(const AvailableArray&)>& holds) {
      if (std::ranges::any_of(fitting, holds)) std::erase_if(fitting, std::not_fn(holds));
    };
    prefer([&](const AvailableArray& array) { return !is_for_another(array); });
    prefer([&](const AvailableArray& array) { return names_a_target(array.candidate.name) == spec.is_target; });
    AvailableArray& array = fitting[0];
    if (fitting.size() > 1 && !array.is_in_order) {
      throw Error(fmt::format("{0}: each of {1} fits the input '{2}'; choose with --data {0}:{3} for each input",
                              array.file, names_of(fitting), spec.name, array.name));
    }
    std::vector<InputSpec> rivals = specs_at(unnamed_);
    std::erase_if(rivals, [&](const InputSpec& rival) { return !fits(array, rival); });
    check_not_named_for(array.candidate, spec, rivals);
    take_available(i, array);
  }

  /// Tables and raw files go to the inputs that are left: one file to all of them, or else one to each.
  void take_wholes() {
    const std::vector<std::size_t> left = unbound();
    if (left.empty() || wholes_.empty()) return;
    if (wholes_.size() == 1) return split(*wholes_[0], left);
    std::vector<Candidate> candidates;
    for (const DataFile* file : wholes_)
      candidates.push_back(candidate_of(file->table ? file->table->file : file->arrays[0].file));
    const std::vector<InputSpec> own = specs_at(left);
    auto matches = match_by_name(own, candidates, [](std::size_t, std::size_t) { return true; });
    std::vector<InputSpec> rivals;
    for (std::size_t n = 0; n < own.size(); ++n) {
      if (!matches[n]) rivals.push_back(own[n]);
    }
    for (std::size_t n = 0; n < own.size(); ++n) {
      if (!matches[n]) {
        std::vector<std::size_t> free;
        for (std::size_t i = 0; i < wholes_.size(); ++i) {
          if (std::ranges::count(matches, std::optional(i)) == 0) free.push_back(i);
        }
        if (free.empty()) continue;
        const auto suited = std::ranges::find_if(
            free, [&](std::size_t i) { return names_a_target(candidates[i].name) == own[n].is_target; });
        matches[n] = suited != free.end() ? *suited : free[0];
        check_not_named_for(candidates[*matches[n]], own[n], rivals);
      }
      split(*wholes_[*matches[n]], {left[n]});
    }
  }

  void split(const DataFile& file, const std::vector<std::size_t>& inputs) {
    const std::vector<InputSpec> own = specs_at(inputs);
    const std::vector<Binding> parts = file.table ? split_table(*file.table, own, sources_)
                                                  : split_raw(file.arrays[0].bytes, file.arrays[0].file, own, sources_);
    for (std::size_t n = 0; n < inputs.size(); ++n) bound_[inputs[n]] = parts[n];
  }

  /// A file may be for another entry point, as the labels are when `predict` gets the files for `train`. But an unused
  /// file that looks like more examples for this entry point is an error.
  void check_used(const std::string& path, const DataFile& file, const std::vector<Binding>& all) const {
    if (all.empty() || std::ranges::any_of(all, [&](const Binding& one) { return one.array.file == path; })) return;
    const auto is_alike = [&](const Binding& one) {
      const DataFile& used = files_.at(one.array.file);
      if (file.table || used.table)
        return file.table && used.table && file.table->columns.size() == used.table->columns.size();
      if (file.kind == DataFile::Kind::Raw)
        return used.kind == file.kind && std::ranges::any_of(specs_, &InputSpec::is_target);
      const InputSpec& spec = specs_[&one - all.data()];
      return std::ranges::any_of(file.arrays, [&](const FileArray& array) {
        return (array.name.empty() || array.name == one.array.name) && coding_for(array.shape, spec);
      });
    };
    const std::string name = candidate_of(path).name;
    const bool is_for_other =
        sources_.other_inputs.contains(name) && std::ranges::count(specs_, name, &InputSpec::name) == 0;
    const bool is_for_targets = names_a_target(name) && std::ranges::none_of(specs_, &InputSpec::is_target);
    if (!is_for_targets && !is_for_other && std::ranges::any_of(all, is_alike)) {
      throw Error(
          fmt::format("{}: no input is left for it. Each input takes one file, so join the files first, or leave "
                      "this one out",
                      path));
    }
    sources_.note(fmt::format("{} is not used here", path));
  }

  static Error misfit(const FileArray& array, const InputSpec& spec) {
    std::vector<std::string> axes;
    for (const std::int64_t extent : spec.example) axes.push_back(std::to_string(extent));
    for (const InputSpec::NamedAxis& axis : spec.named) {
      if (axis.is_open) axes[axis.position] = axis.name + (axis.scale > 1 ? fmt::format(" * {}", axis.scale) : "");
    }
    if (spec.is_batched) axes.insert(axes.begin(), "examples");
    const std::string wanted = fmt::format("[{}]", fmt::join(axes, ", "));
    return Error(fmt::format("{} has shape {}, but the step needs {}{}", array.subject(),
                             runtime::shape_text(array.shape), wanted,
                             array.name == spec.name ? "" : fmt::format(" for '{}'", spec.name)));
  }

  Error missing(const InputSpec& spec) const {
    std::vector<AvailableArray> spare = available_;
    std::erase_if(spare, [](const AvailableArray& array) { return array.is_taken || array.needs_name; });
    const bool is_for_it = spare.size() == 1 || (!spare.empty() && spare[0].name.empty());
    if (is_for_it) return spare[0].fault.empty() ? misfit(spare[0], spec) : Error(spare[0].fault);
    if (available_.empty() || available_[0].name.empty())
      return Error(fmt::format("no file is given for the input '{}'; add another --data", spec.name));
    return Error(fmt::format("{}: it has no tensor for the input '{}', which is {}; it holds {}", available_[0].file,
                             spec.name, runtime::shape_text(spec.example), names_of(available_)));
  }

  const std::vector<InputSpec>& specs_;
  const Sources& sources_;
  std::map<std::string, DataFile> files_;
  std::vector<AvailableArray> available_;
  std::vector<const DataFile*> wholes_;
  std::vector<std::optional<Binding>> bound_;
  std::vector<std::size_t> unnamed_; ///< the inputs that no array is named for
};

} // namespace

std::optional<Coding> coding_for(const Extents& shape, const InputSpec& spec) {
  if (spec.is_batched && shape.empty()) return std::nullopt;
  const Extents example(shape.begin() + (spec.is_batched ? 1 : 0), shape.end());
  if (is_same_layout(example, spec.fitted_to(shape).example)) return Coding::Plain;
  if (!spec.recodes) return std::nullopt;
  Extents other = spec.example;
  is_float(spec.type) ? other.pop_back() : other.push_back(spec.classes);
  if (!is_same_layout(example, other)) return std::nullopt;
  return is_float(spec.type) ? Coding::LabelsToOneHot : Coding::OneHotToLabels;
}

std::vector<Binding> bind(const std::vector<InputSpec>& specs, const Sources& sources) {
  std::vector<Binding> all = sources.raw_inputs.empty() ? Binder(specs, sources).run() : bind_raw(specs, sources);
  if (!sources.target_columns.empty()) sources.preparation->target_columns = sources.target_columns;
  if (!sources.skipped_columns.empty()) sources.preparation->skipped_columns = sources.skipped_columns;
  return all;
}

} // namespace halograd::data

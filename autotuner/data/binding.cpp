#include "autotuner/data/binding.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include <fmt/format.h>

#include "autotuner/data/data_file.h"
#include "autotuner/data/name_matching.h"
#include "autotuner/data/names.h"
#include "backends/runtime/tensor_info.h"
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

/// A file that exists under the whole text is taken as it is.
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

std::string name_of(const FileArray& array) { return candidate_of(array.file, array.name).name; }

TableFormat format_of(const Sources& sources) {
  TableFormat format{sources.has_header, sources.decimal_mark};
  for (const auto& [input, earlier] : sources.preparation->inputs) format.headings.push_back(earlier.names);
  return format;
}

std::string names_of(const std::vector<const FileArray*>& arrays) {
  std::vector<std::string> names;
  names.reserve(arrays.size());
  for (const FileArray* array : arrays) names.push_back(array->name.empty() ? array->file : array->name);
  return fmt::format("[{}]", fmt::join(names, ", "));
}

class Binder {
public:
  Binder(const std::vector<Need>& needs, const Sources& sources)
      : needs_(needs), sources_(sources), bound_(needs.size()) {}

  std::vector<Binding> run() {
    for (const std::string& text : sources_.files) add_file(parse_request(text));
    take_by_name();
    unnamed_ = unbound();
    for (std::size_t i = 0; i < needs_.size(); ++i) take_by_shape(i);
    take_wholes();
    std::vector<Binding> all;
    for (std::size_t i = 0; i < needs_.size(); ++i) {
      const std::optional<Binding>& own = bound_[i];
      if (!own) throw missing(needs_[i]);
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
  struct Offer {
    FileArray array;
    bool is_in_order; ///< its place among the others says what it is for, because it has no name of its own
    bool needs_name;
    bool is_taken = false;
  };

  void add_file(const Request& request) {
    auto need = std::ranges::find(needs_, request.input, &Need::name);
    const auto is_meant = [&](const std::string& input) { return undecorated(input) == request.input; };
    if (need == needs_.end() && !request.input.empty() && std::ranges::count_if(needs_, is_meant, &Need::name) == 1)
      need = std::ranges::find_if(needs_, is_meant, &Need::name);
    if (!request.input.empty() && need == needs_.end()) {
      if (sources_.other_inputs.contains(request.input)) return;
      std::vector<std::string> names;
      for (const Need& one : needs_) names.push_back(one.name);
      throw Error(fmt::format("there is no input '{}'; the inputs are [{}]", request.input, fmt::join(names, ", ")));
    }
    if (!files_.contains(request.path))
      files_.emplace(request.path, read_data_file(request.path, format_of(sources_), *sources_.opener));
    const DataFile& file = files_.at(request.path);
    const bool is_whole = file.kind == DataFile::Kind::Table || file.kind == DataFile::Kind::Raw;
    if (is_whole && !request.member.empty())
      throw Error(fmt::format("{}: it has no members to choose from", request.path));
    if (std::ranges::count(wholes_, &file) > 0) throw Error(fmt::format("{}: it is given twice", request.path));
    if (is_whole && need == needs_.end()) return wholes_.push_back(&file);
    if (is_whole) return split(file, {static_cast<std::size_t>(need - needs_.begin())});

    std::vector<const FileArray*> all;
    for (const FileArray& array : file.arrays) all.push_back(&array);
    std::vector<const FileArray*> chosen = all;
    const std::string wanted = request.member.empty() && all.size() > 1 ? request.input : request.member;
    std::erase_if(chosen, [&](const FileArray* array) { return !wanted.empty() && array->name != wanted; });
    if (chosen.empty() && !(wanted.empty() && request.input.empty()))
      throw Error(fmt::format("{}: it has no '{}'; it holds {}", request.path, wanted, names_of(all)));
    if (need != needs_.end()) return take(need - needs_.begin(), *chosen[0]);
    for (const FileArray* array : chosen) {
      const bool is_in_order = !request.member.empty() || array->name.empty() || array->name.starts_with("arr_");
      offers_.push_back(
          {*array, is_in_order, !is_in_order && file.kind == DataFile::Kind::Safetensors && sources_.trusts_names});
    }
  }

  void take(std::size_t i, const FileArray& array) {
    const Need& need = needs_[i];
    if (!array.fault.empty()) throw Error(array.fault);
    if (bound_[i]) throw Error(fmt::format("the input '{}' is given twice", need.name));
    const std::optional<Coding> coding = coding_for(array.shape, need);
    if (!coding) throw misfit(array, need);
    bound_[i] = {array, *coding};
  }

  std::vector<std::size_t> unbound() const {
    std::vector<std::size_t> left;
    for (std::size_t i = 0; i < needs_.size(); ++i) {
      if (!bound_[i]) left.push_back(i);
    }
    return left;
  }

  std::vector<Need> needs_at(const std::vector<std::size_t>& inputs) const {
    std::vector<Need> own;
    own.reserve(inputs.size());
    for (const std::size_t i : inputs) own.push_back(needs_[i]);
    return own;
  }

  static bool fits(const Offer& offer, const Need& need) {
    return !offer.is_taken && !offer.needs_name && offer.array.fault.empty() && coding_for(offer.array.shape, need);
  }

  void take_by_name() {
    const std::vector<std::size_t> left = unbound();
    std::vector<Candidate> candidates;
    for (const Offer& offer : offers_) candidates.push_back(candidate_of(offer.array.file, offer.array.name));
    const auto matches = match_by_name(needs_at(left), candidates, [&](std::size_t need, std::size_t offer) {
      return fits(offers_[offer], needs_[left[need]]) && !is_for_another(offers_[offer]);
    });
    for (std::size_t n = 0; n < left.size(); ++n) {
      if (matches[n]) take_offer(left[n], offers_[*matches[n]]);
    }
  }

  /// Whether it has the name of an input that this entry point lacks, or that has its array already.
  bool is_for_another(const Offer& offer) const {
    const std::string name = name_of(offer.array);
    const auto need = std::ranges::find(needs_, name, &Need::name);
    return need == needs_.end() ? sources_.other_inputs.contains(name) : bound_[need - needs_.begin()].has_value();
  }

  void take_offer(std::size_t i, Offer& offer) {
    take(i, offer.array);
    offer.is_taken = true;
    if (const Candidate taken = candidate_of(offer.array.file, offer.array.name); taken.name != needs_[i].name)
      sources_.note(fmt::format("'{}' comes from {}", needs_[i].name, taken.label));
  }

  void take_by_shape(std::size_t i) {
    const Need& need = needs_[i];
    std::vector<Offer*> fitting;
    for (Offer& offer : offers_) {
      if (fits(offer, need)) fitting.push_back(&offer);
    }
    if (bound_[i] || fitting.empty()) return;
    const auto prefer = [&](const std::function<bool(const Offer*)>& holds) {
      if (std::ranges::any_of(fitting, holds)) std::erase_if(fitting, std::not_fn(holds));
    };
    prefer([&](const Offer* offer) { return !is_for_another(*offer); });
    prefer([&](const Offer* offer) { return names_a_target(name_of(offer->array)) == need.is_target; });
    const FileArray& array = fitting[0]->array;
    if (fitting.size() > 1 && !fitting[0]->is_in_order) {
      std::vector<const FileArray*> all;
      all.reserve(fitting.size());
      for (const Offer* offer : fitting) all.push_back(&offer->array);
      throw Error(fmt::format("{0}: each of {1} fits the input '{2}'; choose with --data {0}:{3} for each input",
                              array.file, names_of(all), need.name, array.name));
    }
    std::vector<Need> rivals = needs_at(unnamed_);
    std::erase_if(rivals, [&](const Need& rival) { return !fits(*fitting[0], rival); });
    check_not_named_for(candidate_of(array.file, array.name), need, rivals);
    take_offer(i, *fitting[0]);
  }

  /// Tables and raw files go to the inputs that are left: one file to all of them, or else one to each.
  void take_wholes() {
    const std::vector<std::size_t> left = unbound();
    if (left.empty() || wholes_.empty()) return;
    if (wholes_.size() == 1) return split(*wholes_[0], left);
    std::vector<Candidate> candidates;
    for (const DataFile* file : wholes_)
      candidates.push_back(candidate_of(file->table ? file->table->file : file->arrays[0].file));
    const std::vector<Need> own = needs_at(left);
    auto matches = match_by_name(own, candidates, [](std::size_t, std::size_t) { return true; });
    std::vector<Need> rivals;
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
    const std::vector<Need> own = needs_at(inputs);
    const std::vector<Binding> parts = file.table ? split_table(*file.table, own, sources_)
                                                  : split_raw(file.arrays[0].bytes, file.arrays[0].file, own, sources_);
    for (std::size_t n = 0; n < inputs.size(); ++n) bound_[inputs[n]] = parts[n];
  }

  /// A file may be for another entry point, as the labels are when `predict` gets the files for `train`. One that looks
  /// like more examples for this one must not be passed over.
  void check_used(const std::string& path, const DataFile& file, const std::vector<Binding>& all) const {
    if (all.empty() || std::ranges::any_of(all, [&](const Binding& one) { return one.array.file == path; })) return;
    const auto is_alike = [&](const Binding& one) {
      const DataFile& used = files_.at(one.array.file);
      if (file.table || used.table)
        return file.table && used.table && file.table->columns.size() == used.table->columns.size();
      if (file.kind == DataFile::Kind::Raw)
        return used.kind == file.kind && std::ranges::any_of(needs_, &Need::is_target);
      const Need& need = needs_[&one - all.data()];
      return std::ranges::any_of(file.arrays, [&](const FileArray& array) {
        return (array.name.empty() || array.name == one.array.name) && coding_for(array.shape, need);
      });
    };
    const std::string name = candidate_of(path).name;
    const bool is_for_other =
        sources_.other_inputs.contains(name) && std::ranges::count(needs_, name, &Need::name) == 0;
    const bool is_for_targets = names_a_target(name) && std::ranges::none_of(needs_, &Need::is_target);
    if (!is_for_targets && !is_for_other && std::ranges::any_of(all, is_alike)) {
      throw Error(
          fmt::format("{}: no input is left for it. Each input takes one file, so join the files first, or leave "
                      "this one out",
                      path));
    }
    sources_.note(fmt::format("{} is not used here", path));
  }

  static Error misfit(const FileArray& array, const Need& need) {
    std::string wanted = runtime::shape_text(need.example);
    if (need.is_batched) wanted.insert(1, need.example.empty() ? "examples" : "examples, ");
    return Error(fmt::format("{} has shape {}, but the step needs {}{}", array.subject(),
                             runtime::shape_text(array.shape), wanted,
                             array.name == need.name ? "" : fmt::format(" for '{}'", need.name)));
  }

  Error missing(const Need& need) const {
    std::vector<const FileArray*> all;
    std::vector<const FileArray*> spare;
    for (const Offer& offer : offers_) {
      all.push_back(&offer.array);
      if (!offer.is_taken && !offer.needs_name) spare.push_back(&offer.array);
    }
    const bool is_for_it = spare.size() == 1 || (!spare.empty() && spare[0]->name.empty());
    if (is_for_it) return spare[0]->fault.empty() ? misfit(*spare[0], need) : Error(spare[0]->fault);
    if (all.empty() || all[0]->name.empty())
      return Error(fmt::format("no file is given for the input '{}'; add another --data", need.name));
    return Error(fmt::format("{}: it has no tensor for the input '{}', which is {}; it holds {}", all[0]->file,
                             need.name, runtime::shape_text(need.example), names_of(all)));
  }

  const std::vector<Need>& needs_;
  const Sources& sources_;
  std::map<std::string, DataFile> files_;
  std::vector<Offer> offers_;
  std::vector<const DataFile*> wholes_;
  std::vector<std::optional<Binding>> bound_;
  std::vector<std::size_t> unnamed_; ///< the inputs that no array is named for
};

} // namespace

std::int64_t Need::elements() const { return runtime::element_count(example); }

std::optional<Coding> coding_for(const Extents& shape, const Need& need) {
  if (need.is_batched && shape.empty()) return std::nullopt;
  const Extents example(shape.begin() + (need.is_batched ? 1 : 0), shape.end());
  if (is_same_layout(example, need.example)) return Coding::Plain;
  if (!need.recodes) return std::nullopt;
  Extents other = need.example;
  need.type == f32 ? other.pop_back() : other.push_back(need.classes);
  if (!is_same_layout(example, other)) return std::nullopt;
  return need.type == f32 ? Coding::LabelsToOneHot : Coding::OneHotToLabels;
}

std::vector<Binding> bind(const std::vector<Need>& needs, const Sources& sources) {
  std::vector<Binding> all = sources.raw_inputs.empty() ? Binder(needs, sources).run() : bind_raw(needs, sources);
  if (!sources.target_columns.empty()) sources.preparation->target_columns = sources.target_columns;
  if (!sources.skipped_columns.empty()) sources.preparation->skipped_columns = sources.skipped_columns;
  return all;
}

} // namespace halograd::data

#pragma once

#include <functional>

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include "apps/command/console.h"

namespace halograd::command {

inline constexpr const char* default_database = "halograd.db";

/// A file, and what messages call it.
struct NamedFile {
  std::string label;
  std::string path;
};

/// The flags of one command. A flag that takes text must be declared as an `input`, an `output` or plain `text`, since
/// `option` refuses strings. So every file is known here, and no command can omit the check that its outputs replace
/// none of its inputs.
class Flags {
public:
  /// The other files that an input's argument stands for.
  using FurtherFiles = std::function<std::vector<NamedFile>(const std::string&)>;

  explicit Flags(CLI::App& app);

  /// Sets the command's function, and returns the options that it will get.
  template <class Options> Options& runs(void (*function)(const Options&, Result&)) {
    const auto options = std::make_shared<Options>();
    function_ = [function, options](Result& result) { function(*options, result); };
    return *options;
  }

  template <class T> CLI::Option* option(const std::string& name, T& value, const std::string& help) {
    static_assert(!std::is_assignable_v<T&, std::string> && !std::is_same_v<T, std::vector<std::string>>,
                  "declare it as an input, an output or text");
    return app_.add_option(name, value, help);
  }
  /// One that stores nothing, unless `each` does.
  CLI::Option* option(const std::string& name, const std::string& help) { return app_.add_option(name, help); }
  CLI::Option* flag(const std::string& name, bool& value, const std::string& help) {
    return app_.add_flag(name, value, help);
  }
  /// For words that name no file.
  template <class T> CLI::Option* text(const std::string& name, T& value, const std::string& help) {
    return app_.add_option(name, value, help);
  }
  CLI::Option* parsed(const std::string& name, const std::function<void(const std::string&)>& parse,
                      const std::string& help) {
    return app_.add_option_function<std::string>(name, parse, help);
  }
  /// For a path or a list of them. Messages call it `label`, or else by its name.
  template <class T>
  CLI::Option* input(const std::string& name, T& paths, const std::string& help, const std::string& label = {},
                     const FurtherFiles& further = {}) {
    inputs_.push_back(
        {&paths, label.empty() ? name : label, [&paths] { return std::vector<std::string>{paths}; }, further});
    return app_.add_option(name, paths, help);
  }
  CLI::Option* output(const std::string& name, std::string& path, const std::string& help,
                      const std::string& label = "the output");
  void add_version() { app_.set_version_flag("--version", "halograd " HALOGRAD_VERSION); }

  /// Lets an output be a newer version of an input, whenever `holds` does. Both are the variables of their flags.
  void allow_update(
      const std::string& output, const void* input, std::function<bool()> holds = [] { return true; });
  /// Adds a step that checks or completes the options. It throws a CLI::ParseError for bad usage.
  void after_parsing(std::function<void()> step) { after_parsing_.push_back(std::move(step)); }

  bool is_chosen() const { return app_.parsed(); }
  /// Fails if an output is also an input or another output, by any name or link. Otherwise it runs the command.
  Result run() const;

private:
  struct Input {
    const void* variable;
    std::string label;
    std::function<std::vector<std::string>()> paths;
    FurtherFiles further;
  };
  struct Output {
    const std::string* path;
    std::string label;
    std::map<const void*, std::function<bool()>> may_update; ///< by the variable of an input that it may replace
  };

  std::vector<NamedFile> inputs_to_keep_from(const Output& output) const;

  CLI::App& app_;
  bool as_json_ = false;
  std::function<void(Result&)> function_;
  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
  std::vector<std::function<void()>> after_parsing_;
};

template <class T> CLI::Validator at_least(T least) {
  const auto check = [least](const std::string& text) {
    T value{};
    const bool fine =
        CLI::detail::lexical_cast(text, value) && value >= least && std::isfinite(static_cast<double>(value));
    return fine ? std::string() : fmt::format("'{}' is not a number of at least {}", text, least);
  };
  return {check, ""};
}

} // namespace halograd::command

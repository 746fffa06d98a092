// The C++ API of halograd's runtime. A generated class derives from Model and adds its entry points.
#ifndef HALOGRAD_RUNTIME_HPP
#define HALOGRAD_RUNTIME_HPP

#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "halograd/runtime.h"

namespace halograd {

/// What a negative status becomes in C++. `what()` is the message.
class RuntimeError : public std::runtime_error {
public:
  /// Internal: only the runtime throws it.
  RuntimeError(halograd_status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  /// The status that the C function returned.
  halograd_status status() const { return status_; }

private:
  halograd_status status_;
};

/// One instance of a compiled step. Each method calls the C function of the same name, and throws RuntimeError if that
/// fails.
class Model {
public:
  /// Creates an instance. A generated class takes only the options, as in `Rings model({.threads = 1, .seed = 7})`.
  explicit Model(const halograd_program& program, const halograd_options& options = {}) {
    halograd_instance* created = nullptr;
    check(halograd_create(&program, &options, &created));
    instance_.reset(created);
  }

  /// Sets the scalar "learning_rate".
  void set_learning_rate(float rate) { check(halograd_set_learning_rate(handle(), rate)); }

  /// The names, types, shapes and roles of all stored tensors.
  std::vector<halograd_tensor_info> tensors() const {
    std::vector<halograd_tensor_info> all;
    all.reserve(static_cast<std::size_t>(halograd_tensor_count(handle())));
    for (int i = 0; i < halograd_tensor_count(handle()); ++i) all.push_back(*halograd_tensor_at(handle(), i));
    return all;
  }

  /// A copy of a stored tensor, row-major in its declared shape. `T` must be its element type. Any
  /// floats may be taken as `float` or `double`, and 16-bit ones also as their bits, in `uint16_t`.
  template <class T = float> std::vector<T> get(const std::string& name) {
    std::size_t count = 1;
    const halograd_tensor_info* info = halograd_find_tensor(handle(), name.c_str());
    for (int i = 0; info != nullptr && i < info->rank; ++i) count *= static_cast<std::size_t>(info->shape[i]);
    std::vector<T> values(count);
    check(halograd_get(handle(), name.c_str(), type_of<T>(name), values.data(), count));
    return values;
  }

  /// Replaces a stored tensor, or a scalar. `T` is as for `get`, and the number of elements must be the tensor's own.
  template <class T = float> void set(const std::string& name, std::span<const std::type_identity_t<T>> values) {
    check(halograd_set(handle(), name.c_str(), type_of<T>(name), values.data(), values.size()));
  }
  void set(const std::string& name, float value) { set(name, std::span<const float>(&value, 1)); }

  /// Set and get a text that is saved and loaded with the tensors.
  void set_note(const std::string& key, const std::string& text) {
    check(halograd_set_note(handle(), key.c_str(), text.c_str()));
  }
  std::optional<std::string> note(const std::string& key) const {
    const char* text = halograd_note(handle(), key.c_str());
    return text == nullptr ? std::nullopt : std::optional<std::string>(text);
  }

  /// Write and read a checkpoint. A load that fails changes nothing.
  void save(const std::string& path) { check(halograd_save(handle(), path.c_str())); }
  void load(const std::string& path) { check(halograd_load(handle(), path.c_str())); }
  /// Writes part of a checkpoint, as in `save(path, HALOGRAD_ONLY_CHANGED | HALOGRAD_ONLY_WEIGHTS)`.
  void save(const std::string& path, int saving) { check(halograd_save_part(handle(), path.c_str(), saving)); }
  /// Writes the adapters into a folder, as PEFT does.
  void save_adapter(const std::string& folder) { check(halograd_save_adapter(handle(), folder.c_str())); }
  /// Loads several files as one, as in `load_files({"base.safetensors"}, {{"^bert\\.", ""}}, {"head\\..*"})`.
  void load_files(const std::vector<std::string>& paths,
                  const std::vector<std::pair<std::string, std::string>>& renames = {},
                  const std::vector<std::string>& skips = {}) {
    std::vector<const char*> texts;
    texts.reserve(paths.size() + 2 * renames.size() + skips.size() + 3);
    const auto list = [&](const auto& items, const auto& add) {
      const char* const* const first = texts.data() + texts.size();
      for (const auto& item : items) add(item);
      texts.push_back(nullptr);
      return first;
    };
    const auto one = [&](const std::string& text) { texts.push_back(text.c_str()); };
    const auto two = [&](const auto& pair) { one(pair.first), one(pair.second); };
    const halograd_loading loading{list(paths, one), list(renames, two), list(skips, one), 0};
    check(halograd_load_files(handle(), &loading));
  }
  /// Loads the names that match. Returns a report of missing and unexpected names, which is empty if there were none.
  std::string load_partial(const std::string& path) {
    check(halograd_load_partial(handle(), path.c_str()));
    return halograd_load_report(handle());
  }
  /// Copies the weights of another instance of the same library, which may be training on another thread.
  void copy_weights_from(Model& source) { check(halograd_copy_weights(handle(), source.handle())); }

  /// Waits for the calls that a GPU has only queued. Returns true if the last one was skipped.
  bool wait() { return check(halograd_wait(handle())); }

  /// The instance, for the C functions.
  halograd_instance* handle() const { return instance_.get(); }

protected:
  /// True if the batch was skipped.
  bool check(halograd_status status) const {
    if (status < HALOGRAD_OK) throw RuntimeError(status, halograd_error(handle()));
    return status == HALOGRAD_SKIPPED;
  }

  /// The same for a call that must have ended.
  bool check_and_wait(halograd_status status) { return check(status) || check(halograd_wait(handle())); }

  static void within(const char* axis, std::int64_t length, std::int64_t capacity) {
    if (length >= 1 && length <= capacity) return;
    throw RuntimeError(HALOGRAD_INVALID_ARGUMENT, std::string("the axis '") + axis + "' takes a length of 1 to " +
                                                      std::to_string(capacity) + ", not " + std::to_string(length));
  }

  static std::int64_t count_examples(const char* name, std::size_t size, std::int64_t row) {
    if (static_cast<std::int64_t>(size) % row != 0) {
      throw RuntimeError(HALOGRAD_INVALID_ARGUMENT, std::string("'") + name + "' has " + std::to_string(size) +
                                                        " values, which is not a whole number of examples of " +
                                                        std::to_string(row));
    }
    return static_cast<std::int64_t>(size) / row;
  }

  template <class T> static T* sized(const char* name, std::span<T> values, std::int64_t needed) {
    if (static_cast<std::int64_t>(values.size()) != needed) {
      throw RuntimeError(HALOGRAD_INVALID_ARGUMENT, std::string("'") + name + "' has " + std::to_string(values.size()) +
                                                        " values, but this call needs " + std::to_string(needed));
    }
    return values.data();
  }

  /// An empty span stands for an output that is not wanted.
  template <class T> static T* sized_or_null(const char* name, std::span<T> values, std::int64_t needed) {
    return values.empty() ? nullptr : sized(name, values, needed);
  }

private:
  template <class T> halograd_type type_of(const std::string& name) const {
    if constexpr (std::is_same_v<T, float>) return HALOGRAD_F32;
    if constexpr (std::is_same_v<T, double>) return HALOGRAD_F64;
    if constexpr (std::is_same_v<T, std::int32_t>) return HALOGRAD_I32;
    if constexpr (std::is_same_v<T, std::uint32_t>) return HALOGRAD_U32;
    if constexpr (std::is_same_v<T, std::int64_t>) return HALOGRAD_I64;
    static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "no tensor has this type");
    const halograd_tensor_info* info = halograd_find_tensor(handle(), name.c_str());
    const halograd_type own = info != nullptr ? info->type : HALOGRAD_U8;
    if (sizeof(T) == 2 && own != HALOGRAD_F16 && own != HALOGRAD_BF16)
      throw RuntimeError(HALOGRAD_INVALID_ARGUMENT, "'" + name + "' is no tensor of 16-bit floats");
    return sizeof(T) == 2 || (sizeof(T) == 1 && own <= HALOGRAD_I8) ? own : HALOGRAD_U8;
  }

  struct Destroy {
    void operator()(halograd_instance* instance) const { halograd_destroy(instance); }
  };
  std::unique_ptr<halograd_instance, Destroy> instance_;
};

} // namespace halograd
#endif

#pragma once

#include <numeric>

#include "apps/data/dataset.h"
#include "halograd/interpreter.h"
#include "test/support/user.h"

namespace halograd::test {

using Values = std::vector<double>;

inline const Values features = {0.5, 1, -2, 3, 4.25, 5};
inline const Values labels = {2, 0, 1};

/// Three examples of two features, and a label among three classes.
struct Reader : User {
  std::vector<data::InputSpec> needs = {{"x", f32, {2}}, {"label", i32, {}, true, true, 3}};
  data::Sources sources;

  std::vector<Values> read(const Words& files) {
    sources.files = files;
    ir::EntryPoint entry;
    entry.batch = 8;
    const data::Dataset data(entry.batch, needs, data::bind(needs, sources));
    std::vector<Values> all = values_of(data.slice(0));
    // A shuffled batch is put together in another way.
    std::vector<std::int64_t> rows(std::min(data.examples(), entry.batch));
    std::iota(rows.rbegin(), rows.rend(), 0);
    const std::vector<Values> backwards = values_of(data.gather(rows));
    for (std::size_t i = 0; i < needs.size(); ++i) {
      const std::int64_t each = needs[i].elements();
      for (std::int64_t at = 0; at < std::ssize(all[i]); ++at) {
        const double value = backwards[i][rows[at / each] * each + at % each];
        CHECK((value == all[i][at] || (std::isnan(value) && std::isnan(all[i][at]))));
      }
    }
    return all;
  }

  std::vector<Values> values_of(const data::Dataset::Batch& batch) const {
    std::vector<Values> all;
    for (std::size_t i = 0; i < needs.size(); ++i) {
      const std::size_t bytes = batch.examples * needs[i].elements() * size_of(needs[i].type);
      all.push_back(Array::from_bytes(needs[i].type, {static_cast<const std::byte*>(batch.inputs[i]), bytes}).values());
    }
    return all;
  }

  std::vector<Values> read_bytes(const std::string& bytes) {
    sources.preparation = std::make_shared<data::Preparation>();
    return read_later(bytes);
  }

  /// As a validation file is read, after the files so far.
  std::vector<Values> read_later(const std::string& bytes) {
    write_file("data", bytes);
    return read({"data"});
  }
};

inline const std::vector<Values> wanted = {features, labels};

} // namespace halograd::test

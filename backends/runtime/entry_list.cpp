#include "backends/runtime/entry_list.h"

#include <cstring>

#include "backends/runtime/c_api.h"

namespace halograd::runtime {

EntryList::EntryList(const halograd_program& program) {
  const auto described = [&](const halograd_port* ports, int count) {
    std::vector<halograd_argument_info>& list = arguments_.emplace_back();
    for (const halograd_port& port : std::span(ports, count)) list.push_back({port.info, port.lengths});
    return list.data();
  };
  for (int number = 1; number < end_of_callable(program); ++number) {
    const halograd_entry& entry = program.entries[number];
    std::vector<halograd_axis_info>& axes = axes_.emplace_back();
    for (const halograd_length& axis : std::span(entry.lengths, entry.length_count))
      axes.push_back({axis.name, axis.capacity});
    entries_.push_back({entry.name, entry.batch, entry.input_count, described(entry.inputs, entry.input_count),
                        entry.output_count, described(entry.outputs, entry.output_count), entry.length_count,
                        axes.data()});
  }
}

} // namespace halograd::runtime

const halograd_entry_info* halograd_entry_at(const halograd_instance* instance, int position) {
  if (instance == nullptr || position < 0 || position >= std::ssize(instance->entries.all())) return nullptr;
  return &instance->entries.all()[position];
}

const halograd_entry_info* halograd_find_entry(const halograd_instance* instance, const char* name) {
  if (instance == nullptr || name == nullptr) return nullptr;
  for (const halograd_entry_info& entry : instance->entries.all()) {
    if (std::strcmp(entry.name, name) == 0) return &entry;
  }
  return nullptr;
}

halograd_status halograd_call(halograd_instance* instance, const char* name, const void* const* inputs,
                              int64_t examples, const int64_t* lengths, void* const* outputs) {
  using namespace halograd::runtime;
  halograd_status result = HALOGRAD_OK;
  const halograd_status status = with_instance(instance, [&](halograd_instance& self) {
    const std::span all = self.entries.all();
    if (const halograd_entry_info* const entry = halograd_find_entry(&self, given(name, "the name"))) {
      result = self.run(1 + static_cast<int>(entry - all.data()), inputs, {examples, lengths}, outputs);
      return;
    }
    result = self.report(HALOGRAD_INVALID_ARGUMENT, "'%s' has no entry point '%s'; it has", self.program().name, name);
    for (const halograd_entry_info& entry : all) self.append("%s '%s'", &entry == all.data() ? "" : ",", entry.name);
  });
  return status == HALOGRAD_OK ? result : status;
}

// The C functions, which turn exceptions into statuses.

#include <cmath>
#include <cstdio>

#include "backends/runtime/c_api.h"

#include "backends/runtime/checkpoint/adapters.h"
#include "backends/runtime/checkpoint/checkpoint.h"

using halograd::RuntimeError;
using namespace halograd::runtime;

halograd_memory halograd_memory_needed(const halograd_program* program, int threads) {
  halograd_memory memory{};
  guarded(nullptr, [&] { memory = halograd::runtime::memory_needed(*given(program, "the program"), threads); });
  return memory;
}

halograd_status halograd_create(const halograd_program* program, const halograd_options* options,
                                halograd_instance** instance) {
  return guarded(nullptr, [&] {
    *given(instance, "the place for the instance") = nullptr;
    *instance =
        new halograd_instance(*given(program, "the program"), options != nullptr ? *options : halograd_options{});
  });
}

void halograd_destroy(halograd_instance* instance) { delete instance; }

const char* halograd_error(const halograd_instance* instance) {
  return instance != nullptr ? instance->error() : creation_error.data();
}

const char* halograd_target(const halograd_instance* instance) {
  return instance != nullptr ? instance->program().target : "";
}

halograd_status halograd_run(halograd_instance* instance, const halograd_program* program, int entry,
                             const void* const* inputs, int64_t examples, void* const* outputs) {
  return halograd_run_at(instance, program, entry, inputs, examples, nullptr, outputs);
}

halograd_status halograd_run_at(halograd_instance* instance, const halograd_program* program, int entry,
                                const void* const* inputs, int64_t examples, const int64_t* lengths,
                                void* const* outputs) {
  halograd_status result = HALOGRAD_OK;
  const halograd_status status = with_instance(instance, [&](Instance& self) {
    result =
        program != nullptr && self.is_of(*program)
            ? self.run(entry, inputs, {examples, lengths}, outputs)
            : self.report(HALOGRAD_INVALID_ARGUMENT, "the instance is of another program, '%s'", self.program().name);
  });
  return status == HALOGRAD_OK ? result : status;
}

halograd_status halograd_wait(halograd_instance* instance) {
  halograd_status result = HALOGRAD_OK;
  const halograd_status status = with_instance(instance, [&](Instance& self) { result = self.wait(); });
  return status == HALOGRAD_OK ? result : status;
}

int halograd_tensor_count(const halograd_instance* instance) {
  return instance != nullptr ? instance->program().tensor_count : 0;
}

const halograd_tensor_info* halograd_tensor_at(const halograd_instance* instance, int position) {
  return position >= 0 && position < halograd_tensor_count(instance) ? &instance->tensors()[position].info : nullptr;
}

const halograd_tensor_info* halograd_find_tensor(const halograd_instance* instance, const char* name) {
  const halograd_stored_tensor* tensor = instance != nullptr && name != nullptr ? instance->find(name) : nullptr;
  return tensor != nullptr ? &tensor->info : nullptr;
}

halograd_status halograd_get(halograd_instance* instance, const char* name, halograd_type type, void* values,
                             size_t count) {
  return with_instance(instance, [&](Instance& self) { self.get(given(name, "the name"), type, values, count); });
}

halograd_status halograd_set(halograd_instance* instance, const char* name, halograd_type type, const void* values,
                             size_t count) {
  return with_instance(instance, [&](Instance& self) { self.set(given(name, "the name"), type, values, count); });
}

halograd_status halograd_set_learning_rate(halograd_instance* instance, float rate) {
  return with_instance(instance, [&](Instance& self) {
    if (!std::isfinite(rate) || rate < 0)
      throw RuntimeError(HALOGRAD_INVALID_ARGUMENT, "the learning rate is " + std::to_string(rate));
    self.set("learning_rate", HALOGRAD_F32, &rate, 1);
  });
}

halograd_status halograd_set_note(halograd_instance* instance, const char* key, const char* text) {
  return with_instance(instance, [&](Instance& self) { self.notes[given(key, "the key")] = given(text, "the text"); });
}

const char* halograd_note(const halograd_instance* instance, const char* key) {
  if (instance == nullptr || key == nullptr) return nullptr;
  for (const auto& [name, text] : instance->notes) {
    if (name == key) return text.c_str();
  }
  return nullptr;
}

halograd_status halograd_save(halograd_instance* instance, const char* path) {
  return with_instance(instance, [&](Instance& self) { save_checkpoint(self, given(path, "the path")); });
}

halograd_status halograd_save_part(halograd_instance* instance, const char* path, int saving) {
  return with_instance(instance, [&](Instance& self) { save_checkpoint(self, given(path, "the path"), saving); });
}

halograd_status halograd_save_adapter(halograd_instance* instance, const char* folder) {
  return with_instance(instance, [&](Instance& self) { save_adapter(self, given(folder, "the folder")); });
}

halograd_status halograd_load(halograd_instance* instance, const char* path) {
  return with_instance(instance, [&](halograd_instance& self) {
    self.load_report = load_checkpoint(self, {given(path, "the path")}).report;
  });
}

halograd_status halograd_load_partial(halograd_instance* instance, const char* path) {
  return with_instance(instance, [&](halograd_instance& self) {
    self.load_report = load_checkpoint(self, {given(path, "the path")}, {Match::Partial}).report;
  });
}

const char* halograd_load_report(const halograd_instance* instance) {
  return instance != nullptr ? instance->load_report.c_str() : "";
}

halograd_status halograd_copy_weights(halograd_instance* destination, halograd_instance* source) {
  return with_instance(destination, [&](Instance& self) { self.copy_weights_from(*given(source, "the source")); });
}

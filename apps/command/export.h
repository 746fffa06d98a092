#pragma once

#include "apps/command/session.h"

namespace halograd::command {

/// Fails now if `export_model` could not write there later.
void check_exportable(const Session& session, const std::string& path,
                      const std::optional<TrainingSettings>& settings = {});

/// Writes the instance's weights with any adapters merged: into a copy of the session's model file, or as safetensors
/// if the name ends so. `settings` are for a circle+ file.
void export_model(const Session& session, const runtime::Instance& instance, const std::string& path,
                  const std::optional<TrainingSettings>& settings = {});

} // namespace halograd::command

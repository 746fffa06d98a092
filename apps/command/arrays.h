#pragma once

// Generated code behind the interpreter's interface, for the commands that look at every value.

#include "apps/command/session.h"
#include "halograd/interpreter.h"

namespace halograd::command {

/// A batch's inputs, and the lengths of its named axes, by name.
Arrays arrays_of(const ir::EntryPoint& entry, const runtime::Batch& batch);

/// Runs an entry point of the session's plan. `inputs` may have more than it needs.
Arrays run_on_arrays(const Session& session, runtime::Instance& instance, const std::string& name,
                     const Arrays& inputs);

} // namespace halograd::command

#pragma once

// Each of these declares a command's flags, and the function that runs it.

#include "apps/command/session.h"

namespace halograd::command {

void declare_tune(Flags& flags);
void declare_train(Flags& flags);
void declare_compile(Flags& flags);
void declare_schedules(Flags& flags);
void declare_predict(Flags& flags);
void declare_export(Flags& flags);
void declare_bench(Flags& flags);
void declare_check(Flags& flags);
void declare_explain(Flags& flags);
void declare_inspect(Flags& flags);
void declare_settings(Flags& flags);
void declare_hardware(Flags& flags);
void declare_runner(Flags& flags);

void declare_model_collect(Flags& flags);
void declare_model_export(Flags& flags);
void declare_model_import(Flags& flags);
void declare_model_pretrain(Flags& flags);
void declare_model_train(Flags& flags);
void declare_model_score(Flags& flags);
void declare_model_eval(Flags& flags);

} // namespace halograd::command

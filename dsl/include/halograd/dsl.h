#pragma once

// The whole language. docs/reference/language.md explains it.

#include "halograd/frozen.h"
#include "halograd/grad.h"
#include "halograd/interpreter.h"
#include "halograd/lexicon.h"
#include "halograd/lora.h"
#include "halograd/losses.h"
#include "halograd/model_file.h"
#include "halograd/nn.h"
#include "halograd/onnx.h"
#include "halograd/ops.h"
#include "halograd/scan.h"
#include "halograd/sparse.h"
#include "halograd/step.h"
#include "halograd/step_file.h"

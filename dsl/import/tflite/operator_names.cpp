#include <algorithm>
#include <iterator>
#include <sstream>

#include <fmt/core.h>

#include "dsl/import/tflite/graph.h"

namespace halograd::detail {
namespace {

constexpr int first_code = -9; // circle's own are negative

/// By number, so that a refusal can name the operators that are not supported too.
const std::vector<std::string>& names() {
  static const std::vector<std::string> all = [] {
    std::istringstream words(
        "ATTENTION RUN_MODEL ROPE RMS_NORM GRU BCQ_GATHER BCQ_FULLY_CONNECTED INSTANCE_NORM - "
        "ADD AVERAGE_POOL_2D CONCATENATION CONV_2D "
        "DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP "
        "L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU "
        "RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS "
        "SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER BATCH_TO_SPACE_ND "
        "SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE "
        "BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU "
        "MAXIMUM ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV "
        "SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT "
        "REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV "
        "REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE "
        "MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS WHERE RANK ELU REVERSE_SEQUENCE "
        "MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE NON_MAX_SUPPRESSION_V4 "
        "NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM BATCH_MATMUL "
        "PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS "
        "HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE "
        "READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL "
        "GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM "
        "ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT ");
    return std::vector<std::string>(std::istream_iterator<std::string>(words), {});
  }();
  return all;
}

} // namespace

int operator_code(std::string_view name) {
  const auto found = std::ranges::find(names(), name);
  if (found == names().end()) throw InternalError(fmt::format("there is no operator {}", name));
  return static_cast<int>(found - names().begin()) + first_code;
}

std::string ModelGraph::name_of(const Operator& op) const {
  const std::int64_t place = std::int64_t{op.code} - first_code;
  if (place < 0 || place >= std::ssize(names()) || op.code == -1) return fmt::format("operator code {}", op.code);
  const flatbuffers::String* custom = model->codes()->Get(op.table->code())->custom_name();
  if (names()[place] != "CUSTOM" || custom == nullptr) return names()[place];
  return fmt::format("CUSTOM '{}'", printable(custom->string_view()));
}

std::string type_text(int file_type) {
  constexpr std::array types = {"f32",     "f16",       "i32", "u8",  "i64",        "string", "bool",
                                "i16",     "complex64", "i8",  "f64", "complex128", "u64",    "resource",
                                "variant", "u32",       "u16", "i4",  "bf16"};
  if (file_type >= 0 && file_type < std::ssize(types)) return types.at(file_type);
  return file_type == -1 ? "u4" : fmt::format("type {}", file_type);
}

} // namespace halograd::detail

// The generator and the stand-in both follow the PTX manual's layout of fragments, so they could share a misreading.
// This has nvcc compile products whose loads and stores are NVIDIA's own, and traces their addresses in the machine
// code.

#include <regex>
#include <sstream>

#include <catch2/catch.hpp>

#include "halograd/error.h"
#include "support/files.h"
#include "support/process.h"
#include "test/backends/gpu/stand_in/fragments.h"

using namespace halograd;
using namespace stand_in::ptx;

namespace {

/// In elements. The kernels' three matrices start at 0, 1 and 2 times `spacing` bytes.
constexpr int pitch = 64;
constexpr std::int64_t spacing = 1 << 20;

/// With LIBRARY, NVIDIA's wmma decides who holds what. Without, it only shows how PTX's operands reach the instruction.
constexpr const char* source = R"(
#include <cuda_bf16.h>
#include <mma.h>
using namespace nvcuda::wmma;
#if LIBRARY
extern "C" __global__ void product(const STORED* a, const STORED* b, float* d) {
  fragment<matrix_a, 16, 16, DEPTH, ELEMENT, row_major> x;
  fragment<matrix_b, 16, 16, DEPTH, ELEMENT, col_major> y;
  fragment<accumulator, 16, 16, DEPTH, float> z;
  fill_fragment(z, 0);
  load_matrix_sync(x, a, 64);
  load_matrix_sync(y, b, 64);
  mma_sync(z, x, y, z);
  store_matrix_sync(d, z, 64, mem_row_major);
}
#else
extern "C" __global__ void product(const int* a, const int* b, float* d) {
  asm(INSTRUCTION " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %10, %10, %10};"
      : "=f"(d[0]), "=f"(d[1]), "=f"(d[2]), "=f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "f"(0.0F));
}
#endif
)";

/// The byte offsets of one lane's words in a product's first 16 x 8 results, in the order of the instruction's
/// registers.
struct Fragments {
  std::vector<std::int64_t> a;
  std::vector<std::int64_t> b;
  std::vector<std::int64_t> d = std::vector<std::int64_t>(4, INT64_MAX);

  bool operator==(const Fragments&) const = default;
};

/// Runs straight-line machine code on the low halves of its numbers. A load gives its own address, and a result of the
/// tensor cores is a negative number that names it.
class Tracer {
public:
  explicit Tracer(int lane) {
    values_ = {{"SR_LANEID", lane}, {"c[0x0][0x168]", spacing}, {"c[0x0][0x170]", 2 * spacing}};
  }

  Fragments run(const std::string& listing) {
    static const std::regex instruction(R"(/\*[0-9a-f]{4}\*/\s+(\S+) ?([^;]*);)");
    static const std::regex operand(R"((?!P\d|!PT)(?:\b|(?=\[))(c\[\w+\]\[\w+\]|\[[^\]]*\]|\w+)(\.reuse)?)");
    for (auto line = std::sregex_iterator(listing.begin(), listing.end(), instruction); line != std::sregex_iterator();
         ++line) {
      const std::string text = (*line)[2];
      std::vector<std::string> operands;
      for (auto one = std::sregex_iterator(text.begin(), text.end(), operand); one != std::sregex_iterator(); ++one)
        operands.push_back((*one)[1]);
      if ((*line)[1] == "EXIT") break;
      execute((*line)[1], operands);
    }
    return *std::ranges::min_element(products_, {}, &Fragments::d);
  }

private:
  std::int64_t value(const std::string& word, int after = 0) {
    if (word[0] == '[')
      return value(word.substr(1, word.find('.') - 1)) +
             (word.find('+') != std::string::npos ? value(word.substr(word.find('+') + 1)) : 0);
    return word.starts_with("0x") ? std::stoll(word, nullptr, 16) : values_[name(word, after)];
  }

  static std::string name(const std::string& first, int after) {
    return after == 0 || first == "RZ" ? first : "R" + std::to_string(std::stoi(first.substr(1)) + after);
  }

  void execute(const std::string& op, const std::vector<std::string>& x) {
    const int words = op.ends_with(".128") ? 4 : op.ends_with(".64") ? 2 : 1;
    if (op.starts_with("HMMA")) return multiply(op.starts_with("HMMA.1684") ? 1 : 2, x);
    for (int i = 0; i < words && op.starts_with("ST"); ++i) {
      const std::int64_t result = -value(x[1], i) - 1;
      products_.at(result / 4).d.at(result % 4) = value(x[0]) + 4 * std::int64_t{i} - 2 * spacing;
    }
    const std::int64_t address = op.starts_with("LD") ? value(x[1]) : 0;
    for (int i = 0; i < words && op.starts_with("LD"); ++i) values_[name(x[0], i)] = address + 4 * std::int64_t{i};
    if (!op.starts_with("ST") && !op.starts_with("LD") && !op.starts_with("ULDC")) values_[x[0]] = computed(op, x);
  }

  std::int64_t computed(const std::string& op, const std::vector<std::string>& x) {
    if (op == "MOV" || op == "S2R") return value(x[1]);
    if (op.starts_with("IMAD")) return value(x[1]) * value(x[2]) + value(x[3]);
    if (op == "IADD3") return value(x[1]) + value(x[2]) + value(x[3]);
    if (op == "LEA") return (value(x[1]) << value(x[3])) + value(x[2]);
    if (op == "SHF.R.U32.HI") return value(x[3]) >> value(x[2]);
    if (op == "LOP3.LUT" && x[4] == "0xc0") return value(x[1]) & value(x[2]);
    if (op == "LEA.HI.X" || op == "CS2R" || op == "HFMA2.MMA") return 0;
    throw Error("the tracer does not know " + op);
  }

  void multiply(int words_of_b, const std::vector<std::string>& x) {
    const bool is_new = value(x[3]) == 0;
    if (is_new) products_.emplace_back();
    const std::int64_t number = is_new ? std::ssize(products_) - 1 : (-value(x[3]) - 1) / 4;
    for (int i = 0; i < 2 * words_of_b; ++i) products_[number].a.push_back(value(x[1], i));
    for (int i = 0; i < words_of_b; ++i) products_[number].b.push_back(value(x[2], i) - spacing);
    for (int i = 0; i < 4; ++i) values_[name(x[0], i)] = -(4 * number + i) - 1;
  }

  std::map<std::string, std::int64_t> values_;
  std::vector<Fragments> products_;
};

std::string run(const char* variable, const char* tool, const std::vector<std::string>& arguments) {
  std::vector<std::string> command = tool_command(variable, tool);
  command.insert(command.end(), arguments.begin(), arguments.end());
  return run_tool(command);
}

std::string machine_code(bool is_bf16, bool from_library) {
  const TemporaryFolder work;
  write_file(work.path() / "product.cu",
             std::string(is_bf16 ? "#define DEPTH 16\n#define STORED __nv_bfloat16\n#define ELEMENT __nv_bfloat16\n"
                                   "#define INSTRUCTION \"mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32\"\n"
                                 : "#define DEPTH 8\n#define STORED float\n#define ELEMENT precision::tf32\n"
                                   "#define INSTRUCTION \"mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32\"\n") +
                 source);
  run("NVCC", "nvcc",
      {"-arch=sm_80", "-cubin", from_library ? "-DLIBRARY=1" : "-DLIBRARY=0", work.path() / "product.cu", "-o",
       work.path() / "cubin"});
  return run("NVDISASM", "nvdisasm", {"-c", work.path() / "cubin"});
}

bool has_tools() try {
  return !run("NVCC", "nvcc", {"--version"}).empty() && !run("NVDISASM", "nvdisasm", {"--version"}).empty();
} catch (const Error&) {
  return false;
}

} // namespace

TEST_CASE("the stand-in's fragments are those that nvcc loads and stores", "[slow]") {
  if (!has_tools()) {
    WARN("skipped: there is no nvcc, or no nvdisasm");
    return;
  }
  const bool is_bf16 = GENERATE(true, false);
  CAPTURE(is_bf16);
  CHECK(Tracer(0).run(machine_code(is_bf16, false)) == Fragments{{0, 4, 8, 12}, {0, 4}, {0, 4, 8, 12}});
  const std::string listing = machine_code(is_bf16, true);
  const int in_word = is_bf16 ? 2 : 1;
  const auto offset = [](int line, int place, int bytes) { return std::int64_t{line * pitch + place} * bytes; };
  for (int lane = 0; lane < 32; ++lane) {
    Fragments expected;
    for (int i = 0; i < 4; ++i) {
      const Element a = element_of_a(is_bf16, lane, i * in_word);
      const Element b = element_of_b(is_bf16, lane, i * in_word);
      expected.a.push_back(offset(a.row, a.column, 4 / in_word));
      if (i < 2) expected.b.push_back(offset(b.column, b.row, 4 / in_word));
      expected.d[i] = offset(element_of_c(lane, i).row, element_of_c(lane, i).column, 4);
    }
    CAPTURE(lane);
    CHECK(Tracer(lane).run(listing) == expected);
  }
}

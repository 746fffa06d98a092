#include <algorithm>
#include <cctype>
#include <stdexcept>

#include "test/backends/gpu/stand_in/ptx.h"

namespace stand_in::ptx {
namespace {

using Words = std::vector<std::string>;

[[noreturn]] void unknown(const std::string& what) { throw std::runtime_error("the stand-in does not know " + what); }

Words tokens_of(const std::string& text) {
  const auto in_word = [](char c) {
    return std::isalnum(c) != 0 || std::string_view("_%$.-").find(c) != std::string::npos;
  };
  Words tokens;
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t start = at++;
    if (text.compare(start, 2, "//") == 0) {
      at = std::min(text.find('\n', at), text.size());
    } else if (std::isspace(text[start]) == 0) {
      while (in_word(text[start]) && at < text.size() && in_word(text[at])) ++at;
      tokens.push_back(text.substr(start, at - start));
    }
  }
  return tokens;
}

std::uint32_t flags_of(const std::string& word) {
  constexpr auto bit = [](Flag flag) { return 1U << flag; };
  constexpr std::uint32_t lt = bit(if_less);
  constexpr std::uint32_t eq = bit(if_equal);
  constexpr std::uint32_t gt = bit(if_greater);
  constexpr std::uint32_t nan = bit(if_unordered);
  // clang-format off
  static const std::map<std::string, std::uint32_t> known = {
      {"ftz", bit(ftz)}, {"hi", bit(hi)}, {"wide", bit(wide)}, {"cc", bit(carries_out)}, {"l", bit(left)},
      {"sat", bit(saturates)}, {"rni", bit(to_nearest)}, {"rzi", bit(to_zero)}, {"rmi", bit(down)}, {"rpi", bit(up)},
      {"shared", bit(shared)}, {"local", bit(local)}, {"const", bit(constant)}, {"param", bit(parameter)},
      {"lt", lt}, {"le", lt | eq}, {"eq", eq}, {"ne", lt | gt}, {"gt", gt}, {"ge", gt | eq}, {"num", lt | eq | gt},
      {"ltu", lt | nan}, {"leu", lt | eq | nan}, {"equ", eq | nan}, {"neu", lt | gt | nan}, {"gtu", gt | nan},
      {"geu", gt | eq | nan}, {"nan", nan},
      // These say what the interpreter does anyway.
      {"rn", 0}, {"lo", 0}, {"approx", 0}, {"full", 0}, {"global", 0}, {"nc", 0}, {"to", 0}, {"sync", 0}, {"uni", 0},
      {"r", 0}, {"wrap", 0}, {"idx", 0}, {"v2", 0}, {"v4", 0}};
  // clang-format on
  return known.contains(word) ? known.at(word) : (unknown("." + word), 0);
}

Instruction decode(const std::string& mnemonic) {
  // clang-format off
  static const std::map<std::string, Op> ops = {
      {"mov", Op::Mov}, {"cvta", Op::Mov}, {"cvt", Op::Cvt}, {"ld", Op::Ld}, {"st", Op::St}, {"bar", Op::Bar},
      {"bra", Op::Bra}, {"brx", Op::Brx}, {"ret", Op::Ret}, {"add", Op::Add}, {"sub", Op::Sub}, {"mul", Op::Mul}, {"mad", Op::Mad},
      {"madc", Op::Mad}, {"fma", Op::Mad}, {"div", Op::Div}, {"rem", Op::Rem}, {"abs", Op::Abs}, {"neg", Op::Neg},
      {"min", Op::Min}, {"max", Op::Max}, {"sqrt", Op::Sqrt}, {"rsqrt", Op::Rsqrt}, {"rcp", Op::Rcp}, {"ex2", Op::Ex2},
      {"lg2", Op::Lg2}, {"copysign", Op::Copysign}, {"and", Op::And}, {"or", Op::Or}, {"xor", Op::Xor},
      {"not", Op::Not}, {"shl", Op::Shl}, {"shr", Op::Shr}, {"shf", Op::Shf}, {"bfe", Op::Bfe}, {"bfi", Op::Bfi},
      {"prmt", Op::Prmt}, {"popc", Op::Popc}, {"clz", Op::Clz}, {"setp", Op::Setp}, {"selp", Op::Selp}};
  // These are known in one spelling only.
  static const std::map<std::string, Op> whole = {
      {"membar.gl", Op::Fence}, {"atom.global.inc.u32", Op::Increment}, {"shfl.sync.bfly.b32", Op::Shuffle},
      {"cvt.rna.tf32.f32", Op::ToTf32}, {"cvt.rn.bf16x2.f32", Op::ToBf16Pair},
      {"cp.async.ca.shared.global", Op::Copy}, {"cp.async.cg.shared.global", Op::Copy},
      {"cp.async.commit_group", Op::CommitCopies}, {"cp.async.wait_group", Op::WaitForCopies},
      {"mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", Op::MmaBf16},
      {"mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32", Op::MmaTf32}};
  // clang-format on
  if (whole.contains(mnemonic)) return {whole.at(mnemonic)};
  Words parts(1);
  for (const char c : mnemonic) c == '.' ? void(parts.emplace_back()) : parts.back().push_back(c);
  if (!ops.contains(parts[0])) unknown(mnemonic);
  Instruction result{.op = ops.at(parts[0]), .flags = parts[0] == "madc" ? 1U << carries_in : 0};
  std::vector<Type> types;
  for (const std::string& part : std::span(parts).subspan(1)) {
    if (part == "pred")
      types.push_back({'b', 1});
    else if (part.size() > 1 && std::isdigit(part[1]) != 0 && part[0] != 'v')
      types.push_back({part[0], std::stoi(part.substr(1))});
    else
      result.flags |= flags_of(part);
  }
  if (std::ranges::any_of(types, [](Type type) { return type.kind == 'f' && type.bits < 32; })) unknown(mnemonic);
  if (!types.empty()) std::tie(result.type, result.from) = std::pair(types.front(), types.back());
  return result;
}

class Parser {
public:
  explicit Parser(const std::string& text) : tokens_(tokens_of(text)) {}

  std::map<std::string, Kernel> run() {
    std::map<std::string, Kernel> kernels;
    while (at_ < tokens_.size()) {
      const std::string word = next();
      if (word == ".const") read_constant();
      if (word == ".shared") read_array(shared_start); // each launch gives its size
      if (word == ".func") unknown("calls");
      if (word != ".entry") continue;
      const std::string name = next();
      kernels[name] = read_kernel();
    }
    return kernels;
  }

private:
  const std::string& next() { return tokens_.at(at_++); }

  Words until(const char* end) {
    Words words;
    while (next() != end) words.push_back(tokens_[at_ - 1]);
    return words;
  }

  /// From ".align 4 .b8 name[24]" on.
  void read_constant() {
    addresses_[until("[").back()] = constants_.size();
    until("{");
    for (const std::string& word : until("}")) {
      if (word != ",") constants_.push_back(static_cast<std::byte>(std::stoi(word)));
    }
  }

  std::size_t read_array(std::uint64_t address) {
    addresses_[until("[").back()] = address;
    const std::string size = until(";").front();
    return size == "]" ? 0 : std::stoul(size);
  }

  Kernel read_kernel() {
    Kernel kernel{.constants = constants_};
    registers_ = {{"%tid.x", 0}, {"%ctaid.x", 1}};
    const Words heading = until("{");
    for (std::size_t i = 0; i < heading.size(); ++i) {
      if (heading[i] == ".param") kernel.parameter_bytes.push_back(std::stoi(heading[i + 1].substr(2)) / 8);
      if (heading[i].find("_param_") != std::string::npos)
        addresses_[heading[i]] = 8 * (kernel.parameter_bytes.size() - 1);
      if (heading[i] == ".reqntid") kernel.threads = std::stoul(heading[i + 1]);
    }
    std::vector<std::pair<std::size_t, std::string>> jumps;
    std::map<std::string, std::size_t> labels;
    std::map<std::string, Words> target_lists;
    for (int depth = 1; depth > 0;) {
      const std::string word = next();
      if (word == "{" || word == "}") {
        depth += word == "{" ? 1 : -1;

      } else if (word == ".local") {
        kernel.local_bytes = read_array(0);
      } else if (word == ".reg" || word == ".pragma") {
        until(";");
      } else if (word == ".branchtargets") {
        const std::string name = tokens_[at_ - 3];
        std::erase(target_lists[name] = until(";"), ",");
      } else if (tokens_.at(at_) == ":") {
        labels[word] = kernel.code.size();
        ++at_;
      } else {
        --at_;
        const Words words = until(";");
        if (const Op op = kernel.code.emplace_back(read_instruction(words)).op; op == Op::Bra || op == Op::Brx)
          jumps.emplace_back(kernel.code.size() - 1, words.back());
      }
    }
    for (const auto& [from, label] : jumps) {
      Instruction& jump = kernel.code[from];
      jump.operands.resize(jump.op == Op::Brx ? 1 : 0);
      for (const std::string& target : jump.op == Op::Brx ? target_lists.at(label) : Words{label})
        jump.operands.push_back({-1, labels.at(target)});
    }
    kernel.registers = static_cast<int>(registers_.size());
    return kernel;
  }

  Instruction read_instruction(const Words& words) {
    const std::size_t name = words[0] != "@" ? 0 : words[1] == "!" ? 3 : 2;
    Instruction result = decode(words[name]);
    if (name > 0) std::tie(result.guard, result.guard_value) = std::pair(operand(words[name - 1]).reg, name == 2);
    for (std::size_t i = name + 1; i < words.size() && result.op != Op::Bra; ++i) {
      if (words[i] == "{" && result.op == Op::Mov) result.op = i == name + 1 ? Op::Unpack : Op::Pack;
      if (words[i] == "+")
        result.operands.back().offset += operand(words[++i]).offset;
      else if (words[i].find_first_of(",[]{}") != 0)
        result.operands.push_back(operand(words[i]));
    }
    return result;
  }

  Operand operand(const std::string& word) {
    if (addresses_.contains(word)) return {-1, addresses_.at(word)};
    if (word.starts_with("0f") || word.starts_with("0d")) return {-1, std::stoull(word.substr(2), nullptr, 16)};
    if (word[0] == '-' || std::isdigit(word[0]) != 0) return {-1, std::stoull(word, nullptr, 0)};
    const bool is_special = word.find('.') != std::string::npos || word.starts_with("%envreg");
    if (std::ispunct(word.back()) != 0 || (is_special && !registers_.contains(word))) unknown(word);
    return {registers_.emplace(word, registers_.size()).first->second};
  }

  Words tokens_;
  std::size_t at_ = 0;
  std::vector<std::byte> constants_;
  std::map<std::string, std::uint64_t> addresses_;
  std::map<std::string, int> registers_;
};

} // namespace

std::map<std::string, Kernel> parse(const std::string& text) { return Parser(text).run(); }

} // namespace stand_in::ptx

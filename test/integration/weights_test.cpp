// Libraries with pretrained weights.

#include "test/dsl/onnx/onnx_builder.h"
#include "test/integration/shipper.h"

#include <fmt/ranges.h>

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;

TEST_CASE("instances share a mapped weights file, which may be replaced under them but not be truncated") {
  if (is_sanitized) return;
  Shipper user;
  write_file("base.onnx", proto::two_layers(96));
  write_file("other.onnx", proto::two_layers(96, 5));
  const Words flags = {"--name", "app", "--single-threaded", "--weights-in"};
  const auto build = [&](const std::string& place) {
    user.result(Words{"compile", "base.onnx", "-o", place} + flags + Words{place});
    user.shell(fmt::format("c++ -std=c++20 -I {0} '{1}/test/integration/mapped_weights.cpp' {0}/libapp.a -o {0}.app",
                           place, HALOGRAD_SOURCE_DIR));
  };
  build("library");
  build("file");
  const std::string embedded = user.shell("./library.app");
  const std::string expected =
      embedded.substr(0, embedded.find(' ')) + " mappings 1\nunharmed 1, own copy 1\ncopied 1\n";
  CHECK_THAT(embedded, Contains("mappings 0\nunharmed 1, own copy 1\ncopied 1"));
  CHECK(user.shell("./file.app") == expected);
  CHECK((std::filesystem::status("file/app.weights").permissions() & std::filesystem::perms::owner_write) ==
        std::filesystem::perms::none);

  const std::string weights = read_file("file/app.weights");
  CHECK(user.shell(fmt::format("./file.app '' '{} compile other.onnx -o file {} file > /dev/null'", User::command,
                               fmt::join(flags, " "))) == expected);
  CHECK_THAT(user.run({}, "./file.app").out, Contains("app.weights: the file is from another build"));
  write_file("short", weights.substr(0, weights.size() - 100));
  CHECK_THAT(user.run({"short"}, "./file.app").out, Contains("short: the file is truncated"));
  std::filesystem::remove_all("file");
  CHECK_THAT(user.run({}, "./file.app").out, Contains("ship that file beside the program"));
  write_file("app.weights", weights);
  CHECK(user.shell("./file.app") == expected);
}

TEST_CASE("names from an ONNX file stay text in generated C") {
  using namespace proto;
  Shipper user;
  const std::string in = "/input:0 \"*/ #error\\";
  const std::string weight = "layer/w:0'\");\n?\?/";
  write_file("odd.onnx", model(input(in, {"n", "time*/\"", "2"}) + floats(weight, {2, 2}, {1, 2, 3, 4}) +
                               node("MatMul", {in, weight}, {"int"}, named_as("*/\"%s")) + output("int")));
  user.result({"compile", "odd.onnx", "--minimize", "int", "--optimizer", "sgd", "-o", "out"});
  user.shell("cc -std=c99 -Wall -Werror -fsyntax-only -I out -x c out/odd.h && c++ -std=c++20 -Wall -Werror "
             "-fsyntax-only -I out -x c++ out/odd.h");
}

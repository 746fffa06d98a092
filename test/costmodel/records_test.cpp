#include "costmodel/records/records.h"
#include "support/files.h"
#include "support/gzip.h"
#include "support/text_file.h"
#include "test/support/user.h"

using namespace halograd;
using namespace halograd::cost;
using Catch::Contains;
using halograd::test::User;

namespace {

const std::string first =
    R"({"hardware":{"name":"A","warp":32},"task":{"type":"blur"},"schedule":{"x":2},"seconds":0.5})";
const std::string second =
    R"({"seconds":null,"schedule":{"x":true,"y":null},"task":{"type":"blur"},"hardware":{"warp":32.0,"name":"A"},"by":[1]})";

std::vector<Pool> pools_in(const std::string& text, Timings timings = Timings::Required) {
  write_file("records.jsonl", text);
  return read_pools({"records.jsonl"}, timings);
}

std::string utf16(const std::string& text) {
  std::string wide = "\xFF\xFE";
  for (const char letter : text) wide += {letter, '\0'};
  return wide;
}

} // namespace

TEST_CASE_METHOD(User, "records read alike however they were saved") {
  write_text("zipped.gz", first + "\n");
  const std::string zipped_first = read_file("zipped.gz");
  write_text("zipped.gz", second);
  const std::vector<std::string> texts = {first + "\n" + second + "\n",
                                          first + "\r\n\r\n  \r\n" + second,
                                          first + "\r" + second + "\r",
                                          "\xEF\xBB\xBF" + first + "\n\xEF\xBB\xBF" + second,
                                          utf16(first + "\r\n" + second + "\r\n"),
                                          zipped_first + read_file("zipped.gz")};
  for (const std::string& text : texts) {
    const std::vector<Pool> pools = pools_in(text);
    REQUIRE(pools.size() == 1);
    CHECK(to_string(pools[0].hardware) == "name=A warp=32");
    REQUIRE(pools[0].trials.size() == 2);
    CHECK(pools[0].trials[0].seconds == 0.5);
    CHECK(to_string(pools[0].trials[1].schedule) == "x=1");
    CHECK_FALSE(pools[0].trials[1].seconds.has_value());
  }
}

TEST_CASE_METHOD(User, "a malformed record is named by its file, line and fault") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"task":{},"schedule":{})", "ends too early"},
      {"task,seconds", "not JSON"},
      {"[1]", "array, not an object"},
      {R"({"schedule":{},"seconds":1})", "\"task\" is missing"},
      {R"({"task":{},"schedule":"x=1","seconds":1})", "\"schedule\" is not an object"},
      {R"({"task":{},"schedule":{"x":[1,2]},"seconds":1})", "\"x\" in \"schedule\" is an array"},
      {R"({"task":{},"schedule":{}})", "\"seconds\" is missing"},
      {R"({"task":{},"schedule":{},"seconds":"1"})", "positive number"},
      {R"({"task":{},"schedule":{},"seconds":0})", "positive number"},
      {R"({"task":{},"schedule":{},"seconds":1e999})", "too large"},
      {R"({"task":{},"schedule":{},"seconds":1,"halograd":{"version":2}})", "record version 2"},
      {std::string(100'000, '['), "nested"}};
  for (const auto& [line, cause] : cases)
    CHECK_THROWS_WITH(pools_in((first + "\n\n").append(line)), Contains("records.jsonl: line 3") && Contains(cause));
  CHECK_THROWS_WITH(pools_in(""), Contains("records.jsonl: it is empty"));
  CHECK_THROWS_WITH(pools_in(" \r\n\n"), Contains("no records"));
  CHECK_THROWS_WITH(read_pools({"missing"}, Timings::Required), Contains("missing: cannot read"));
  write_text("whole.gz", first);
  CHECK_THROWS_WITH(pools_in(read_file("whole.gz").substr(0, 40)), Contains("cut short"));
  CHECK(pools_in(R"({"task":{},"schedule":{}})", Timings::Optional).size() == 1);
}

TEST_CASE_METHOD(User, "a record's text reads back whole") {
  const Context context{{{"name", "a \"quoted\"\nname"}}, {{"size", 0x1p40}}, {{"kernel", "text"}}};
  const Trial trial{{{"x", -1.0}, {"y", 0.25}}, 1.5e-7, 1.6e-7, "", "random"};
  const Pool pool = pools_in(record_text(context, trial)).front();
  CHECK(pool.hardware == context.hardware);
  CHECK(pool.origin == context.origin);
  CHECK(record_text(pool, pool.trials.at(0)) == record_text(context, trial));
}

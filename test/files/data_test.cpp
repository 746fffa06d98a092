// Data files as people save them.

#include <numeric>

#include "autotuner/data/dataset.h"
#include "backends/runtime/conversion.h"
#include "dsl/gzip.h"
#include "halograd/interpreter.h"
#include "test/apps/user.h"
#include "test/files/data_samples.h"

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;
using Values = std::vector<double>;

namespace {

const Values features = {0.5, 1, -2, 3, 4.25, 5};
const Values labels = {2, 0, 1};

/// Three examples of two features, and a label among three classes.
struct Reader : User {
  std::vector<data::Need> needs = {{"x", f32, {2}}, {"label", i32, {}, true, true, 3}};
  data::Sources sources;

  std::vector<Values> read(const Words& files) {
    sources.files = files;
    ir::EntryPoint entry;
    entry.batch = 8;
    const tuning::Dataset data(entry, needs, data::bind(needs, sources));
    std::vector<Values> all = values_of(data.slice(0));
    // A shuffled batch is put together in another way.
    std::vector<std::int64_t> rows(std::min(data.examples(), entry.batch));
    std::iota(rows.rbegin(), rows.rend(), 0);
    const std::vector<Values> backwards = values_of(data.gather(rows));
    for (std::size_t i = 0; i < needs.size(); ++i) {
      const std::int64_t each = needs[i].elements();
      for (std::int64_t at = 0; at < std::ssize(all[i]); ++at) {
        const double value = backwards[i][rows[at / each] * each + at % each];
        CHECK((value == all[i][at] || (std::isnan(value) && std::isnan(all[i][at]))));
      }
    }
    return all;
  }

  std::vector<Values> values_of(const tuning::Dataset::Batch& batch) const {
    std::vector<Values> all;
    for (std::size_t i = 0; i < needs.size(); ++i) {
      const std::size_t bytes = batch.examples * needs[i].elements() * size_of(needs[i].type);
      all.push_back(Array::from_bytes(needs[i].type, {static_cast<const std::byte*>(batch.inputs[i]), bytes}).values());
    }
    return all;
  }

  std::vector<Values> read_bytes(const std::string& bytes) {
    write_file("data", bytes);
    return read({"data"});
  }
};

const std::vector<Values> wanted = {features, labels};

} // namespace

TEST_CASE_METHOD(Reader, "a .npy file reads the same in any type, byte order and order of axes") {
  write_file("y.npy", npy(">i8", "(3, 1)", labels));
  const Values turned = {0.5, -2, 4.25, 1, 3, 5};
  for (const std::string& bytes :
       {npy("<f8", "(3, 2)", features), npy(">f4", "(3L, 2L)", features, false, 2), npy("<f4", "(3, 2)", turned, true),
        zipped(npy(">f8", "(3, 1, 2)", turned, true, 3))}) {
    write_file("a.npy", bytes);
    CHECK(read({"a.npy", "y.npy"}) == wanted);
    CHECK(read({"y.npy", "a.npy"}) == wanted);
    CHECK(read({"label=y.npy", "x=a.npy"}) == wanted);
  }
  CHECK_THROWS_WITH(read({"a.npy"}), Contains("no file is given for the input 'label'"));
  CHECK_THROWS_WITH(read({"z=a.npy"}), Contains("the inputs are [x, label]"));
  CHECK_THROWS_WITH(read_bytes(npy("<f8", "(2, 3)", features)), Contains("[2, 3], but the step needs [examples, 2]"));
}

TEST_CASE_METHOD(Reader, "the members of a .npz go by name, then by shape, and a tie is an error") {
  const std::string x = npy("<f8", "(3, 2)", features);
  const std::string y = npy("|u1", "(3,)", labels);
  const std::string other = npy("|u1", "(3,)", {0, 0, 0});
  CHECK(read_bytes(npz({{"a", other}, {"label", y}, {"x", x}}, false)) == wanted);
  CHECK(read_bytes(npz({{"arr_0", x}, {"arr_1", y}}, true)) == wanted);
  CHECK(read_bytes(npz({{"ids", other}, {"images", x}, {"names", npy("|O", "(3,)", labels)}, {"y", y}}, true)) ==
        wanted);
  CHECK_THROWS_WITH(read_bytes(npz({{"x_test", x}, {"x_train", x}, {"y_test", other}, {"y_train", y}}, true)),
                    Contains("each of [x_test, x_train] fits"));
  CHECK(read({"data:x_train", "data:y_train"}) == wanted);
}

TEST_CASE_METHOD(Reader, "IDX files read plain or gzipped, and images may be flattened but not reordered") {
  const Values pixels = {0, 1, 2, 3, 4, 5, 250, 251, 252, 253, 254, 255};
  needs = {{"x", f32, {6}}};
  CHECK(read_bytes(idx({2, 2, 3}, pixels))[0] == pixels);
  needs = {{"x", f32, {2, 3, 1}}};
  CHECK(read_bytes(zipped(idx({2, 2, 3}, pixels)))[0] == pixels);
  CHECK_THROWS_WITH(read_bytes(idx({2, 3, 2}, pixels)), Contains("has shape [2, 3, 2]"));
}

TEST_CASE_METHOD(Reader, "a damaged or oversized array is refused by its cause") {
  const std::string good = npy("<f8", "(3, 2)", features);
  for (const auto& [bytes, cause] : std::vector<std::pair<std::string, std::string>>{
           {good.substr(0, 40), "truncated inside its header"},
           {good.substr(0, good.size() - 1), "needs 1 more bytes"},
           {good + good, "only one array"},
           {npy("|O", "(3,)", labels), "pickled"},
           {npy("<c8", "(3,)", labels), "type 'c8'"},
           {npy("<f8", "(4294967296, 4294967296)", {}), "2^40"},
           {npy("<f8", "(1,1,1,1,1,1,1,1,1,1,1,1,1)", {1}), "the limit is 12"},
           {idx({1 << 30, 2}, {}), "truncated"},
           {zipped(good).substr(0, 30), "cut short"},
           {npz({{"x", good}}, true).substr(0, 60), "truncated or damaged"},
           {raw<float>({1, 2, 3, 4}), "extension .raw"}}) {
    CHECK_THROWS_WITH(read_bytes(bytes), Contains("data: ") && Contains(cause));
  }
}

TEST_CASE_METHOD(Reader, "a CSV file reads the same however it was saved") {
  for (const char* text : {
           "0.5,1,2\n-2,3,0\n4.25,5,1",
           "\uFEFFa,b,c\r\n0.5,1,2\r\n\r\n-2,3,0\r\n4.25,5,1\r\n,,\r\n",
           "a;b;c\n0,5;1;2\n-2;3;0\n4,25;5;1\n",
           "\"0,5\",1,2\n-2,3,0\n\"4,25\",5,1\n",
           "2\t0.5\t1\n0\t-2\t3\n1\t4.25\t+5\n",
           "0.5, 1, 2,\r-2, 3, 0,\r4.25, 5, 1,\r",
           ",0,1,2\n0,0.5,1,2\n1,-2,3,0\n2,4.25,5,1\n",
           "0,1,2\n0.5,1,2\n-2,3,0\n4.25,5,1\n",
           "Id,a,b,c\n7,0.5,1,2\n8,-2,3,0\n9,4.25,5,1\n",
           "a,Class,b\n0.5,2,1\n-2,0,3\n4.25,1,5\n",
           "note,x1,label,x2\n,0.5,2,1\nodd,-2,0,3\n,4.25,1,5\n",
           "0.5,1,virginica\n-2,3,setosa\n4.25,5,versicolor\n",
           "# made today\n# a y b\n5.0e-01 2.0e+00 1\n-2 0 3\n  4.25   1 5\n",
       }) {
    CAPTURE(text);
    CHECK(read_bytes(text) == wanted);
  }
  write_file("x.csv", "0.5,1\n-2,3\n4.25,5\n");
  write_file("y.csv", "digit\n2\n0\n1\n");
  CHECK(read({"x.csv", "y.csv"}) == wanted);
}

TEST_CASE_METHOD(Reader, "a CSV file that is ambiguous or broken names the cause") {
  for (const auto& [text, cause] : std::vector<std::pair<std::string, std::string>>{
           {"0,5,1,2\n4,25,5,1\n", "decimal commas"},
           {"1,0.5,2\n0,7,1\n", "both column 1 and column 3 could be the labels"},
           {"1.5;1;2\n1,5;1;0\n", "line 2, column 1: '1,5' has another decimal mark"},
           {"a;b;c\n1;1;2\n1.234,5;1;0\n", "separators between thousands"},
           {"a,b,c\n0.5,1,2\n\n0.5,,1\n", "line 4, column 2 ('b'): the value is missing"},
           {"0.5,1,2\n0.5,NaN,1\n", "line 2, column 2: the value is missing"},
           {"0.5,1,2\n0.5,1\n", "line 2, column 3: the row ends before it"},
           {"0.5,1,2\n0.5,1,2,3\n", "line 2: it has 4 fields"},
           {"0.5,1,2\n0.5,x,1\n", "'x' is not a number"},
           {"0.5,1,cat\n0.5,1,dog\n", "2 different words for 3 classes"},
           {"0.5,1,2.5\n", "does not fit i32"},
           {"0.5,1,2\n#N/A,1,0\n", "line 2, column 1: the value is missing"},
           {"0,1,2\n3,4,1\n", "--header yes"},
           {"\"1,234\",1,2\n7,1,0\n", "or separate thousands"},
           {"a,b,c\n", "no rows"}}) {
    CHECK_THROWS_WITH(read_bytes(text), Contains("data: ") && Contains(cause));
  }
  sources.target_columns = {"1"};
  CHECK(read_bytes("1,0.5,2\n0,7,1\n") == std::vector<Values>{{0.5, 2, 7, 1}, {1, 0}});
  needs.pop_back();
  CHECK(read({"data"}) == std::vector<Values>{{0.5, 2, 7, 1}});
}

TEST_CASE_METHOD(Reader, "a second table follows the first one's headings") {
  sources.headings = std::make_shared<std::map<std::string, data::Headings>>();
  sources.skipped_columns = {"note"};
  CHECK(read_bytes("a,note,b,kind\n0.5,,1,z\n-2,,3,x\n4.25,,5,y\n") == wanted);
  CHECK(read_bytes("b,kind,a\n1,z,0.5\n3,x,-2\n5,y,4.25\n") == wanted);
  CHECK_THROWS_WITH(read_bytes("a,c,kind\n1,1,x\n1,1,y\n1,1,z\n"), Contains("lacks the column 'b'"));
  CHECK_THROWS_WITH(read_bytes("a,b,kind\n1,1,x\n1,1,y\n1,1,Z\n"), Contains("its classes are Z, x, y"));
}

TEST_CASE_METHOD(User, "a large raw file is mapped, and does not add up in memory") {
  constexpr std::uintmax_t examples = 2'100'000;
  write_file("x.raw", "");
  write_file("y.raw", "");
  std::filesystem::resize_file("x.raw", examples * 53 * 4);
  std::filesystem::resize_file("y.raw", examples * 4);
  const nlohmann::json phases =
      result({"train", step_file("mlp_small"), "--load_input:raw", "x.raw", "--load_expected:raw", "y.raw", "--epoch",
              "1", "--batch_size", "700", "--threads", "1"})["phases"];
  CHECK(phases["EXECUTE"]["peak_kb"].get<int>() < phases["PREPARE"]["peak_kb"].get<int>() + 100'000);
}

TEST_CASE("integers are converted up to the first that does not fit") {
  const auto fitting = []<class From>(std::string_view dtype, const std::vector<From>& values, halograd_type type) {
    std::vector<std::byte> out(8 * values.size());
    return runtime::convert(dtype, std::as_bytes(std::span(values)).data(), std::ssize(values), type, out.data());
  };
  using Wide = std::vector<std::int64_t>;
  CHECK(fitting("I64", Wide{INT32_MIN, INT32_MAX, std::int64_t{INT32_MAX} + 1}, HALOGRAD_I32) == 2);
  CHECK(fitting("I64", Wide{std::int64_t{INT32_MIN} - 1}, HALOGRAD_I32) == 0);
  CHECK(fitting("I64", Wide{0, UINT32_MAX, -1}, HALOGRAD_U32) == 2);
  CHECK(fitting("U64", std::vector<std::uint64_t>{INT64_MAX, UINT64_MAX}, HALOGRAD_I64) == 1);
  CHECK(fitting("I8", std::vector<std::int8_t>{0, 127, -1}, HALOGRAD_U8) == 2);
  CHECK(fitting("I16", std::vector<std::int16_t>{0, 1, 2}, HALOGRAD_BOOL) == 2);
}

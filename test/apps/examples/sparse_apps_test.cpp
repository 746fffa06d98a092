// The examples that train on ids, the files that they read, and the commands on sparse steps.

#include <regex>

#include "halograd/dsl.h"
#include "test/support/user.h"

using namespace halograd;
using namespace halograd::test;
using Catch::Contains;

namespace {

constexpr const char* two_tower = HALOGRAD_BINARY_DIR "/bin/train-two-tower";
constexpr const char* shortlist = HALOGRAD_BINARY_DIR "/bin/train-shortlist";

std::string replaced(const std::string& text, const char* pattern, const char* replacement) {
  return std::regex_replace(text, std::regex(pattern), replacement);
}

/// What an example prints, less its speeds.
std::string figures(User& user, const char* program, const Words& arguments) {
  const User::Outcome outcome = user.run(arguments, program);
  CAPTURE(outcome.err);
  REQUIRE(outcome.status == 0);
  return replaced(outcome.out, "; .*|reduction is.*", "");
}

std::string complaint(User& user, const char* program, const Words& arguments) {
  const User::Outcome outcome = user.run(arguments, program);
  CHECK(outcome.status == 1);
  return outcome.err;
}

double number_after(const std::string& text, const std::string& words) {
  return std::stod(text.substr(text.rfind(words) + words.size()));
}

/// Odd users like odd films.
std::string ratings() {
  std::string text = "userId,movieId,rating\n";
  for (int i = 0; i < 3000; ++i) {
    const int user = i % 29;
    const int film = i % 101;
    text += std::to_string(user + 5'000'000'000) + "," + std::to_string(film) +
            (user % 2 + film % 2 == 2 ? ",4.5\n" : ",2.0\n");
  }
  return text;
}

std::string pairs() {
  std::string text;
  for (int i = 0; i < 200; ++i)
    text += replaced("\"Go\", said aN.\tbN dit; va !\n", "N", std::to_string(i % 7).c_str());
  return text;
}

} // namespace

TEST_CASE_METHOD(User, "the two-tower example learns, from files as people save them") {
  write_file("ratings.csv", ratings());
  write_file("movies.csv", "movieId,title,genres\n1,\"One, \"\"Two\"\"\nThree\",Drama|War\n2,Four,\n3,Five,War\n");
  const std::string clean = figures(*this, two_tower, {".", "6"});
  CHECK_THAT(clean,
             Contains("2700 ratings to train on, 300 held out, 2 films") && Contains("sum ") && Contains("mean "));
  CHECK(number_after(clean, "entropy") < 0.5);
  CHECK(number_after(clean, "AUC") > 0.95);

  const std::string european = replaced(replaced(ratings(), ",", ";"), "\\.", ",");
  write_file("ratings.csv",
             "\xEF\xBB\xBF\r\n" + replaced(replaced(european, "[^;\n]+", "\"$&\""), "\n", "\r\n\r\n") + ";;");
  CHECK(figures(*this, two_tower, {"ratings.csv", "6"}) == clean);
  write_file("movies.csv", "genres,movieId\nDrama|War,1\nWar,3\n");
  write_file("ratings.csv", replaced(ratings(), "(.*),(.*),(.*)", "$3\t$1\t$2.0"));
  CHECK(figures(*this, two_tower, {"ratings.csv", "6"}) == clean);
  write_file("ratings.csv", "Ratings of March\n\n" + european);
  CHECK(figures(*this, two_tower, {"ratings.csv", "6"}) == clean);
}

TEST_CASE_METHOD(User, "the two-tower example names the line that it cannot read") {
  for (const auto& [text, cause] : {std::pair("1,2,3\n\n1,x,3\n", "line 3: the movieId is \"x\""),
                                    {"1,2,3\n1,2\n", "line 2: the rating is \"\""},
                                    {"1,2,3\n1,2,4,5\n", "line 2: it has 4 fields"},
                                    {"1,2,3\n1,\"2,4\n1,2,3\n", "line 2: a quote is never closed"},
                                    {"1,2,nan\n", "line 1: the rating"},
                                    {"userId,rating\n", "line 1: the header needs"},
                                    {"", "it has no ratings"}}) {
    write_file("bad.csv", text);
    CHECK_THAT(complaint(*this, two_tower, {"bad.csv"}), Contains("bad.csv: ") && Contains(cause));
  }
}

TEST_CASE_METHOD(User, "the shortlist example learns, from files as people save them") {
  write_file("pairs", pairs());
  const std::string clean = figures(*this, shortlist, {"pairs", "30"});
  CHECK_THAT(clean, Contains("180 pairs to train on, 20 held out"));
  CHECK(number_after(clean, "reduced softmax: full-vocabulary perplexity") < 2);
  CHECK(number_after(clean, "perplexity") < 2);
  write_file("pairs",
             "\xEF\xBB\xBF" + replaced(replaced(pairs(), "\"", "\"\""), "(.*)\t(.*)\n", "\"$1\";\"$2\"\r\n\r\n"));
  CHECK(figures(*this, shortlist, {"pairs", "30"}) == clean);
  write_file("pairs", replaced(pairs(), "(.*)\t(.*)\n", "17\t$1\t4\t$2\n"));
  CHECK(figures(*this, shortlist, {"pairs", "30"}) == clean);
  write_file("pairs", "Phrase book\n\n" + pairs());
  CHECK(figures(*this, shortlist, {"pairs", "30"}) == clean);
  write_file("pairs", pairs() + "alone\n");
  CHECK_THAT(complaint(*this, shortlist, {"pairs"}), Contains("pairs: line 201: it needs a sentence"));
}

TEST_CASE_METHOD(User, "a lexicon keeps the likeliest targets of each source") {
  const WordIds sources = {{"dog", 0}, {"cat", 2}};
  const WordIds targets = {{"le", 1}, {"chien", 2}, {"chat", 3}, {"un", 4}};
  Lexicon lexicon(3, 2);
  write_file(
      "lexicon",
      "\xEF\xBB\xBF"
      "dog un +0.1\r\ndog chat 1e-400\ndog le 1e-1\r\n\r\ndog\tchien\t0,7\ndog chien 0.01\ncow le 1\ncat chat -0.2");
  CHECK(lexicon.read("lexicon", sources, targets) == 1);
  const std::vector<std::int32_t> expected = {2, 1, -1, -1, 3, -1};
  CHECK(lexicon.table(-1) == expected);
  write_file("lexicon", "cat le 0.9\n\ncat chat high\n");
  CHECK_THROWS_WITH(lexicon.read("lexicon", sources, targets), Contains("lexicon: line 3 is not"));
  write_file("lexicon", "Cat Chat 0.9\n");
  CHECK_THROWS_WITH(lexicon.read("lexicon", sources, targets), Contains("none of its 1 lines"));
  CHECK(lexicon.table(-1) == expected);
  CHECK_THROWS_WITH(lexicon.add(3, 0, 1), Contains("source word 3 is outside"));
}

TEST_CASE_METHOD(User, "tuning rejects no schedule of a sparse step, and check passes it") {
  const std::string step = step_file(GENERATE("two_tower_small", "shortlist_small"));
  const nlohmann::json report = result({"tune", step, "--trials", "3", "--guide", "none"});
  CHECK(report["measured"] > 20);
  CHECK(report["rejected"] == 0);
  CHECK(result({"check", step})["failures"].empty());
}

TEST_CASE_METHOD(User, "a step file of format version 2 trains as it did") {
  const std::string data = HALOGRAD_SOURCE_DIR "/test/data/";
  const Words files = {"--data", data + "shortlist.data.safetensors", "--weights",
                       data + "shortlist.weights.safetensors"};
  const std::vector<double> losses = result(Words{"train", data + "formats/step-2/shortlist.step"} + files)["losses"];
  const std::vector<double> expected = result(Words{"train", step_file("shortlist_small")} + files)["losses"];
  CHECK_THAT(losses, Catch::Approx(expected).epsilon(1e-4));
}

// Trains a recommender on MovieLens-style files, under each way to normalise the gradients of rows.

#include <algorithm>
#include <chrono>
#include <functional>
#include <random>
#include <span>

#include <fmt/core.h>

#include "apps/examples/common/command_line.h"
#include "apps/examples/two_tower/ratings.h"
#include "two_tower_mean.h"
#include "two_tower_sum.h"

namespace {

namespace fs = std::filesystem;
using namespace ratings;

bool is_liked(const Rating& rating) { return rating.stars >= 4; }

struct Batch {
  Batch(std::span<const Rating> some, const Genres& known) {
    for (const Rating& rating : some) {
      users.push_back(rating.user);
      films.push_back(rating.film);
      liked.push_back(is_liked(rating) ? 1 : 0);
      if (const auto own = known.find(rating.film); own != known.end())
        genres.insert(genres.end(), own->second.begin(), own->second.end());
      genres.resize(films.size() * most_genres, no_genre);
    }
  }

  std::vector<std::int64_t> users;
  std::vector<std::int64_t> films;
  std::vector<std::int64_t> genres;
  std::vector<float> liked;
};

void each_batch(std::span<const Rating> all, const Genres& genres, const std::function<void(const Batch&)>& visit) {
  for (std::size_t first = 0; first < all.size(); first += batch)
    visit(Batch(all.subspan(first, std::min<std::size_t>(batch, all.size() - first)), genres));
}

template <class Model>
void train(const char* name, std::vector<Rating> training, std::span<const Rating> held_out, const Genres& genres,
           long epochs) {
  Model model;
  std::mt19937_64 random(1);
  for (long epoch = 1; epoch <= epochs; ++epoch) {
    std::ranges::shuffle(training, random);
    const auto start = std::chrono::steady_clock::now();
    each_batch(training, genres, [&](const Batch& b) { model.step(b.users, b.films, b.genres, b.liked); });
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    each_batch(held_out, genres, [&](const Batch& b) { model.evaluate(b.users, b.films, b.genres, b.liked); });
    const auto figures = model.evaluate_metrics();
    fmt::print("{:<4} epoch {}: held-out normalised entropy {:.4f}, AUC {:.4f}; {:.0f} ratings a second\n", name, epoch,
               figures.entropy, figures.auc, static_cast<double>(training.size()) / elapsed.count());
  }
}

void run(fs::path path, long epochs) {
  if (fs::is_directory(path)) path /= "ratings.csv";
  std::vector<Rating> all = read_ratings(path);
  const fs::path films = path.parent_path() / "movies.csv";
  if (!fs::exists(films)) fmt::print(stderr, "There is no {}, so films have no genres.\n", films.string());
  const Genres genres = fs::exists(films) ? read_genres(films) : Genres();

  std::ranges::shuffle(all, std::mt19937_64(0));
  const std::vector<Rating> held_out(all.end() - std::ssize(all) / 10, all.end());
  if (std::ranges::all_of(held_out, is_liked) || std::ranges::none_of(held_out, is_liked)) {
    throw std::runtime_error(
        fmt::format("{}: the tenth of its {} ratings that is held out needs both some of 4 or more "
                    "and some below 4",
                    path.string(), all.size()));
  }
  all.resize(all.size() - held_out.size());
  fmt::print("{} ratings to train on, {} held out, {} films with genres\n", all.size(), held_out.size(), genres.size());
  train<TwoTowerSum>("sum", all, held_out, genres, epochs);
  train<TwoTowerMean>("mean", all, held_out, genres, epochs);
}

} // namespace

int main(int argc, char** argv) {
  const char* const text =
      "RATINGS [EPOCHS]\nRATINGS is a CSV file, or a folder with ratings.csv. Genres come from movies.csv beside it.";
  return example::run(argc, argv, {text, 2}, [&](long epochs) { run(argv[1], epochs); });
}

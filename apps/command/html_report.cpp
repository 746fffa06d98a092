// A profile as a page. All text from a step goes through `escaped`.

#include "apps/command/console.h"
#include "apps/command/profile.h"
#include "backends/link/program_table.h"
#include "backends/plan/uses.h"

namespace halograd::command {
namespace {

using Row = Profile::Row;

constexpr double page_width = 1100;

constexpr const char* style = R"(
body { font: 14px system-ui, sans-serif; margin: 24px auto; max-width: 1100px; color: #1c2430; background: #fff }
h2 { margin: 32px 0 4px } p { margin: 4px 0 10px; color: #4a5568 } svg text { font-size: 11px; fill: #4a5568 }
table { border-collapse: collapse; width: 100% } th, td { padding: 3px 8px; text-align: right; white-space: nowrap }
tr:nth-child(even) { background: #f3f5f8 } .text { text-align: left }
td:nth-child(4) { white-space: normal; overflow-wrap: anywhere }
.wide { overflow-x: auto } .wide text { font-family: monospace }
.key { padding: 1px 8px; margin-right: 6px; color: #fff; border-radius: 3px }
.edge { fill: none; stroke: #8795a8; stroke-opacity: .5 } .frame { fill: none; stroke: #c5ccd6 }
)";

std::string escaped(std::string_view text) {
  std::string result;
  for (const char c : text) {
    if (std::string_view("&<>\"'").find(c) != std::string_view::npos)
      result += fmt::format("&#{:d};", c);
    else
      result += c;
  }
  return result;
}

const char* colour_of(const std::string& type) {
  return type == "contraction" ? "#2563b0" : type == "reduction" ? "#1d8a6a" : type == "map" ? "#c77410" : "#7a6a96";
}

std::string tooltip(const Row& row) {
  return fmt::format("<title>{} {} {}, {}</title>", row.type, row.shape, escaped(row.tensors),
                     duration_text(row.seconds));
}

std::string svg(double width, double height, const std::string& content) {
  return fmt::format("<svg role=\"img\" width=\"{:.0f}\" height=\"{:.0f}\">{}</svg>\n", width, height, content);
}

std::string box(double x, double y, double width, double height, const char* colour, const std::string& inside) {
  return fmt::format(
      R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}" fill="{}" stroke="#fff" stroke-width=".4">{}</rect>)",
      x, y, width, height, colour, inside);
}

/// Where each action starts across the page, and where the last one ends.
std::vector<double> places_in_time(const Profile& profile) {
  const double scale = page_width / profile.seconds();
  std::vector<double> places = {0};
  for (const Row& row : profile.rows) places.push_back(places.back() + row.seconds * scale);
  return places;
}

std::string timeline(const Profile& profile) {
  const std::vector<double> x = places_in_time(profile);
  std::string content;
  for (std::size_t i = 0; i < profile.rows.size(); ++i)
    content += box(x[i], 0, x[i + 1] - x[i], 36, colour_of(profile.rows[i].type), tooltip(profile.rows[i]));
  std::string keys;
  for (const char* type : {"contraction", "reduction", "map", "other"})
    keys += fmt::format(R"(<span class="key" style="background: {}">{}</span>)", colour_of(type), type);
  return "<h2>Time</h2><p>" + keys + "</p>" + svg(page_width, 36, content);
}

/// Blocks that live from one action to another, at their offsets.
std::string arena_chart(const Profile& profile, const backend::EntryPlan& plan,
                        const std::vector<backend::Kernel>& kernels, const std::vector<backend::Code>& code) {
  constexpr double height = 260;
  const std::vector<backend::Lifetime> blocks = lifetimes(plan, kernels, code);
  const backend::Arena arena = plan_arena(blocks);
  const std::vector<double> x = places_in_time(profile);
  const double scale = height / static_cast<double>(std::max<std::int64_t>(arena.bytes, 1));
  std::string content = fmt::format(R"(<rect class="frame" width="{}" height="{}"/>)", page_width, height);
  // A block may live from before, since a fusion group's kernels run together.
  std::map<std::size_t, std::size_t> makers;
  for (std::size_t i = 0; i < plan.actions.size(); ++i) {
    for (const int written : uses_of(plan.actions[i], plan, kernels).written) makers.emplace(written, i);
  }
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    const auto first = static_cast<std::size_t>(blocks[i].first);
    const std::size_t last = std::min<std::size_t>(blocks[i].last, profile.rows.size() - 1);
    const auto bytes = static_cast<double>(blocks[i].bytes);
    if (bytes == 0 || first >= profile.rows.size()) continue;
    const Row& maker = profile.rows[makers.contains(i) ? makers.at(i) : i < plan.storage.size() ? first : last];
    const bool is_given = i < plan.storage.size() && plan.storage[i].node && plan.storage[i].node->is_leaf();
    const std::string origin = is_given ? escaped(plan.storage[i].node->name) : maker.type + " " + maker.shape;
    content += box(x[first], height - (static_cast<double>(arena.offsets[i]) + bytes) * scale, x[last + 1] - x[first],
                   bytes * scale, colour_of(is_given ? "" : maker.type),
                   fmt::format("<title>{}, from {}</title>", size_text(blocks[i].bytes), origin));
  }
  return fmt::format(
      "<h2>Arena</h2><p>Offsets from 0 to {} upwards, over the same time. A block has the colour of what "
      "makes it.</p>{}",
      size_text(arena.bytes), svg(page_width, height, content));
}

/// The actions in a row, with an arc from each tensor's writer to its readers.
std::string graph(const Profile& profile, const backend::Plan& plan, const backend::EntryPlan& entry) {
  constexpr double floor = 200;
  constexpr double letter_width = 7; // at most, for each byte of a label
  const auto count = static_cast<double>(profile.rows.size());
  const double pitch = std::max(page_width / (count + 1), 12.0);
  const double slowest = std::ranges::max(profile.rows, {}, &Row::seconds).seconds;
  std::map<int, double> writers;
  std::string edges;
  std::string nodes;
  double x = 0;
  std::size_t longest = 0;
  for (std::size_t i = 0; i < entry.actions.size(); ++i) {
    const backend::Action& action = entry.actions[i];
    const Row& row = profile.rows[i];
    x += pitch;
    const std::set<int> written = uses_of(action, entry, plan.kernels).written;
    for (std::size_t n = 0; n < action.storage.size(); ++n) {
      const bool writes = written.contains(action.storage[n]);
      if (const auto writer = writers.find(action.storage[n]); writer != writers.end()) {
        edges += fmt::format(R"(<path class="edge" d="M{:.1f} {}A{:.1f} {:.1f} 0 0 1 {:.1f} {}"/>)", writer->second,
                             floor, (x - writer->second) / 2,
                             (floor - 5) * std::sqrt((x - writer->second) / (pitch * count)), x, floor);
      }
      if (writes) writers[action.storage[n]] = x;
    }
    nodes += fmt::format(R"(<circle cx="{:.1f}" cy="{}" r="{:.1f}" fill="{}">{}</circle>)", x, floor,
                         2.5 + 8 * std::sqrt(row.seconds / slowest), colour_of(row.type), tooltip(row));
    const std::string label = (row.kernel >= 0 ? std::to_string(row.kernel) : row.type) + " " + row.tensors;
    longest = std::max(longest, label.size());
    nodes += fmt::format(R"svg(<text transform="translate({:.1f} {}) rotate(90)">{}</text>)svg", x - 4, floor + 14,
                         escaped(label));
  }
  return "<h2>Graph</h2><p>Kernels in the order in which they run, sized by time. An arc is a tensor, from its writer "
         "to a reader.</p><div class=\"wide\">" +
         svg(x + pitch, floor + 20 + letter_width * static_cast<double>(longest), edges + nodes) + "</div>";
}

struct Total {
  Row row; ///< with the sums over its runs
  int runs = 0;
};

/// One for each kernel, and for each kind of other action. The furthest from the roofline comes first.
std::vector<Total> totals_of(const Profile& profile) {
  std::map<std::pair<int, std::string>, Total> sums;
  for (const Row& row : profile.rows) {
    if (row.type == "check") continue; // a profile skips them
    Total& total =
        sums.try_emplace({row.kernel, row.type}, Total{{row.kernel, row.type, row.shape, row.tensors}}).first->second;
    total.row.seconds += row.seconds;
    total.row.flops += row.flops;
    total.row.bytes += row.bytes;
    ++total.runs;
  }
  std::vector<Total> totals;
  totals.reserve(sums.size());
  for (const auto& [key, total] : sums) totals.push_back(total);
  std::ranges::stable_sort(totals, std::greater(), [&](const Total& total) {
    return total.row.seconds - (std::isfinite(profile.roofline_of(total.row)) ? profile.roofline_of(total.row) : 0);
  });
  return totals;
}

std::string table(const Profile& profile, const std::vector<Total>& totals,
                  const std::vector<backend::Schedule>& schedules) {
  std::string text =
      "<h2>Kernels</h2><p>By the time that they lose against the roofline. Each row has its schedule as a "
      "tooltip.</p><table><tr><th>Kernel<th class=text>Type<th class=text>Shape<th class=text>Tensors<th>Runs"
      "<th>Time<th>Share<th>GFLOP/s<th>GB/s<th>Over roofline<th class=text>Limit\n";
  const double whole = profile.seconds();
  for (const auto& [row, runs] : totals) {
    const double over = row.seconds / profile.roofline_of(row);
    text += fmt::format("<tr title=\"{}\"><td>{}<td class=text>{}<td class=text>{}<td "
                        "class=text>{}<td>{}<td>{}<td>{}<td>{}<td>{}<td>{}<td class=text>{}\n",
                        row.kernel >= 0 ? escaped(to_string(schedules[row.kernel])) : "",
                        row.kernel >= 0 ? std::to_string(row.kernel) : "", row.type, row.shape, escaped(row.tensors),
                        runs, duration_text(row.seconds), figure_text(100 * row.seconds / whole, "%"),
                        figure_text(row.flops / row.seconds / 1e9), figure_text(row.bytes / row.seconds / 1e9),
                        figure_text(over, "x"),
                        !std::isfinite(over)              ? "-"
                        : profile.is_bound_by_memory(row) ? "memory"
                                                          : "arithmetic");
  }
  return text + "</table>";
}

/// A dot for each measurement, up to three times the best, and a line for the best so far.
std::string tuning_curve(const Row& row, const std::vector<double>& times) {
  constexpr double width = 255;
  constexpr double height = 110;
  const double best = std::ranges::min(times);
  const auto y = [&](double seconds) { return 18 + height * (1 - std::min(seconds / (3 * best), 1.0)); };
  std::string content = fmt::format(R"(<text y="12">{}: {}</text><rect class="frame" y="18" width="{}" height="{}"/>)",
                                    row.kernel, row.shape, width, height);
  std::string line = fmt::format("M0 {:.1f}", y(times[0]));
  double so_far = times[0];
  double x = 0;
  for (const double seconds : times) {
    x += width / static_cast<double>(times.size() + 1);
    so_far = std::min(so_far, seconds);
    line += fmt::format("H{:.1f}V{:.1f}", x, y(so_far));
    content += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2" fill="#8795a8"/>)", x, y(seconds));
  }
  content += fmt::format(
      R"(<path d="{}H{}" fill="none" stroke="{}" stroke-width="2"/><text y="{}">{} to {} in {} measurements</text>)",
      line, width, colour_of(row.type), height + 32, duration_text(times[0]), duration_text(best), times.size());
  return svg(width + 15, height + 46, content);
}

std::string tuning_curves(const std::vector<Total>& totals, const backend::Plan& plan,
                          const tuning::Database& database) {
  std::string curves;
  for (const Total& total : totals) {
    if (total.row.kernel < 0) continue;
    std::vector<double> times;
    for (const tuning::Measurement& one : database.measurements(plan.kernels[total.row.kernel])) {
      if (one.seconds) times.push_back(*one.seconds);
    }
    if (times.size() > 1) curves += tuning_curve(total.row, times);
  }
  return "<h2>Tuning</h2><p>" +
         (curves.empty()
              ? "The database has no measurements of these kernels. <code>halograd tune</code> takes them.</p>"
              : "Each kernel's time alone, in the order of measuring, from 0 to three times its best.</p>" + curves);
}

} // namespace

std::string html_report(const Profile& profile, const std::string& title, const backend::Plan& plan, int entry,
                        const std::vector<backend::Schedule>& schedules, const std::vector<backend::Code>& code,
                        const tuning::Database& database) {
  const std::vector<Total> totals = totals_of(profile);
  return fmt::format(
      "<!DOCTYPE html>\n<html lang=\"en\"><meta charset=\"utf-8\"><title>{0}</title><style>{1}</style>\n"
      "<h1>{0}</h1><p>{2} in {3} actions, which is {4} times the roofline at {5} GFLOP/s and {6} GB/s.</p>\n"
      "{7}{8}{9}{10}{11}</html>\n",
      escaped(title), style, duration_text(profile.seconds()), profile.rows.size(),
      figure_text(profile.seconds() / profile.roofline()), figure_text(profile.peak_flops / 1e9),
      figure_text(profile.peak_bytes / 1e9), timeline(profile),
      arena_chart(profile, plan.entries[entry], plan.kernels, code), graph(profile, plan, plan.entries[entry]),
      table(profile, totals, schedules), tuning_curves(totals, plan, database));
}

} // namespace halograd::command

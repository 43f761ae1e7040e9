// Measures this machine, and writes its file in src/cpu/cost/rates/.

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <regex>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "fit/layers.h"
#include "fit/solve.h"
#include "support/candidates.h"
#include "support/layer.h"
#include "support/timing.h"

namespace cliffless::bench {
namespace {

std::string processor_name() {
  std::ostringstream info;
  info << std::ifstream("/proc/cpuinfo").rdbuf();
  const std::string text = info.str();
  std::smatch name;
  std::smatch number;
  if (!std::regex_search(text, name, std::regex("model name\\s*: (.*)"))) return "Unnamed";
  std::regex_search(text, number, std::regex("cpu family\\s*: (\\d+)\\s+model\\s*: (\\d+)"));
  return name.str(1) + ", family " + number.str(1) + ", model " + number.str(2);
}

std::filesystem::path write_rates(const cost::Rates& rates) {
  const auto [isa, l1, l2, has_round_l3] = cost::Microarchitecture::of(Machine::current());
  std::string isa_name(to_string(isa));
  const std::filesystem::path path = std::filesystem::path(CLIFFLESS_RATES_FOLDER) /
                                     (isa_name + '-' + std::to_string(l1) + '-' +
                                      std::to_string(l2) + (has_round_l3 ? "-round.inc" : ".inc"));
  isa_name[0] = static_cast<char>(std::toupper(isa_name[0]));
  std::ofstream file(path);
  file.precision(4);
  file << "// " << processor_name() << ". Written by `bench/run fit`.\n{{Isa::k" << isa_name << ", "
       << l1 << ", " << l2 << ", " << std::boolalpha << has_round_l3 << "},\n {\n";
#define CLIFFLESS_WRITE(name) file << "     ." #name " = " << rates.name << ",\n";
  CLIFFLESS_FOR_EACH_RATE(CLIFFLESS_WRITE)
#undef CLIFFLESS_WRITE
  file << "     .fetches_ahead = " << rates.fetches_ahead << ",\n }},\n" << std::flush;
  if (!file) throw std::runtime_error("cannot write " + path.string());
  return path;
}

// Races the rows that outgrow the last cache with and without it.
bool fetching_ahead_pays(const std::vector<Row>& rows, cost::Rates rates) {
  constexpr double kClearGain = 1.02;
  std::array<cost::Rates, 2> settings{rates, rates};
  settings[0].fetches_ahead = false;
  settings[1].fetches_ahead = true;
  std::vector<double> gains;
  for (const Row& row : rows) {
    const auto floats =
        elements_of(row.problem.input_shape()) + elements_of(row.problem.output_shape());
    if (std::cmp_less(floats * sizeof(float), Machine::current().l3_bytes)) continue;
    std::vector<ConvPlan> plans;
    plans.reserve(settings.size());
    for (const cost::Rates& each : settings) {
      plans.push_back(ConvPlanner::candidates(row.problem, row.pass, row.strides(), {},
                                              {.rates = &each}, 1)[0]);
    }
    const std::vector<double> seconds = time_candidates(row, plans, 2);
    gains.push_back(seconds[0] / seconds[1]);
  }
  if (!gains.empty()) std::printf("fetching ahead gains %.2f×\n", geomean(gains));
  return !gains.empty() && geomean(gains) > kClearGain;
}

void report(const char* title, const std::vector<Sample>& samples, const cost::Rates& rates) {
  const Quality quality = judge(samples, rates);
  std::printf("%s: regret %.3f, within 1.1 on %.0f%% of %zu rows, estimates off by %.2f×\n", title,
              quality.regret, 100 * quality.share_close, samples.size(), quality.error);
}

void run(const Options& options) {
  cost::Rates rates = cost::rates_of(Machine::current());
  rates.fetches_ahead = fetching_ahead_pays(options.rows, rates);
  ConvOptions one_thread;
  one_thread.machine.threads = 1;
  std::vector<Row> rows = options.rows;
  for (const Row& row : generated_rows()) rows.push_back(row);

  std::ofstream csv = open_candidates_csv(options.csv);
  std::vector<Sample> fitted;
  std::vector<Sample> held_out;
  for (std::size_t index = 0; index < rows.size(); ++index) {
    const Row& row = rows[index];
    const auto candidates = [&](const ConvOptions& planned) {
      return ConvPlanner::candidates(row.problem, row.pass, row.strides(), planned,
                                     {.rates = &rates});
    };
    // Users run on all cores, but the planner chooses by the estimate for one.
    const std::vector<ConvPlan> shared = candidates({});
    Sample sample{candidates(one_thread), {}, time_candidates(row, shared, options.rounds)};
    for (const ConvPlan& plan : shared) sample.workers.push_back(ConvPlanner::workers(plan));
    write_candidates(csv, row, shared, sample.seconds);
    (is_held_out(row) ? held_out : fitted).push_back(std::move(sample));
    if (index % 100 == 0) std::printf("timed %zu of %zu rows\n", index, rows.size());
  }

  report("before, fitted", fitted, rates);
  report("before, held out", held_out, rates);
  solve(fitted, rates);
  report("after, fitted", fitted, rates);
  report("after, held out", held_out, rates);
  std::printf("fit: wrote %s\n", write_rates(rates).c_str());
}

}  // namespace
}  // namespace cliffless::bench

int main(int argc, char** argv) {
  return cliffless::bench::run_main(
      {.summary = "Fits the cost model's rates to these layers and to generated ones.",
       .run = cliffless::bench::run,
       .reports_details = true},
      argc, argv);
}

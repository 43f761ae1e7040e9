// The recurrent layers' promises on activations, NaN, subnormals and the floating-point mode.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "support/float_mode.h"
#include "support/rnn_check.h"

namespace cliffless::testing {
namespace {

constexpr double kActivationTolerance = 1e-6;
constexpr double kSaturated = 200;  // Here float32 can no longer tell either from its limit.
constexpr RnnProblem kSmall{
    .steps = 4, .batch = 7, .input_size = 9, .hidden = 21, .direction = RnnDirection::kBoth};

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

void fill(Array<float>& array, float value) { array.values.assign(array.values.size(), value); }

// One step in which a result is the activation of one gate.
struct Probe {
  RnnCell cell;
  Index gate;
  std::vector<float> biases;  // Of each gate, to open or shut the others.
  float state;
  std::string result;
  double (*activation)(double);
  double tolerance = kActivationTolerance;
};

// The gate's argument is a unit's weight times a sample's input, a power of two, and so is exact.
RnnCase probe_case(const Probe& probe, Random& random) {
  constexpr Index kUnits = 250;
  std::vector<float> scales = {0x1p20F, 0x1p64F, 0x1p127F, 0x1p-100F};
  for (int exponent = -24; exponent <= 10; ++exponent) scales.push_back(std::ldexp(1.0F, exponent));
  RnnCase rnn = plain_case(
      "activation", {.cell = probe.cell, .batch = std::ssize(scales), .hidden = kUnits}, random);
  for (auto& [name, array] : rnn.operands)
    fill(array, name.starts_with("initial") ? probe.state : 0);
  rnn.operands["input"].values = scales;
  for (Index row = 0; row < kUnits * std::ssize(probe.biases); ++row) {
    rnn.operands["input bias 0"].values[row] = probe.biases[row / kUnits];
  }
  float* const weights = &rnn.operands["input weight 0"].values[probe.gate * kUnits];
  for (Index unit = 0; unit < kUnits; ++unit) {
    weights[unit] = static_cast<float>((unit % 2 == 0 ? 1 : -1) * (1 + 0.999 * random.fraction()));
  }
  std::ranges::copy(std::array{0.0F, INFINITY, -INFINITY, NAN}, weights + 40);
  return rnn;
}

void check_probe(const Probe& probe) {
  Random random("activation");
  const RnnCase rnn = probe_case(probe, random);
  const Index batch = rnn.problem.batch;
  const float* const weights =
      &rnn.operands.at("input weight 0").values[probe.gate * rnn.problem.hidden];
  RnnRig rig(rnn, Placement::kAtEnd);
  for (const Target& target : targets()) {
    rig.use(target);
    const std::vector<float> actual = rig.infer().at(probe.result).values;
    for (Index i = 0; i < std::ssize(actual); ++i) {
      const double argument = weights[i / batch] * rnn.operands.at("input").values[i % batch];
      const double wanted = probe.activation(argument);
      // A small tanh must be right in relative terms, or small signals would drown.
      const double scale = probe.activation == sigmoid ? 1 : std::abs(wanted);
      const double tolerance = std::abs(argument) > kSaturated ? 1e-30 : probe.tolerance * scale;
      if (std::isnan(argument)
              ? std::isnan(actual[i])
              : std::abs(actual[i] - wanted) <= tolerance && std::abs(actual[i]) <= 1) {
        continue;
      }
      std::ostringstream fault;
      fault.precision(9);
      fault << "gate " << probe.gate << " at " << argument << " is " << actual[i] << ", not "
            << wanted;
      rig.expect_no(fault.str());
      break;
    }
  }
}

TEST(RnnActivations, SigmoidIsAccurateSaturatesAndPassesNan) {
  check_probe({RnnCell::kLstm, 0, {0, 0, 1000, 0}, 0, "final cell", sigmoid});
  check_probe({RnnCell::kLstm, 1, {0, 0, 0, 0}, 1, "final cell", sigmoid});
  check_probe({RnnCell::kLstm, 3, {0, 1000, 0, 0}, 1000, "output", sigmoid});
  check_probe({RnnCell::kGru, 1, {0, 0, 0}, 1, "output", sigmoid});
  check_probe({RnnCell::kGruResetBefore, 1, {0, 0, 0}, 1, "output", sigmoid});
}

TEST(RnnActivations, TanhIsAccurateSaturatesAndPassesNan) {
  const auto tanh = [](double x) { return std::tanh(x); };
  check_probe({RnnCell::kTanh, 0, {0}, 0, "output", tanh, 1.2e-7});
  check_probe({RnnCell::kLstm, 2, {1000, 0, 0, 0}, 0, "final cell", tanh});
  check_probe({RnnCell::kGru, 2, {0, -1000, 0}, 0, "output", tanh});
  check_probe({RnnCell::kGruResetBefore, 2, {0, -1000, 0}, 0, "output", tanh});
}

TEST(RnnActivations, SaturatedGatesHaveTheRightGradients) {
  for (const RnnCell cell :
       {RnnCell::kLstm, RnnCell::kGru, RnnCell::kGruResetBefore, RnnCell::kTanh}) {
    RnnProblem problem = kSmall;
    problem.cell = cell;
    Random random(problem.to_string());
    RnnCase rnn = plain_case("saturated", problem, random);
    for (float& bias : rnn.operands["input bias 0"].values) {
      bias = random.one_of({bias, bias, 90.0F, -90.0F, 1e30F, -1e30F, INFINITY, -INFINITY});
    }
    check_against_reference([&] { return rnn; }, random);
  }
}

TEST(RnnNonFinite, NanReachesOnlyItsOwnSampleAndLaterSteps) {
  for (const RnnCell cell : kCells) {
    RnnProblem problem = kSmall;
    problem.cell = cell;
    Random random(problem.to_string());
    RnnCase rnn = plain_case("nan", problem, random);
    rnn.operands["input"].values[rnn.operands["input"].values.size() / 2 + 3] = NAN;
    const RnnExpected expected = rnn_reference(rnn);
    RnnRig rig(rnn, Placement::kAtEnd);
    for (const Target& target : targets()) {
      rig.use(target);
      for (const auto& [name, array] : rig.forward()) {
        const auto agree = [](float a, double b) { return std::isnan(a) == std::isnan(b); };
        if (!std::ranges::equal(array.values, expected.results.at(name).values, agree)) {
          rig.expect_no(name + " has NaN in other places");
        }
      }
    }
  }
}

// Scales operands, leaves out biases and initial states, and expects zeros from each thread.
void expect_flushed(const Named<float>& scales, RnnPass pass) {
  ThreadPool pool(2);
  for (const RnnCell cell : kCells) {
    RnnProblem problem = kSmall;
    problem.cell = cell;
    problem.direction = RnnDirection::kForward;
    Random random(problem.to_string());
    RnnCase rnn = plain_case("subnormal", problem, random);
    for (const char* name : {"input bias 0", "recurrent bias 0", "initial hidden", "initial cell",
                             "grad final hidden", "grad final cell"}) {
      rnn.operands.erase(name);
    }
    for (const auto& [name, scale] : scales) {
      for (float& value : rnn.operands.at(name).values) value *= scale;
    }
    RnnRig rig(rnn, Placement::kAtEnd);
    for (const Target& target : targets()) {
      for (const Split split : kSplits) {
        rig.use(target.with_threads(2), split);
        RnnResults results = rig.forward(&pool);
        if (pass == RnnPass::kBackward) results = rig.backward(&pool);
        for (const auto& [name, array] : results) {
          if (std::ranges::count(array.values, 0.0F) != std::ssize(array.values)) {
            rig.expect_no("subnormals were not flushed from " + name);
          }
        }
      }
    }
  }
}

TEST(RnnSubnormals, InAnOperandCountAsZero) {
  expect_flushed({{"input", 1e-39F}, {"input weight 0", 1e20F}}, RnnPass::kForward);
  expect_flushed({{"input", 1e20F}, {"input weight 0", 1e-39F}}, RnnPass::kForward);
  expect_flushed({{"grad output", 1e-39F}}, RnnPass::kBackward);
}

TEST(RnnSubnormals, InAResultBecomeZero) {
  expect_flushed({{"input", 1e-21F}, {"input weight 0", 1e-21F}}, RnnPass::kForward);
}

TEST(RnnFloatMode, IsRestoredAndDoesNotChangeTheBits) {
  Random random("mode");
  RnnCase rnn = plain_case("mode", kSmall, random);
  add_dropout(rnn, 1, random);
  RnnRig rig(rnn, Placement::kAtEnd);
  const std::uint64_t usual = float_mode();
  WatchfulExecutor host;
  for (const int threads : {1, 3}) {
    for (const Split split : kSplits) {
      rig.use(targets().front().with_threads(threads), split);
      const RnnResults expected = rig.train(&host);
      for (const std::uint64_t mode : callers_float_modes()) {
        set_float_mode(mode);
        const RnnResults trained = rig.train(&host);
        const RnnResults inferred = rig.infer(&host);
        const std::uint64_t after = float_mode();
        set_float_mode(usual);
        if (after != mode) rig.expect_no("changed the caller's floating-point mode");
        rig.expect_no(check_same_bits(trained, expected) + check_same_bits(inferred, expected));
      }
    }
  }
  EXPECT_GT(host.kept, 0);
  EXPECT_EQ(host.changed, 0);
}

}  // namespace
}  // namespace cliffless::testing

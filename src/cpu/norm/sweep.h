#pragma once

// The two walks over a unit's data: one that sums it, and one that writes the result.

#include <array>

#include "cpu/kernels/norm.h"
#include "cpu/norm/fusion.h"
#include "cpu/norm/schedule.h"
#include "cpu/runtime/arena.h"
#include "cpu/runtime/team.h"

namespace cliffless::norm {

// The tensors of a sweep, as in kernels::NormBlock. Without `in`, `grad` takes its place.
struct Data {
  const float* in = nullptr;
  const float* grad = nullptr;
  float* out = nullptr;
};

// What one worker needs while it sweeps.
struct Scratch {
  Scratch(const Schedule& schedule, Arena& arena);

  std::array<float*, 3> sums{};
  std::array<float*, 3> stages{};  // For in, grad and out.
};

// One unit at a time, with its coefficients and sums. Both are by channel, from the unit's first.
class Unit {
 public:
  Unit(const Schedule& schedule, Arena& arena);

  // Sweeps run on all of `team`, or without one on the caller. `scratch` holds a Scratch for each.
  void staff(const Team* team, const Arena& scratch);

  // Fills `sums` from `center`, as the kernels' reduce does.
  void reduce(const Data& data, const Fusion& fusion = {});
  // As the kernels' apply does.
  void apply(const Data& data, const Fusion& fusion = {});

  Index sample = 0;
  Range channels;

  // A sweep may overwrite those that it uses.
  float* center;
  float* scale;
  float* shift;
  float* grad_scale;
  std::array<double*, 3> sums{};

 private:
  template <class Body>
  void for_each_patch(bool backwards, const Body& body) const;
  template <class Body>
  void for_each_block(const Data& data, const Patch& patch, const Scratch& scratch,
                      const Body& body) const;
  template <class Body>
  void for_each_part(const kernels::NormBlock& block, const Body& body) const;
  void gate(const Data& data, const Fusion& fusion, const kernels::NormBlock& block) const;
  void widen(float* coefficients) const;

  const Schedule& schedule_;
  const kernels::NormKernels::Pair& kernels_;
  const Team* team_ = nullptr;
  Arena scratch_;
  Index scratch_bytes_;
};

}  // namespace cliffless::norm

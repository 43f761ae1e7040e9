#pragma once

#include <span>
#include <vector>

#include "graph/program.h"
#include "graph/shapes.h"

namespace cliffless::graph {

// Decides where each value lies. A value that is an output, or a part of a concatenation, has its
// *home* there, and is made in place if its step can do that.
class Placement {
 public:
  Placement(const ShapedGraph& graph, std::span<const Dims> output_strides);

  Place add_buffer(const Buffer& buffer, const Dims& shape, const Dims& strides);
  Place fresh(const Dims& shape, const Dims& order);

  // Its home, or else fresh memory with its axes in that order.
  Place make(Value value, const Dims& order);
  void set(Value value, const Place& place) { places_[value] = place; }

  Place of(Value value) const { return value == kAbsent ? Place{} : places_[value]; }
  const Place& output(std::size_t index) const { return outputs_[index]; }
  const Buffer& buffer_of(const Place& place) const { return buffers_[place.buffer]; }
  std::vector<Buffer> take_buffers() { return std::move(buffers_); }

 private:
  struct Home {
    Place fixed;            // For an output.
    Value whole = kAbsent;  // For a part.
    std::size_t axis = 0;
    Index first = 0;
  };

  const ShapedGraph& graph_;
  std::vector<Buffer> buffers_;
  std::vector<Place> places_;
  std::vector<Place> outputs_;
  std::vector<Home> homes_;
};

}  // namespace cliffless::graph

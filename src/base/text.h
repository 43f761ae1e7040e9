#pragma once

#include <sstream>
#include <string>

#include "cliffless/error.h"
#include "cliffless/tensor.h"

namespace cliffless {

// Prints as 8×64×56×56.
inline std::ostream& operator<<(std::ostream& stream, const Dims& dims) {
  if (dims.size() == 0) return stream << "()";
  for (std::size_t i = 0; i < dims.size(); ++i) stream << (i > 0 ? "×" : "") << dims[i];
  return stream;
}

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream stream;
  (stream << ... << parts);
  return std::move(stream).str();
}

// "1 task", or "3 tasks".
inline std::string counted(Index count, const char* noun) {
  return text(count, ' ', noun, count == 1 ? "" : "s");
}

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(text(parts...));
}

// An invariant. It is checked in every build, so it belongs outside hot loops.
inline void ensure(bool holds, const char* invariant) {
  if (!holds) fail("cliffless has a bug, please report it: expected that ", invariant);
}

}  // namespace cliffless

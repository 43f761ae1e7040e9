#pragma once

namespace cliffless::kernels {

// Estimates count cycles; this is a typical server's clock under load. No choice depends on it.
inline constexpr double kCyclesPerSecond = 3e9;

}  // namespace cliffless::kernels

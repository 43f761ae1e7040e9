#include "cpu/kernels/simd/target.h"
#include "cpu/kernels/simd/vector.h"

// Outside Highway's target region: planning for another machine must not need its instructions.
namespace cliffless::kernels::CLIFFLESS_TARGET {

const Table& table() {
  static const Table kTable{.lanes = kLanes,
                            .registers = kRegisters,
                            .contract = kContract,
                            .slide = kSlide,
                            .dot = kDot,
                            .copy = kCopy,
                            .sum_rows = kSumRows,
                            .sum = kSum,
                            .move_rows = kMoveRows,
                            .map = kMap,
                            .convert = kConvert,
                            .winograd = kWinograd,
                            .recurrent = kRecurrent,
                            .band = &kBand,
                            .dropout = &kDropout,
                            .generic = &kGeneric,
                            .norm = &kNorm,
                            .layer_norm = &kLayerNorm,
                            .pool = &kPool,
                            .resample = &kResample};
  return kTable;
}

}  // namespace cliffless::kernels::CLIFFLESS_TARGET

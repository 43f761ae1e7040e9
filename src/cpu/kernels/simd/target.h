#pragma once

// The entry points that each instruction set defines, gathered by table.cc.

#include "cpu/kernels/kernels.h"

namespace cliffless::kernels::CLIFFLESS_TARGET {

extern void (*const kContract)(const Contract&);
extern void (*const kSlide)(const Slide&);
extern void (*const kDot)(const Dot&);
extern void (*const kCopy)(const CopyBlock&);
extern bool (*const kSumRows)(const SumRows&);
extern float (*const kSum)(const float*, Index);
extern void (*const kMoveRows)(const MoveRows&);
extern void (*const kMap)(const MapRows&);
extern void (*const kConvert)(const Conversion&);
extern const GenericKernels kGeneric;
extern const std::array<WinogradKernels, 4> kWinograd;
extern const RecurrentKernels kRecurrent;
extern const BandKernels kBand;
extern const DropoutKernels kDropout;
extern const NormKernels kNorm;
extern const LayerNormKernels kLayerNorm;
extern const PoolKernels kPool;
extern const ResampleKernels kResample;

const Table& table();

}  // namespace cliffless::kernels::CLIFFLESS_TARGET

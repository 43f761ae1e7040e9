#pragma once

// Every tuned size and threshold, by the schedule that uses it. They decide how tiles are cut and
// which variants are worth weighing; what a variant then costs is up to the rates alone. Limits
// that protect accuracy or bound the workspace are not tuned, and stay with their code.

#include "base/arithmetic.h"

namespace cliffless::blocking {

namespace common {
// The last cache is shared with other cores and programs.
inline constexpr double kOwnShareOfL3 = 0.5;
// All cores read a layer's weights at once, and share the memory's bandwidth.
inline constexpr double kSharedMemorySlowdown = 2;
// Strips of whole cache lines are worth a little more than the model says.
inline constexpr double kPartLineHandicap = 1.03;
// A later choice replaces an earlier one only below this share of its cost.
inline constexpr double kClearWin = 0.99;
// A direct plan is more accurate and its estimate surer, so Winograd must win by this much.
inline constexpr double kWinogradHandicap = 1.08;
}  // namespace common

namespace tiles {
// What a tile, and each row of a plane, cost beyond their data, as floats moved.
inline constexpr double kTaskFloats = 2000;
inline constexpr double kRowFloats = 12;
// Tiles are not cut further once the last worker finishes this close to the average.
inline constexpr double kBalanced = 1.05;
// Of L2, for a tile of outputs that further steps will read.
inline constexpr double kTailShare = 0.5;
// Up to this many workers cut tiles so little that their waste is guide enough.
inline constexpr int kFewWorkers = 2;
// Starting a new piece of memory costs about as much as streaming this many floats.
inline constexpr double kPieceFloats = 64;
// The share of the time that is added when a tile's waste doubles.
inline constexpr double kWasteWeight = 0.11;
// A near tie goes to the outer dimension, which keeps rows long.
inline constexpr double kNearTie = 0.999;
// Pixels this far apart are no stream to the hardware, and its multiples fall on few cache sets.
inline constexpr Index kFarFloats = 8 * kLineFloats;
}  // namespace tiles

namespace server {
// A job is planned for as many of a server's cores as would each have this many cycles of work.
inline constexpr double kBusyCycles = 4e5;
// There, its workers should be of use for this share of their time.
inline constexpr double kEfficiency = 0.77;
// That may cost a small machine this much.
inline constexpr double kMostSlowdown = 1.15;
// A job this large has tasks enough, whatever its schedule.
inline constexpr double kAmpleCycles = 2e9;
}  // namespace server

namespace staging {
// More copies of shorter rows only pay when they save this much.
inline constexpr double kUnfoldGain = 1.5;
// Behind a staged copy, fetching only pays where the arithmetic is light.
inline constexpr double kMostTermsPerFloat = 40;
// A smaller block does not repay a kernel call of its own.
inline constexpr Index kSmallBlockFloats = 512;
// Fetching ends a little before the work does, so that the last lines arrive in time.
inline constexpr double kPacedShare = 0.85;
}  // namespace staging

namespace channel_lanes {
// Sums longer than this are cut, so that a pass of weights fits L2 and rounding stays small.
inline constexpr Index kChunkTerms = 1200;
// Cutting dense channels that are read in place scatters the reads, and saves no buffer.
inline constexpr Index kInPlaceChunkTerms = 4800;
// A patch with this many taps is a sum of its own, whose strip of weights stays in L1.
inline constexpr Index kPatchTaps = 128;
inline constexpr Index kLinesOfOneSet = 12;  // More than this evict each other from L1.
// The shares of L2 for a tile's activations and for the weights that pass over them.
inline constexpr double kTileShare = 0.75;
inline constexpr double kWeightShare = 0.25;
// Weights from memory are fetched a pass ahead. The first is not, so passes are short.
inline constexpr double kFetchedFloats = 8192;
inline constexpr double kPassingTileShare = 2;
// What starting a row costs, in pixels.
inline constexpr double kRowPixels = 16;
// What a pixel costs beyond its data, as floats moved.
inline constexpr double kPixelFloats = 4;
// With this few tiles of pixels, packing again for each beats a trip through the outer caches.
inline constexpr Index kMostRepacks = 2;
// Packers share out the input channels only when there is nothing else to cut.
inline constexpr double kCutChannelsWaste = 4;
// Sums this short are bound by their stores, which should then fill whole rows one after another.
inline constexpr Index kStoreBoundTerms = 300;
// Shorter ones still do better with wide strips, which write several lines of a pixel at once.
inline constexpr Index kWideStripTerms = 32;
// Streamed lines of pixels further apart than this compete for memory banks.
inline constexpr Index kMostStreamedPixelFloats = 256;
}  // namespace channel_lanes

namespace pixel_lanes {
inline constexpr double kTileShare = 1;     // Of L2, for a tile's input and output.
inline constexpr double kStripShare = 0.6;  // Of L1, for the inputs that one strip of pixels reads.
// Weights this close together can be broadcast from where they are.
inline constexpr Index kNearWeightFloats = 2048;
// Sums this short are bound by their stores, which should then go to a few rows at a time.
inline constexpr Index kShortSumTerms = 64;
// Enough terms in one sum that adding it to the last one's costs little.
inline constexpr double kSlideTerms = 64;
// Beyond this many rows, the contract kernel reuses each load as well as sliding does.
inline constexpr Index kMostSlideChannels = 4;
}  // namespace pixel_lanes

namespace input_lanes {
inline constexpr double kTileShare =
    0.5;  // Of L2, for a tile's input, weights and lists of pixels.
}  // namespace input_lanes

namespace unfolded {
// With more pixels, or fewer output channels, packing the weights costs less than unfolding.
inline constexpr Index kMostPixels = 64;
inline constexpr Index kFewestChannels = 16;
inline constexpr double kMostFloats = 1 << 18;  // The unfolded input stays near.
}  // namespace unfolded

namespace bands {
// Of L2, for the inputs between two uses of one.
inline constexpr double kLiveShare = 1.5;
// Of L2, for the weights of a tile, which each pixel goes through.
inline constexpr double kWeightShare = 0.5;
// With this many taps in a plane, keeping a strip's window in L1 beats address order.
inline constexpr Index kWideWindowTaps = 16;
// A tile that is cut for the cache stays this many halos wide.
inline constexpr Index kLeastHalos = 4;
// What a band and a tile cost beyond their data, as floats moved.
inline constexpr double kBandFloats = 300;
inline constexpr double kTileFloats = 1000;
// Shorter tiles spend too much on their sums.
inline constexpr Index kFewestPixels = 128;
}  // namespace bands

namespace winograd {
// Of a direct sum's products. With more, the transforms eat up what is saved.
inline constexpr double kMostProductShare = 0.75;
// Output channels whose products are kept until they are transformed back.
inline constexpr Index kPassChannels = 64;
// Input channels whose weights are transformed at a time, which keeps them within L2.
inline constexpr Index kWeightChunk = 128;
// Many workers share out the weights in chunks as small as this.
inline constexpr Index kLeastWeightChunk = 16;
// Each block streams all transformed weights, which are several times the size of the given ones.
// So a block may overflow L2 while it has no more tiles than this.
inline constexpr Index kMostTiles = 72;
inline constexpr double kTileShare = 0.5;  // Of L2.
// A task that transforms its own weights takes up to this many tiles.
inline constexpr Index kMostOwnTiles = 128;
// What a plan whose cells are too few for a server is made to cost more.
inline constexpr double kFewTasksHandicap = 2;
}  // namespace winograd

namespace split_k {
// The share of the job that splits may cost. The second is worth more: it spares two workers from
// staging the same pixels.
inline constexpr double kSplitShare = 0.025;
inline constexpr double kSecondSplitShare = 0.08;
inline constexpr Index kFewWeightTiles = 3;
// Splits of this many tiles are even enough, though some have one more.
inline constexpr Index kEvenTiles = 8;
// Of the partial sums, this many columns are added by one task.
inline constexpr Index kSumColumns = 1024;
}  // namespace split_k

namespace channel_lanes_grad {
inline constexpr double kTileShare = 0.55;    // Of L2, for a tile's input, gradient and sums.
inline constexpr Index kNarrowGradLines = 8;  // Cache lines in one pixel.
// What starting a row costs a lanewise sum, in pixels.
inline constexpr double kRowPixels = 16;
// Shorter sums spend too much on loading and storing their results.
inline constexpr Index kFewestPixels = 64;
// With this many rows a tap fills tiles on its own, and can have its own range of pixels.
inline constexpr Index kRowsOfOneTap = 12;
// A copy that spreads aliased pixels out pays when each is used by this many rows.
inline constexpr Index kRowsWorthACopy = 48;
// The hardware does not fetch ahead down a column of pixels this far apart, so memory takes longer.
inline constexpr Index kFarPixelFloats = 512;
inline constexpr Index kAliasedStrideFloats = 256;  // A column then falls on four sets of L1.
}  // namespace channel_lanes_grad

namespace pixel_lanes_grad {
inline constexpr double kTileShare = 0.75;  // Of L2, for a tile's input, gradient and sums.
// Each sum ends by adding up its lanes, which costs as much as this many pixels.
inline constexpr double kLaneSumPixels = 64;
inline constexpr Index kFewestPixels = 512;
// The planes of one tile of the kernel, which should stay in L1 while others pass.
inline constexpr double kPlanesInL1 = 6;
}  // namespace pixel_lanes_grad

namespace input_lanes_grad {
inline constexpr double kTileShare = 0.6;  // Of L2, for a tile's input and gradient.
// Shorter sums spend too much on loading and storing their results.
inline constexpr Index kFewestPixels = 64;
}  // namespace input_lanes_grad

namespace packed_grad {
inline constexpr Index kPanel = 24;  // Whole tiles of 3, 4, 6 or 8 rows.
// Panels are copied together, in pieces of several cache lines, while they hold this many pixels.
inline constexpr Index kPanelPixels = 768;
inline constexpr Index kMostPanels = 12;
inline constexpr Index kMostPixels = 160;
inline constexpr Index kFewestPixels = 64;
// With no more columns than this, copies weigh more than sums, and short tiles make them quicker.
inline constexpr Index kFewColumns = 128;
inline constexpr double kStripShare =
    0.22;  // Of L2, for the strips that pass under each tile of rows.
inline constexpr double kMostSums = 1 << 18;
}  // namespace packed_grad

namespace winograd_grad {
// Tiles in one sum: fewer spend too much on loading and storing the results.
inline constexpr Index kMostTiles = 96;
// Channels on each side of a task's sums. Every task transforms its own inputs and gradients, and
// this many make that small beside the products.
inline constexpr Index kMostChannels = 144;
// Each tile of weights transforms its pixels anew, which is about this share of its time.
inline constexpr double kWasteWeight = 0.45;
// With more workers than this for each task, operands are transformed once and shared,
inline constexpr Index kMostRepeats = 2;
// if that takes no more than this many floats for each worker.
inline constexpr double kSharedFloats = 5e5;
// A direct plan takes about this many times as long.
inline constexpr double kDirectSlowdown = 2;
}  // namespace winograd_grad

namespace bias_grad {
inline constexpr double kTileFloats = 16384;
inline constexpr double kStartFloats = 500;  // What a tile costs beyond its data, as floats moved.
inline constexpr Index kFewestPixels = 256;
// Shorter rows of pixels are better summed with the channels in the lanes.
inline constexpr Index kShortRow = 16;
}  // namespace bias_grad

namespace rnn {
// The gates of this many rows fit in L2 beside weights that do. Larger weights come from further
// away once for each chunk, and so need longer ones.
inline constexpr Index kCachedChunkRows = 128;
inline constexpr Index kStreamedChunkRows = 512;
// A block of packed strips, which stays in L2 while the rows pass a tile at a time.
inline constexpr Index kPackedDepth = 512;
inline constexpr Index kPackedColumns = 128;
// An unpacked matrix is read as this many streams, which the hardware can follow.
inline constexpr Index kStreams = 8;
// A block of dot products whose weights stay in L2 while all rows pass.
inline constexpr Index kDotColumns = 24;
inline constexpr Index kDotDepth = 1024;
// With this few rows and lines this long, memory bounds a product in either form.
inline constexpr Index kThinRows = 4;
inline constexpr Index kLongLine = 512;
// Packing a float costs as much as multiplying it by this many rows: in cache, and beyond it.
inline constexpr double kCachedPackingRows = 16;
inline constexpr double kStreamedPackingRows = 48;
// What a product loses in place, as a share of its time, and the depth that a dot's final sum
// costs.
inline constexpr double kDenseColumnsLoss = 0.8;
inline constexpr double kDenseDepthLoss = 0.15;
inline constexpr double kLaneSumDepth = 80;
// An outer sum packs this block of its input in strips, which stay in L2 while the gradient passes.
inline constexpr Index kOuterRows = 160;
inline constexpr Index kOuterInputs = 256;
inline constexpr Index kOuterOutputs = 192;  // In one call of the kernel.
// Narrower blocks would spend more on reading their rows than on multiplying them.
inline constexpr Index kLeastColumns = 32;
// A task of the generic recurrence takes this many samples together, and has sums of its own.
inline constexpr Index kGenericSamples = 16;
inline constexpr Index kGenericSplits = 16;
// The most rows of one product.
inline constexpr Index kProductRows = 96;
}  // namespace rnn

namespace norm {
// Shorter runs of positions are gathered, so that they fill the lanes and repay a kernel call.
inline constexpr Index kShortestRun = 8;
// A line this long hides the latency of its sums, and the work at its ends.
inline constexpr Index kLongLine = 128;
// The coefficients and sums of this many columns stay in L1.
inline constexpr Index kMostColumns = 1024;
// The ends of a plane cost about as much as a column does over this many lines.
inline constexpr Index kColumnsPerPlane = 4;
// The least data that repays the setting up of a task.
inline constexpr Index kTaskFloats = 8192;
// The processor fetches ahead well in runs this long.
inline constexpr Index kLongRunFloats = 4096;
// Planes a whole sample apart are read slowly, and compete for cache sets. Taking this many
// neighbours together, or this many floats, gains more than staying in L2 does.
inline constexpr Index kPlanesInARow = 16;
inline constexpr Index kPlanesInARowFloats = 16384;
// A tensor that fills no more L2s than this comes quickly from L3 in any order.
inline constexpr Index kNearL2s = 16;
// The least positions of a split, by column and by line, that repay keeping its sums.
inline constexpr Index kSplitLines = 96;
inline constexpr Index kSplitLength = 4096;
// What is written and then read again by a fused step stays in L1.
inline constexpr Index kFusedFloats = 2048;
// Enough for a large machine. Both bound the sums that are kept.
inline constexpr Index kMostSplits = 64;
inline constexpr Index kEnoughJobs = 128;
}  // namespace norm

namespace pool {
// These keep a worker's tables well within L2.
inline constexpr Index kMostColumns = 2048;
inline constexpr Index kMostSourceRows = 2048;
// A gathered vector costs about as much as this many loaded ones.
inline constexpr double kGatherCost = 3;
// Storing lanes one by one costs about this many loaded vectors.
inline constexpr double kScatterCost = 3;
// Beyond this many windows over an input, scattering across channels costs less than gathering.
inline constexpr Index kMostLooks = 100;
// In shorter runs, too many lines are shared with a neighbour for streaming to pay.
inline constexpr Index kShortestStream = 512;
// Enough that a slow worker's share can be taken over.
inline constexpr Index kTasksPerWorker = 4;
// Running maxima of this many elements, and their positions, stay in L2.
inline constexpr double kRunningElements = 32768;
// Filling their buffers and emptying them costs as much as this many taps.
inline constexpr double kRunningCopyTaps = 10;
}  // namespace pool

namespace slabs {
// A slab's float32 buffers stay in the last cache, and repay its few forks.
inline constexpr Index kSlabFloats = 1 << 19;
inline constexpr Index kTileFloats = 16384;  // Of one task that converts.
}  // namespace slabs

namespace float64 {
inline constexpr double kTileShare = 0.8;   // Of L2, for a tile's input and sums.
inline constexpr Index kChunkTerms = 256;   // The inputs of one strip of pixels stay in L1.
inline constexpr Index kMostOutputs = 128;  // Channels that share one staged input.
inline constexpr Index kFewestPixels = 48;
}  // namespace float64

namespace graph {
// With fewer output channels, a convolution writes planes.
inline constexpr Index kFewestLaneChannels = 8;
}  // namespace graph

namespace chain {
// Layers are joined if what lies between them would fill this many L2s.
inline constexpr double kLeastL2s = 2;
// The share of L2 that a band and the weights should take, and may.
inline constexpr double kBandShare = 0.75;
inline constexpr double kMostBandShare = 1.25;
inline constexpr Index kRowUnit = 4;  // What the depthwise kernel computes together.
// How much more a first layer may compute, for the halos.
inline constexpr double kMostRepeated = 1.26;
}  // namespace chain

namespace layer_norm {
// A tile stays in L1 between its sweeps. One that is transposed needs longer runs.
inline constexpr Index kTileFloats = 4096;
inline constexpr Index kStagedTileFloats = 16384;
// The least rows, and data, that repay a split's sums.
inline constexpr Index kSplitRows = 32;
inline constexpr Index kSplitFloats = 16384;
inline constexpr Index kFewestSplits = 16;
inline constexpr Index kMostSplits = 128;
}  // namespace layer_norm

namespace map {
// Repays starting a tile, and the values of a few steps still stay near.
inline constexpr Index kTileFloats = 4096;
// A transposed tile reads runs of this many floats.
inline constexpr Index kTransposedRows = 64;
}  // namespace map

namespace pad {
// A tile's borders are written while it is still in L2.
inline constexpr Index kTileFloats = 16384;
}  // namespace pad

namespace resample {
// Both buffers stay in L2. A tile may be larger rather than be mostly halo.
inline constexpr Index kTileFloats = 16384;
inline constexpr Index kLargestTileFloats = 65536;
inline constexpr Index kLeastHalos = 3;
// The table of this many columns stays in L2.
inline constexpr Index kMostColumns = 1024;
// Fewer channels would leave the lanes half empty.
inline constexpr Index kFewestLaneChannels = 6;
}  // namespace resample

}  // namespace cliffless::blocking

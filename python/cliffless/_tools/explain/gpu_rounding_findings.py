"""Work that a GPU rounds up: results to whole tiles, and tiles to whole waves of SMs."""

import math
from collections.abc import Iterator

from cliffless._conv_problem import spell
from cliffless._tools.explain import gpu_conv
from cliffless._tools.explain.estimate import ceil_div, round_up
from cliffless._tools.explain.gpu_kernels import Card, Tiling
from cliffless._tools.explain.subject import Subject, gaining
from cliffless._tools.layers import ConvLayer
from cliffless._tools.report import Finding, count, percent

_NOTABLE_FILL = 0.85
_NOTABLE_GAIN = 1.1
_USUAL_TILE = (128, 128)
_BEST_MULTIPLE = 64  # Of channels: it tiles well in every kernel.


def findings(subject: Subject[ConvLayer], card: Card) -> Iterator[Finding]:
    tiling = gpu_conv.choose(subject.layer, "forward", card).tiling
    if tiling is not None and subject.layer.groups == 1:
        yield from _tiles(subject, tiling)
        yield from _waves(subject, tiling, card)


def _tiles(subject: Subject[ConvLayer], tiling: Tiling) -> Iterator[Finding]:
    """The best tile may be a narrow one that is full, so this goes by the channels."""
    channels = subject.layer.out_channels
    fewer, more = channels // _BEST_MULTIPLE * _BEST_MULTIPLE, round_up(channels, _BEST_MULTIPLE)
    if fewer in (0, channels):
        return
    cut = subject.vary(f"use out_channels={fewer}", True, out_channels=fewer)
    filled = subject.vary(f"pad with zeros to out_channels={more}", False, out_channels=more)
    # Fewer channels are less work too. Only a gain beyond that is the rounding's.
    is_costly = gaining([cut], _NOTABLE_GAIN * channels / fewer)
    has_free_room = channels / more < _NOTABLE_FILL and gaining([filled], 1 / _NOTABLE_GAIN)
    if is_costly or has_free_room:
        yield subject.finding(
            "tile_rounding",
            f"{channels} output channels leave tiles partly empty",
            f"They are {channels - fewer} over a multiple of {_BEST_MULTIPLE}. Forward, the best "
            f"tile is {spell(tiling.tile)} pixels by channels, {percent(tiling.tile_fill)} full.",
            [cut, filled],
        )


def _waves(subject: Subject[ConvLayer], tiling: Tiling, card: Card) -> Iterator[Finding]:
    batch, sms = subject.layer.batch, card.gpu.sms
    # The largest batches that take a wave less, and no wave more. Those of the usual large tile
    # count too, since the best tile here may be a slower one, chosen to fill the last wave.
    pixels = math.prod(subject.layer.output)
    usual = batch * pixels / _USUAL_TILE[0] * ceil_div(subject.layer.out_channels, _USUAL_TILE[1])
    sizes = {batch * waves * sms // tiling.blocks for waves in (tiling.waves - 1, tiling.waves)}
    sizes.add(int(usual // sms * sms * batch / usual))
    remedies = {
        size: subject.vary(f"use batch {size}", False, batch=size)
        for size in sorted(sizes - {0, batch})
    }
    # Larger batches also spread fixed costs, but only rounding can make a smaller one faster.
    gains = gaining(remedy for size, remedy in remedies.items() if size < batch)
    if tiling.wave_fill < _NOTABLE_FILL:
        gains += gaining((remedies[size] for size in remedies if size > batch), _NOTABLE_GAIN)
    if gains:
        yield subject.finding(
            "wave_rounding",
            f"batch {batch} leaves SMs idle in the last wave of tiles",
            f"Forward, the work is at best {count(tiling.blocks, 'tile')} of {spell(tiling.tile)}, "
            f"run in {count(tiling.waves, 'wave')}; the last fills "
            f"{tiling.blocks - (tiling.waves - 1) * sms} of the {sms} SMs.",
            gains,
        )

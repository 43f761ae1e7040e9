"""What `cliffless explain` finds, and what it keeps quiet about."""

import pytest

from explain_support import BILSTM, POINTWISE, VOLUME_STEM, findings, layer, remedy


def conv(in_channels=64, out_channels=64, batch=64, input="56x56", kernel="3", rest="--padding 1"):
    return (
        f"--batch {batch} --in-channels {in_channels} --out-channels {out_channels} "
        f"--input {input} --kernel {kernel} {rest}"
    )


HALF = "--device v100 --dtype float16 --layout channels_last"


def test_the_volume_stem_is_padded_85_times_on_a_tpu():
    stem = layer(f"{VOLUME_STEM} --device tpu-v3")
    assert stem["padding_factor"] == pytest.approx(128 * 8 / 12)
    (finding,) = stem["findings"]
    assert finding["kind"] == "tile_padding"
    assert "128×8" in finding["evidence"]

    nearest, whole = remedy(finding, "batch 16"), remedy(finding, "batch 128")
    assert nearest["gain"] == pytest.approx(16 / 12)
    assert (nearest["fits_in_memory"], nearest["changes_model"]) == (True, False)
    assert whole["gain"] > nearest["gain"]
    assert not whole["fits_in_memory"]
    assert finding["remedies"][-1] == whole

    channels = remedy(finding, "in_channels=8")
    assert channels["gain"] == pytest.approx(1)
    assert (channels["fits_in_memory"], channels["changes_model"]) == (True, True)


def test_a_second_small_kernel_gives_back_what_the_first_gains():
    stem = layer(f"{VOLUME_STEM} --device tpu-v3")
    one = remedy(stem["findings"][0], "use kernel 3×3×3")
    second = layer(f"{VOLUME_STEM} --in-channels 64 --kernel 3 --padding 1 --device tpu-v3")
    # The user's step fell from 840 ms to 490 ms with one such layer, and to 780 ms with two.
    assert stem["step_ms"] - one["step_ms"] == pytest.approx(350, rel=0.25)
    assert second["step_ms"] == pytest.approx(290, rel=0.25)
    assert one["changes_model"]
    # Both together are estimated to be slower than the stem, so they are no remedy.
    assert one["step_ms"] + second["step_ms"] > stem["step_ms"]
    assert not any("two layers" in each["change"] for each in stem["findings"][0]["remedies"])


@pytest.mark.parametrize(
    ("batch", "channels", "factor"),
    [(128, 8, 1), (8, 128, 1), (128, 3, 8 / 3), (1, 128, 8), (8, 129, 256 / 129), (64, 64, 2)],
)
def test_a_tpu_tiles_in_the_cheaper_order(batch, channels, factor):
    result = layer(f"{conv(channels, channels, batch, '8x8')} --device tpu-v4")
    assert result["padding_factor"] == pytest.approx(factor)
    assert bool(result["findings"]) == (factor > 1)


def test_a_recurrent_layer_is_padded_on_a_tpu_but_loses_no_fused_kernel():
    assert findings(f"{BILSTM} --recurrent-dropout 0.2 --device tpu-v5e").keys() == {"tile_padding"}


def test_two_groups_halve_the_work_but_not_the_time():
    dense, grouped = (layer(f"{POINTWISE} --groups {groups} --device a100") for groups in (1, 2))
    assert grouped["flops"] * 2 == dense["flops"] == 2 * 32 * 64 * 64 * 512 * 128
    assert grouped["estimate_ms"]["forward"] > 0.8 * dense["estimate_ms"]["forward"]
    finding = grouped["findings"][0]
    assert finding["kind"] == "slow_groups"
    assert "half the FLOPs" in finding["summary"]
    assert "autotuning" in finding["evidence"]
    product = remedy(finding, "batched product")
    assert product == finding["remedies"][0]
    assert product["gain"] > 1.2
    assert not product["changes_model"]
    assert "def conv(" in finding["code"]


@pytest.mark.parametrize(("groups", "is_slow"), [(192, 0), (48, 0), (12, 0), (96, 1), (8, 1)])
def test_the_fast_grouped_set(groups, is_slow):
    found = findings(f"{conv(192, 192)} --groups {groups} {HALF}")
    assert ("slow_groups" in found) == is_slow


def test_the_nearest_fast_group_count_is_named():
    finding = findings(f"{conv(192, 192)} --groups 8 {HALF}")["slow_groups"]
    assert remedy(finding, "groups=6")["changes_model"]


def test_a_patch_embedding_is_offered_as_a_linear_layer():
    patches = conv(3, 1280, 1024, "2x14x14", "2x14x14", "--stride 2x14x14")
    finding = findings(f"{patches} --device a100 --dtype bfloat16")["patch_embedding"]
    assert remedy(finding, "linear layer")["gain"] > 2
    assert "F.linear" in finding["code"]


def test_recurrent_dropout_loses_the_fused_layer_and_waits_for_launches():
    dropped = f"{BILSTM} --recurrent-dropout 0.2"
    result = layer(f"{dropped} --device titan-v")
    assert result["bound"] == "launches"
    unfused, launches = result["findings"]
    assert (unfused["kind"], launches["kind"]) == ("unfused_rnn", "launch_bound")
    assert "a faster card will not help" in launches["summary"]
    assert layer(f"{dropped} --device h100")["step_ms"] == pytest.approx(result["step_ms"])
    assert remedy(unfused, "between layers")["gain"] > 10
    assert remedy(unfused, "between layers")["changes_model"]
    assert not remedy(unfused, "CPU")["changes_model"]
    assert "unfused_rnn" not in findings(f"{BILSTM} --device titan-v")


def test_a_large_recurrent_layer_is_bound_by_arithmetic():
    result = layer("--cell lstm --batch 256 --steps 50 --hidden 1024 --device v100")
    assert (result["bound"], result["findings"]) == ("compute", [])


def test_a_recurrent_layer_of_odd_size_loses_the_tensor_cores():
    found = findings("--cell gru --batch 256 --steps 50 --hidden 1001 --device v100 --dtype half")
    assert remedy(found["tensor_core_alignment"], "hidden=1008")["gain"] > 2


@pytest.mark.parametrize(
    ("flags", "nearest"),
    [
        ("--device v100 --dtype float16", 136),
        ("--device a100", 132),
        ("--device v100", None),
        ("--device v100 --dtype bfloat16", None),
        ("--device titan-xp --dtype float16", None),
    ],
)
def test_alignment_matters_only_on_tensor_cores(flags, nearest):
    found = findings(f"{conv(130, 128)} --layout channels_last {flags}")
    if nearest is None:
        assert "tensor_core_alignment" not in found
    else:
        padded = remedy(found["tensor_core_alignment"], f"in_channels={nearest}")
        assert padded["gain"] > 1.1
        assert not padded["changes_model"]


def test_channels_just_over_a_tile_are_rounded_up():
    finding = findings(f"{conv(256, 72)} {HALF}")["tile_rounding"]
    assert remedy(finding, "out_channels=64")["gain"] > 72 / 64


def test_a_tile_over_a_wave_leaves_the_sms_idle():
    layer_of = "--in-channels 4096 --out-channels 256 --input 16x16 --kernel 3 --padding 1"
    per_sample = {
        batch: layer(f"{layer_of} --batch {batch} {HALF}")["estimate_ms"]["forward"] / batch
        for batch in (20, 21)
    }
    assert per_sample[21] > 1.1 * per_sample[20]
    finding = findings(f"{layer_of} --batch 21 {HALF}")["wave_rounding"]
    assert remedy(finding, "batch 20")["gain"] > 1.05  # The weight gradient has no such waves.
    assert "wave_rounding" not in findings(f"{layer_of} --batch 20 {HALF}")


@pytest.mark.parametrize(
    ("kernel", "rest", "nearest"),
    [
        ("7", "--padding 3", "7×5×5"),
        ("3", "--padding 2 --dilation 2", "3×3×3 without dilation"),
        ("7x3x3", "--padding same", None),
    ],
)
def test_the_fast_3d_filters(kernel, rest, nearest):
    found = findings(f"{conv(batch=2, input='32x32x32', kernel=kernel, rest=rest)} {HALF}")
    if nearest is None:
        assert "slow_3d_filter" not in found
    else:
        assert remedy(found["slow_3d_filter"], nearest)["gain"] > 2


def test_asymmetric_padding_is_found_only_where_it_matters():
    finding = findings(f"{conv(kernel='4', rest='--padding same')} {HALF}")["asymmetric_padding"]
    assert not remedy(finding, "both sides by 2×2")["changes_model"]
    assert remedy(finding, "kernel 3×3")["changes_model"]
    assert "reference kernel" in finding["evidence"]
    unreached = conv(rest="--stride 2 --pad-begin 1 --pad-end 0")
    assert "asymmetric_padding" not in findings(f"{unreached} {HALF}")
    shifted = findings(f"{conv(rest='--stride 2 --padding same')} {HALF}")["asymmetric_padding"]
    assert remedy(shifted, "both sides")["changes_model"]
    assert not findings(conv(kernel="4", rest="--padding same"))


def test_a_good_layer_has_no_findings_until_its_layout_changes():
    good = conv(256, 256, batch=160)
    assert not findings(f"{good} {HALF}")
    assert findings(f"{good} --device h100 --dtype float16").keys() == {"layout"}


def test_a_layer_too_large_for_the_card_names_the_batch_that_fits():
    finding = findings(f"{conv(input='2048x2048')} --device v100")["out_of_memory"]
    assert remedy(finding, "batch 3 ")["fits_in_memory"]  # A sample takes 4 GiB, of 16.

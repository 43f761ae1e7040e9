"""Serves a pretrained text-to-speech model in ONNX Runtime, without and with cliffless.

The model is Piper's LJSpeech voice, and comes from the Hugging Face Hub on first use (64 MB).
"""

import argparse
import json
import math
import os
import time
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import cliffless.onnxruntime

VOICES, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ."  # noqa: RUF001
SETTLE_SECONDS = 0.15  # A session's idle threads spin for a while, and would slow the other's.


def request(symbols: dict[str, list[int]]) -> dict[str, Any]:
    """Without the model's noise, so that both sessions say the same."""
    ids = [i for phoneme in "^" + PHONEMES for i in symbols[phoneme] + symbols["_"]] + symbols["$"]
    scales = np.array([0, 1, 0], np.float32)
    return {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": scales}


def session(model: str, with_cliffless: bool) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    if with_cliffless:
        cliffless.onnxruntime.enable(options)
    return onnxruntime.InferenceSession(model, options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=8)
    rounds = parser.parse_args().rounds
    try:
        model, settings = (hf_hub_download(VOICES, name) for name in (VOICE, f"{VOICE}.json"))
    except Exception as error:
        print(f"Serving is skipped: {VOICES} could not be fetched ({type(error).__name__}).")
        return
    config = json.loads(Path(settings).read_bytes())
    feed = request(config["phoneme_id_map"])
    sessions = session(model, with_cliffless=False), session(model, with_cliffless=True)
    expected, actual = (each.run(None, feed)[0] for each in sessions)
    best = [math.inf, math.inf]
    for _ in range(rounds):
        for index, each in enumerate(sessions):
            time.sleep(SETTLE_SECONDS)
            start = time.perf_counter()
            each.run(None, feed)
            best[index] = min(best[index], (time.perf_counter() - start) * 1e3)
    gap = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    print(
        f"{actual.size / config['audio']['sample_rate']:.1f} s of speech take {best[0]:.0f} ms in"
        f" ONNX Runtime and {best[1]:.0f} ms with cliffless: {best[0] / best[1]:.2f}× as fast."
        f" The sounds differ by {gap:.0e}."
    )


if __name__ == "__main__":
    main()

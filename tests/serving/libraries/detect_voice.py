"""faster-whisper's voice detector listens to something like a vowel, which swells and fades."""

import json

import numpy as np
from faster_whisper.vad import get_vad_model

time = np.arange(24 * 512) / 16000
phase = 2 * np.pi * (120 * time + 30 * time**2)
vowel = sum(
    np.sin(n * phase) / (1 + ((130 * n - formant) / 90) ** 2) / rank
    for n in range(1, 30)
    for rank, formant in enumerate([700, 1200, 2600], 1)
)
audio = 0.2 * vowel * np.sin(3 * np.pi * time) ** 2
chances = get_vad_model()(audio.astype(np.float32)).ravel()
assert np.ptp(chances) > 0.1
print(json.dumps({"words": [], "numbers": chances.tolist()}))

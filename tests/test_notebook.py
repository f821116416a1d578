import base64
import io
import re
from dataclasses import replace

import av
import numpy as np

import h3
from h3.clip import LongClip
from h3.record import Record
from tests.support.samples import frames, stereo

RECORD = Record("demo", {"prompt": "A kite", "seed": 0}, {}, width=64, height=32, frames=22)


def test_a_clip_plays_with_its_sound(tmp_path):
    clip = h3.Clip(frames(22, 64, 32), stereo(29_333), 32_000, RECORD, {})
    (data,) = re.findall(r'<video controls [^>]*src="data:video/mp4;base64,([^"]+)"></video>', clip._repr_html_())
    assert base64.b64decode(data) == clip.save(tmp_path / "kite.mp4").read_bytes()
    with av.open(io.BytesIO(base64.b64decode(data))) as mp4:
        sound = np.concatenate([frame.to_ndarray() for frame in mp4.decode(audio=0)], axis=1)
    assert np.abs(sound[:, :29_333] - clip.audio).mean() < 0.02


def test_a_long_film_is_not_decoded_to_be_shown():
    film = LongClip(lambda: 1 / 0, record=replace(RECORD, frames=24 * 300))
    assert "300 s is too large" in film._repr_html_()

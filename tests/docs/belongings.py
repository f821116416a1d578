"""The files that the manual expects a reader to have. Each is made when an example first names it."""

import re
import shutil
from pathlib import Path

import av

from h3.checkpoint.model_configs import find_model
from tests.serve.support import write_lora
from tests.support.samples import picture, stereo

# Any picture, sound, decoder or LoRA is made. A video or a text must be here, or be left by an earlier example on
# the page, so that a slip in the name of an earlier result is caught.
CLIPS = {"fox.mp4", "clip.mp4", "walk.mp4", "dance.mp4", "dance.mov", "film.mkv", "phone.mov"}
TEXTS = {
    "film.toml": '[[shots]]\nprompt = "A red ball bounces"\nseconds = 1\n',
    "mine.toml": 'preset = "fast"\nsteps = 30\n',
    "jobs.jsonl": '{"prompt": "A red ball bounces", "seconds": 1}\n',
    "prompts.txt": "A red ball bounces\n",
    "prompt.txt": "integrated_multimodal_description: [Shot 1] A red ball bounces.\n\n"
    "overall_soundscape: A low tone.\n\nnon_diegetic_music: N/A\n",
}
_PICTURES, _SOUNDS = (".png", ".jpg", ".heic"), (".wav", ".flac", ".mp3")


def provide(text, clip, made=()):
    """Make what `text` names in this folder, if it is missing. `clip` gives a clip's path; `made` is left out."""
    for name in re.findall(r"(?<![\w~./-])[\w-]+(?:/[\w-]+)*(?:\.\w+)+", text):
        path = Path(name)
        if path.exists() or name in made or (len(path.parts) > 1 and path.parent.exists()):
            continue
        if path.suffix in _PICTURES:
            path.parent.mkdir(parents=True, exist_ok=True)
            picture(64, 32).save(path, "PNG" if path.suffix == ".heic" else None)
        elif path.suffix in _SOUNDS:
            _write_sound(path)
        elif name in TEXTS:
            path.write_text(TEXTS[name])
        elif name in CLIPS:
            shutil.copy(clip(), path)
        elif name == "fox.latents.safetensors":
            shutil.copy(clip().with_suffix(".latents.safetensors"), path)
        elif name.endswith("decoder.safetensors"):
            shutil.copy(next(find_model("demo").folder.glob("vae/*.safetensors")), path)
        elif path.suffixes == [".safetensors"]:
            write_lora(path)


def _write_sound(path):
    frame = av.AudioFrame.from_ndarray(stereo(64_000), "fltp", "stereo")
    frame.rate = 32_000
    with av.open(path, "w") as file:
        stream = file.add_stream(file.default_audio_codec, rate=32_000)
        file.mux([*stream.encode(frame), *stream.encode()])

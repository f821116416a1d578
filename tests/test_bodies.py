import json
import subprocess
import sys
import wave
from pathlib import Path

import pytest

from h3 import Guide, InputError, MediaFile, Request
from h3.bodies import is_body, read_body
from h3.config.presets import load_settings
from h3.core.timeline import frame_at
from tests.support.samples import picture

BODY = {"task": "t2va", "prompt": "A fox", "target": {"short_edge": 768, "aspect_ratio": "9:16", "duration_seconds": 6}}


def keyframe(index, **changes):
    return {"type": "image", "uri": f"{index}.png", "role": "keyframe", "frame_index": index, **changes}


def reference(kind, uri, **changes):
    return {"type": kind, "uri": uri, "role": "reference", **changes}


def read(**changes):
    return read_body(BODY | changes, Path)


@pytest.mark.parametrize(("task", "seconds", "media"), [("t2va", 10, 0), ("fl2va", 8, 1), ("ref2va", 5, 2)])
def test_minimaxs_examples(task, seconds, media, reference_data):
    body, asked = json.loads((reference_data / "requests" / f"{task}.json").read_bytes()), []
    (request,) = read_body(body, lambda uri: asked.append(uri) or Path("local")).requests
    assert (request.task, request.seconds, request.seed, request.prompt) == (task, seconds, 0, body["prompt"].strip())
    assert asked == [condition["uri"] for condition in body["conditions"]] and len(asked) == media


def test_outputs_take_consecutive_seeds_from_42():
    expected = Request(prompt="A fox", aspect="9:16", short_edge=768, seconds=6, steps=8)
    order = read(n=3, num_inference_steps=8, model="anything", guidance_scale=None)
    assert [dict(r) for r in order.requests] == [dict(expected.replace(seed=seed)) for seed in (42, 43, 44)]
    assert order.overrides == {}
    assert is_body(BODY) and not is_body({"prompt": "A fox", "seconds": 5})


def test_keyframes_go_by_index_and_references_by_order():
    (request,) = read(task="fl2va", conditions=[keyframe(-1), keyframe(0)]).requests
    assert (request.first_frame, request.last_frame) == (Path("0.png"), Path("-1.png"))
    conditions = [reference("audio", "b.mp4"), reference("video", "a.mp4", start_time_seconds=2)]
    (request,) = read(task="ref2va", conditions=conditions, reference_resize_mode="match").requests
    assert request.references == (MediaFile(path="b.mp4", use="sound"), MediaFile(path="a.mp4", start=2))
    assert request.reference_short_edge == "match"


def test_a_keyframe_at_any_other_index_is_a_guide_at_that_frame():
    for index in (*range(1, 362), *range(-362, -1)):
        (request,) = read(task="fl2va", conditions=[keyframe(index)]).requests
        assert frame_at(request.guides[0].at, 362) == index % 362
    conditions = [keyframe(0), keyframe(0, type="audio", uri="a.mp4"), keyframe(24, type="video", start_time_seconds=2)]
    (request,) = read(task="fl2va", conditions=conditions, guides="b.png@3", sound="c.wav").requests
    heard, seen = MediaFile(path="a.mp4", use="sound"), MediaFile(path="24.png", start=2)
    assert (request.first_frame, request.sound) == (Path("0.png"), MediaFile(path="c.wav"))
    assert request.guides == (Guide(heard, 0), Guide(seen, 1), Guide("b.png", 3))


def test_keyframes_go_beside_references():
    (request,) = read(task="ref2va", conditions=[reference("image", "a.png"), keyframe(-1)]).requests
    assert (request.task, request.last_frame) == ("ref2va", Path("-1.png"))
    assert request.references == (MediaFile(path="a.png"),)


def test_sglangs_defaults_and_a_clients_usual_size_change_nothing():
    defaults = {
        **{"enhance_prompt": False, "n": 1, "seconds": 4, "size": "", "generator_device": "cuda", "lora": None},
        **{"enable_teacache": False, "enable_frame_interpolation": False, "frame_interpolation_exp": 1},
        **{"frame_interpolation_scale": 1.0, "enable_upscaling": False, "upscaling_scale": 4, "profile": False},
    }
    plain = read().requests
    assert read(**defaults).requests == plain
    assert read(width=1280, height=720, size="1280x720", target=BODY["target"] | {"fps": 24}).requests == plain
    assert read(enable_teacache="false", imgvid_cond_noise_aug_for_inference="0.999").requests == plain  # from a form


def test_the_outer_size_and_length_count_where_the_target_has_none():
    (request,) = read(target={}, width=640, height=352, seconds=7).requests
    assert (request.width, request.height, request.seconds) == (640, 352, 7)


@pytest.mark.parametrize(
    ("changes", "seeds"),
    [({"seed": [7, 3], "n": 2}, [7, 3]), ({"seed": [7, 3]}, [7, 3]), ({"n": 1, "num_outputs_per_prompt": 2}, [42, 43])],
)
def test_each_outputs_seed(changes, seeds):
    assert [request.seed for request in read(**changes).requests] == seeds


def test_sglangs_names_for_loras_and_expansion():
    loras = [{"name": "label", "path": "a.safetensors", "scale": 0.5}, {"lora_name": "b", "int_id": 3}]
    (request,) = read(lora=loras, enhance_prompt=True).requests
    assert (request.loras, request.expand) == (("a.safetensors:0.5", "b:1.0"), True)
    (request,) = read(lora={"name": "c", "strength": 2}, enhance_prompt=False, expand=True).requests
    assert (request.loras, request.expand) == (("c:2.0",), True)


@pytest.mark.parametrize(("mode", "edge"), [(None, None), ("diffusers", None), ("max", "max"), ("match", "match")])
def test_each_way_to_size_references(mode, edge):
    assert read(reference_resize_mode=mode).requests[0].reference_short_edge == edge


def test_a_reference_sound_gives_the_length_that_is_left_out(tmp_path):
    picture(64, 64).save(tmp_path / "a.png")
    with wave.open(str(tmp_path / "b.wav"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(2 * 8000 * 7))
    conditions = [reference("image", "a.png"), reference("audio", "b.wav", start_time_seconds=1)]
    order = read_body({"task": "ref2va", "prompt": "A fox", "conditions": conditions}, tmp_path.joinpath)
    assert order.requests[0].seconds == 6


def test_settings_are_laid_over_the_servers():
    def settings(preset, **changes):
        return load_settings(load_settings(preset), **read(**changes).overrides)

    assert settings("fastest") == load_settings("fastest")
    assert settings("fastest", quality="exact").approximations == []
    assert settings("exact", quality="high").approximations == ["step cache"]
    chosen = settings("exact", flow_shift=8, audio_flow_shift=2, output_quality="high", x264_preset="slow")
    assert (chosen.video_shift, chosen.audio_shift, chosen.mp4.crf, chosen.mp4.preset) == (8, 2, 5, "slow")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"guidance_scale": 7}, "has no guidance"),
        ({"fps": 30}, "24 frames"),
        ({"task": "i2v"}, "task: should be"),
        ({"task": None}, "task is required"),
        ({"sed": 1}, "Did you mean 'seed'"),
        ({"target": {"duration": 5}}, "Did you mean 'duration_seconds'"),
        ({"target": {"duration_seconds": 16}}, "at most 15"),
        ({"target": {"short_edge": 768, "aspect_ratio": "1:1", "duration": 5}}, "Did you mean 'duration_seconds'"),
        ({"target": {"width": 640, "height": 640}}, "Unknown field 'width'"),
        ({"n": 2, "num_outputs_per_prompt": 3}, "disagree: 2 and 3"),
        ({"seed": [1, 2], "n": 3}, "so 3, not 2"),
        ({"seed": []}, "so 1 to 10, not 0"),
        ({"seed": 2**64 - 1, "n": 2, "task": "fl2va", "conditions": [keyframe(0)]}, "seed"),
        ({"enable_teacache": True}, "can only be false"),
        ({"enhance_prompt": "perhaps"}, "enhance_prompt: expected true or false"),
        ({"lora": 7}, "loras: should be a valid string"),
        ({"lora": {"scale": 2}}, "its name or its path"),
        ({"lora": {"name": "a", "target": "critic"}}, "target"),
        ({"lora": {"name": "a"}, "loras": ["b"]}, "not both"),
        ({"sampler": "guess"}, "sampler"),
        ({"task": "ref2va", "conditions": [keyframe(0)]}, "with the role reference"),
        ({"task": "fl2va", "conditions": [keyframe(0), reference("image", "a")]}, "all with the role keyframe"),
        ({"n": 11}, "n: should be"),
        ({"x264_preset": "quick"}, "preset"),
        ({"imgvid_cond_noise_aug_for_inference": 0.5}, "can only be 0.999"),
        ({"conditions": [keyframe(0)]}, "t2va takes no conditions"),
        ({"task": "fl2va"}, "one or more conditions"),
        ({"task": "fl2va", "conditions": [keyframe(0), keyframe(0)]}, "one of each"),
        ({"task": "fl2va", "conditions": [keyframe(None)]}, "frame_index"),
        ({"task": "fl2va", "conditions": [keyframe(0, start_time_seconds=1)]}, "the type image"),
        ({"task": "fl2va", "conditions": [keyframe(362)]}, "frame_index"),
        ({"guides": ["a.png"]}, "URI@SECONDS"),
        ({"sound": 7}, "A uri is text"),
        ({"task": "ref2va", "conditions": [reference("image", "a", frame_index=0)]}, "no frame_index"),
        ({"task": "ref2va", "conditions": [reference("image", "a")] * 13}, "at most 12"),
        ({"task": "ref2va", "conditions": [reference("image", "a")], "prompt": " "}, "prompt"),
    ],
)
def test_a_bad_body_is_refused_before_anything_is_fetched(changes, cause):
    with pytest.raises(InputError, match=cause):
        read_body(BODY | changes, lambda uri: pytest.fail("fetched"))


def test_bodies_are_read_without_torch():
    subprocess.run([sys.executable, "-c", "import sys, h3.bodies; sys.exit('torch' in sys.modules)"], check=True)

"""Requests, and what a good model answers to them."""

import numpy as np
from PIL import Image

import h3
from h3.config.expansion_settings import ExpansionSettings
from h3.events import Monitor
from h3.expansion import Expander, prompt_context
from h3.prompt import check
from tests.media.samples import prepare, tone

RED, BLUE = Image.new("RGB", (96, 64), "red"), Image.new("RGB", (96, 64), "blue")
SOUND = h3.Sound(tone(440, 2, 32_000), 32_000)
VIDEO = h3.Video(np.zeros((56, 64, 64, 3), np.uint8), sound=SOUND)
MODES = {
    "t2va": {},
    "i2va": {"first_frame": RED},
    "l2va": {"last_frame": BLUE},
    "fl2va": {"first_frame": RED, "last_frame": BLUE},
    "ref2va": {"references": [RED, VIDEO, SOUND]},
}

WORDS = 'A ferryman rows past a sign reading "Kai 7" and says "Mind the oar, it\'s wet!"'
LINE = "<d>[English] Mind the oar, it's wet!</d>"
SCRIPT = """\
STYLE: Vintage film
SHOT 1: A wide view of a misty river, where a bearded ferryman rows past a rusty sign reading "{1}".
SHOT 2 at 2.5: the camera cuts to his hands. The ferryman (S1) says hoarsely, <d>[English] {2}</d>
SOUND: Water slaps the hull.
MUSIC: none"""
REFERENCE_SCRIPT = """\
<Subject 1>: the ferryman in <Picture 1>, in a red coat | fully_preserved | his face and coat are kept
<Video 1>: the river clip | edit | partially_preserved | the ferryman is added
<Audio 2>: the voice of <Subject 1> (S1) | reference | its timbre is followed
SUMMARY: <Subject 1> rows through <Video 1> and speaks like <Audio 2>.
""" + SCRIPT.replace("The ferryman", "<Subject 1>")


def expand(words=WORDS, mode="t2va", *, seed=0, monitor=None, **settings):
    expander = Expander(ExpansionSettings(**settings))
    return expander.expand(words, prepare(**MODES[mode]), seed=seed, monitor=monitor or Monitor())


def errors(prompt, mode="t2va"):
    findings = check(prompt, prompt_context(prepare(**MODES[mode])))
    return [str(finding) for finding in findings if finding.severity == "error"]

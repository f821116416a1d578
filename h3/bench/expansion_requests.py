"""Twenty varied requests for `h3 bench expansion`, each with the speech and on-screen text that must survive."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from h3.request import Request, Sound, Video


@dataclass(frozen=True)
class ExpansionCase:
    request: Request
    said: tuple[str, ...]
    shown: tuple[str, ...]


def cases() -> list[ExpansionCase]:
    picture = Image.radial_gradient("L").convert("RGB")
    sound = Sound(0.2 * np.sin(np.arange(96_000) * 0.09), 32_000)
    video = Video(np.repeat(np.asarray(picture)[None], 72, axis=0), sound=sound)

    def case(prompt: str, *said: str, shown: tuple[str, ...] = (), **fields: Any) -> ExpansionCase:
        return ExpansionCase(Request(prompt=prompt, short_edge=256, reference_short_edge=256, **fields), said, shown)

    return [
        case("a red fox trotting through fresh snow at dawn"),
        case("rain", seconds=4),
        case('A barista slides a cup across the counter and says "Careful, it\'s hot."', "Careful, it's hot."),
        case(
            "Two hikers reach a summit. One shouts “We made it!” and the other replies “Never again.”",
            "We made it!",
            "Never again.",
            seconds=10,
        ),
        case('A neon sign reading "OPEN 24/7" flickers over an empty diner', shown=("OPEN 24/7",)),
        case('A market seller holds up a mango and shouts "¡Tres por un euro!"', "¡Tres por un euro!", aspect="9:16"),
        case("一位老人在茶馆里倒茶，笑着说：“慢慢喝，别着急。”", "慢慢喝，别着急。", seconds=6),
        case("Anime, a student on a platform waves at a train and shouts 「また明日！」", "また明日！"),
        case("Un boulanger sort le pain du four et dit « C'est prêt ! »", "C'est prêt !"),
        case(
            "Slow drone shot over a glacier. The narrator says: Ice remembers everything.", "Ice remembers everything."
        ),
        case("Shot 1: a match is struck in the dark. Shot 2: a birthday cake lights up. Piano music.", seconds=15),
        case(
            "A robot holds a card marked \"FREE HUGS\" and whispers 'I don't bite.'",
            "I don't bite.",
            shown=("FREE HUGS",),
            seconds=8,
        ),
        case("the clouds start to move and the camera pulls back", first_frame=picture),
        case('She looks up and asks "Is anyone there?"', "Is anyone there?", first_frame=picture),
        case("a paper plane glides across a classroom and lands", last_frame=picture),
        case("the bud opens into a flower, time-lapse", first_frame=picture, last_frame=picture, seconds=8),
        case("The dog in picture 1 runs along a beach", references=[picture]),
        case(
            'The woman in <Picture 1> wears the coat in <Picture 2> and says "It fits."',
            "It fits.",
            references=[picture, picture],
        ),
        case("Edit video 1 so that it is night, and keep its sound", references=[video]),
        case(
            'The man in video 1 sings "Carry me home." in the voice of audio 1',
            "Carry me home.",
            references=[video, sound],
        ),
    ]

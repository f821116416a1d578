"""Prompts to start from, by title. The demo model knows only coloured shapes that move, bounce and make a tone."""

from h3.checkpoint.model_configs import DEMO

_DEMO = {
    "Red circle": "A red circle moves to the right with a low tone.",
    "Blue square": "A blue square bounces up and down, making a high beep.",
    "Green triangle": "A green triangle glides to the left with a medium hum.",
}

_H3 = {
    "Night market": (
        "A cook at a night market tosses noodles in a flaming wok while the camera pushes in slowly. Oil spits, the "
        'burner roars, and he calls to the queue: "Two more minutes!"'
    ),
    "Lighthouse": (
        "A wide aerial shot circles a white lighthouse at dusk as storm waves burst over the rocks below. Wind, deep "
        "surf and a distant foghorn. Slow, low strings."
    ),
    "Clay fox": (
        "Claymation: a small fox in a yellow raincoat jumps into a puddle, looks at its wet feet and says in a tiny "
        'voice: "Worth it." Rain patters on leaves.'
    ),
    "Street piano": (
        "Handheld, golden hour. An old woman plays fast ragtime on a battered street piano while two children dance. "
        "The shot cuts to a close view of her hands."
    ),
}


def examples(model: str) -> dict[str, str]:
    return _DEMO if model == DEMO else _H3

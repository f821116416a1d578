"""What each command's --help opens with. tests/docs runs every example."""

from typing import NamedTuple


class Opening(NamedTuple):
    examples: str  # shell lines, of which a comment says what the next does
    common: str  # the flags that most runs need, in the order shown
    page: str  # where the manual explains the command


FIRST_STEPS = """
# Will this machine do, and which files and preset suit it?
h3 doctor
# A clip of shapes and tones on any CPU, from the toy that ships with h3
h3 generate "A red ball bounces to the right" --model demo
# A real clip. The weights are downloaded first
h3 generate "A fox trots through snow" -o fox.mp4
"""

OPENINGS = {
    "generate": Opening(
        """
        h3 generate "A fox trots through snow" -o fox.mp4
        # From a picture, longer, and with faster arithmetic
        h3 generate "The kite rises" --first-frame kite.jpg --seconds 8 --preset fast
        # With a face and a voice
        h3 generate "<Picture 1> speaks with the voice of <Audio 1>" --ref me.jpg --ref voice.wav
        # The same request with another seed
        h3 generate --from fox.mp4 --seed 2 -o fox-2.mp4
        """,
        "--output --preset --seconds --aspect --seed --first-frame --ref --takes --from --keep-latents --model",
        "docs/requests.md",
    ),
    "edit": Opening(
        """
        h3 edit fox.mp4 "The fox stops and looks up" --during 2-3.5
        # Only where the mask is white
        h3 edit fox.mp4 "A wolf trots through snow" --mask mask.png
        # A new sound for the same picture
        h3 edit fox.mp4 "Wind howls" --keep picture -o windy.mp4
        """,
        "--output --during --mask --keep --strength --seed --preset --keep-latents",
        "docs/editing.md",
    ),
    "extend": Opening(
        """
        h3 extend fox.mp4 "The fox curls up to sleep" --seconds 8 -o longer.mp4
        """,
        "--output --seconds --seed --preset --keep-latents",
        "docs/films.md",
    ),
    "story": Opening(
        """
        # The file has a [[shots]] table for each shot, with its prompt and seconds
        h3 story film.toml -o film.mp4
        # One long shot
        h3 story --prompt "Waves roll onto a beach" --seconds 60 -o waves.mp4
        """,
        "--output --prompt --seconds --aspect --ref --sound --seed --preset --model",
        "docs/films.md",
    ),
    "upscale": Opening(
        """
        h3 upscale fox.mp4 --short-edge 1080 -o large.mp4
        """,
        "--output --short-edge --strength --preset --keep-latents",
        "docs/editing.md",
    ),
    "export": Opening(
        """
        # ProRes, for an editor
        h3 export fox.mp4 -o master.mov
        # The sound alone, and every frame as a PNG
        h3 export fox.mp4 -o fox.wav
        h3 export fox.mp4 -o frames/
        """,
        "--output --lossless",
        "docs/editing.md",
    ),
    "batch": Opening(
        """
        # Check a file of one prompt a line, and make nothing
        h3 batch prompts.txt --out-dir clips --seconds 8 --check
        # The most clips an hour from eight GPUs
        h3 batch jobs.jsonl --out-dir clips --gpus 8 --ulysses 1
        """,
        "--out-dir --check --preset --gpus --ulysses --keep-latents --model",
        "docs/batch.md",
    ),
    "serve": Opening(
        """
        # Try the studio on any CPU, at http://127.0.0.1:7860
        h3 serve --model demo
        h3 serve --gpus 8 --preset fast --lora-dir ~/loras
        # For other machines too
        H3_API_KEY=a-long-secret h3 serve --host 0.0.0.0
        """,
        "--preset --gpus --host --port --api-key --outputs --lora-dir --model",
        "docs/studio.md",
    ),
    "doctor": Opening(
        """
        h3 doctor
        # With the card shared, and as JSON
        h3 doctor --max-gpu-memory 12 --json
        """,
        "--json --packaging",
        "docs/machines.md",
    ),
    "download": Opening(
        """
        # Only the sizes
        h3 download --dry-run
        # Smaller files, for a smaller card
        h3 download --packaging compact
        h3 download --task t2va --task ref2va --preset turbo --upscaler
        """,
        "--dry-run --packaging --task --preset --upscaler",
        "docs/checkpoints.md",
    ),
    "verify": Opening(
        """
        h3 verify --model ~/ComfyUI/models
        """,
        "--model --task --weights",
        "docs/checkpoints.md",
    ),
    "inspect": Opening(
        """
        # Would this fit a 12 GiB card?
        h3 inspect "A fox trots through snow" --seconds 15 --max-gpu-memory 12
        # Write the references as the model will see them
        h3 inspect "<Picture 1> dances like <Video 1>" --ref me.heic --ref dance.mov --out-dir seen
        """,
        "--seconds --aspect --first-frame --ref --preset --max-gpu-memory --gpus --out-dir",
        "docs/memory.md",
    ),
    "decode": Opening(
        """
        h3 decode fox.latents.safetensors -o again.mp4
        """,
        "--output",
        "docs/formats.md",
    ),
    "expand": Opening(
        """
        # A language model writes the detail. Without one, a template frames your words
        h3 expand "A barista slides a cup over" --llm MiniMax-M3 --llm-url http://localhost:30000 -o prompt.txt
        """,
        "--output --llm --llm-url --seconds --first-frame --ref --json",
        "docs/prompts.md",
    ),
    "check-prompt": Opening(
        """
        h3 check-prompt prompt.txt --seconds 8
        """,
        "--seconds --first-frame --last-frame --ref --json",
        "docs/prompts.md",
    ),
    "compare": Opening(
        """
        h3 compare "A pianist plays in an empty hall" --preset fast --preset fastest --preset mine.toml
        """,
        "--preset --out-dir --seed --json --model",
        "docs/settings.md",
    ),
    "bench": Opening(
        """
        # One step at full size, with random weights
        h3 bench forward
        # How well the demo model obeys, on a CPU
        h3 bench demo --json
        """,
        "--json",
        "docs/performance.md",
    ),
}

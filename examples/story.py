"""A film of three shots, of which one is then changed. It runs on any CPU with the demo model."""

import h3


def report(progress: h3.Progress) -> None:
    if progress.stage == "denoise" and progress.window and progress.done == 0:
        print("Sampling window {} of {}".format(*progress.window))


shots = [
    h3.StoryShot(prompt="A red ball bounces to the right with a low tone", seconds=4),
    h3.StoryShot(prompt="A red ball bounces to the left with a low tone", seconds=4, join="continue"),
    h3.StoryShot(prompt="A green triangle moves up with a high tone", seconds=4),
]
# Finished windows are kept in the folder, so a second run of this program samples nothing.
story = h3.Story(shots=shots, seed=0, folder="film.windows")

pipe = h3.Pipeline.from_pretrained("demo")
film = pipe.story(story, output="film.mp4", on_progress=report)
print(f"Wrote film.mp4, of {film.seconds:.1f} s.")

# Only the shot that changes is made again.
shots[2] = shots[2].replace(prompt="A yellow square moves down with a middle tone")
pipe.story(story.replace(shots=shots), output="other-ending.mp4", on_progress=report)
print("Wrote other-ending.mp4.")

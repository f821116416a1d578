"""A faultless prompt in each mode, for a clip of 8 s."""

SECONDS = 8.0
LABELS = ("<Picture 1>", "<Audio 1>", "<Video 1>")

T2VA = """\
integrated_multimodal_description: [Shot 1] Live-action, a wide view of a tram depot under a clock marked "HALLE 2". \
A driver with a deep voice (S1) calls: <d>[German] Alles einsteigen!</d> [Shot 2] At 00:04.250, the camera cuts to a \
boy with a thin voice (S2), who runs up and pants: <d>[English] Wait for me.</d>

overall_soundscape: A compressor chugs. Shoes slap on wet stone.

non_diegetic_music: A brushed snare keeps a quick, even beat."""

_TAIL = "\n\noverall_soundscape: Wind hums in the string.\n\nnon_diegetic_music: N/A"
I2VA = f"""\
For the target video, at 0.00 seconds into the target video, <Picture 1> (from [Shot 1]) is fully referenced.

integrated_multimodal_description: [Shot 1] Watercolor, the kite in <Picture 1> lifts off the grass.{_TAIL}"""
L2VA = f"""\
How the reference pictures align with the target video — <Picture 1> (from [Shot 2]) aligns with the 8.00-second mark \
of the target video.

integrated_multimodal_description: [Shot 1] Watercolor, a kite sinks. [Shot 2] At 00:05.000, the shot cuts to the \
grass, where it lands as in <Picture 1>.{_TAIL}"""
FL2VA = f"""\
How the reference pictures align with the target video — Picture 1 (from Shot 1) aligns with the 0.00-second mark of \
the target video; Picture 2 (from Shot 1) aligns with the 8.00-second mark of the target video.

integrated_multimodal_description: [Shot 1] Watercolor, the kite in Picture 1 climbs to rest in Picture 2.{_TAIL}"""

REF2VA = """\
subject_definitions:
<Subject 1> is the grey parrot in <Picture 1>, with a red tail.
<Video 1> is the clip of a kitchen being edited.
<Audio 1> is the sound track of <Video 1>.

summary:
[video editing + reference generation + audio reuse] The target video is an edited version of <Video 1>. It adds \
<Subject 1>.

retention_analysis:
<Subject 1> (appears in [Shot 1]): fully_preserved - its feathers stay.
<Video 1> (edit source): partially_preserved - a bird is added.
<Audio 1>: partially_copy - kept under one new line.

detailed_description:
The look is a home video.
[Shot 1] On the tap in <Video 1>, <Subject 1> (S1) squawks, <d>[English] Tea time.</d>

overall_soundscape:
The kettle is copied from <Audio 1>.

non_diegetic_music:
N/A"""

BY_MODE = {"t2va": T2VA, "i2va": I2VA, "l2va": L2VA, "fl2va": FL2VA, "ref2va": REF2VA}

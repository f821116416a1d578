"""Files to frames and samples, as a good player shows and plays them; frames and samples to files."""

from h3.media.exports import check_export, open_export
from h3.media.footage import Footage, open_footage, read_track
from h3.media.mp4 import Mp4Writer, read_clip, read_record
from h3.media.output import check_mp4, check_output, replacing
from h3.media.sound import audio_fault

__all__ = [
    "Footage",
    "Mp4Writer",
    "audio_fault",
    "check_export",
    "check_mp4",
    "check_output",
    "open_export",
    "open_footage",
    "read_clip",
    "read_record",
    "read_track",
    "replacing",
]

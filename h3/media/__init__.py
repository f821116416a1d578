"""Files to frames and samples, as a good player shows and plays them; frames and samples to MP4."""

from h3.media.mp4 import Mp4Writer, read_clip, read_record
from h3.media.output import check_mp4, check_output, replacing
from h3.media.sound import audio_fault

__all__ = ["Mp4Writer", "audio_fault", "check_mp4", "check_output", "read_clip", "read_record", "replacing"]

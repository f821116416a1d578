"""Whether the words around a quotation make it speech or text on screen."""

import re

SPEECH_VERBS = (
    r"say(?:s|ing)?|said|(?:ask|shout|yell|whisper|scream|answer|mutter|murmur|exclaim|chant|respond)(?:s|ed|ing)?|"
    r"sings?|singing|sang|repl(?:y|ies|ied|ying)|cr(?:y|ies|ied)|tells?|told|speak(?:s|ing)?|calls? out|"
    r"(?:announc|narrat|declar|recit)(?:es?|ed|ing)|dice|grita|dit|sagt|ruft|diz|говорит"
)
_SPOKEN = (
    rf"\b(?:{SPEECH_VERBS}|voice(?:-?over)?|narrat(?:or|ion)|dialogue|lyrics|aloud)\b|"
    r"说|說|喊|问|問|唱|回答|旁白|台词|言[ういっ]|叫|話|말|외치"
)
_SURFACE = (
    r"signs?|signboard|signpost|banner|poster|billboard|(?:chalk|black|white)board|label|logo|title|caption|"
    r"subtitles?|headline|text|lettering|graffiti|(?:t-)?shirt|(?<!off-)(?<!off )screen|display|note|card|plaque|menu"
)
_SHOWN = (
    r"\b(?:reads?|reading|written|writes?|printed|painted|marked|label+ed|titled|spell(?:s|ing)?|engraved|"
    r"display(?:s|ed|ing)|show(?:s|ing)|types|appears)\b|写|寫|字幕|标题|招牌|文字|看板|書"
)
_CUE = re.compile(rf"(?P<spoken>{_SPOKEN})|(?P<shown>{_SHOWN})|\b(?P<surface>{_SURFACE})\b", re.IGNORECASE)
_ON_SURFACE = re.compile(rf"(?i)\b(?:{_SURFACE})\W*$")
# "... in a red shirt", "... above the door": what stands between a subject and its verb.
_MODIFIER = re.compile(
    r"(?i)\b(?:in|on|at|of|by|with|under|above|over|near|behind|beside|below|holding|wearing|carrying) "
    r"(?:(?:an?|the|his|her|their|its) )?(?:(?!(?:an?|the|and|then|who)\b)[\w'’-]+,? ){1,4}$"
)


def is_spoken(before: str, after: str) -> bool | None:
    """From the rest of its sentence. None without a cue, or with cues that are far off or disagree."""
    cues, ahead = list(_CUE.finditer(before)), _CUE.search(after)
    if ahead and (len(after[: ahead.start()].split()) > 4 or after.rstrip().endswith((":", "："))):
        ahead = None  # it belongs to something else
    if not cues or len(before[cues[-1].end() :].split()) > 6:
        return ahead.lastgroup == "spoken" if ahead else None
    last = cues[-1]
    if last[0].lower() in ("says", "say", "saying"):
        return _person_says(before[: last.start()][-200:], participle=last[0].lower() == "saying")
    if last.lastgroup == "surface" and any(cue and cue.lastgroup == "spoken" for cue in (*cues, ahead)):
        return None
    return last.lastgroup == "spoken"


def _person_says(clause: str, participle: bool) -> bool | None:
    """In English, signs and shirts say things too."""
    subject, relative = re.subn(r"(?i)(?:that|which) $", "", clause)
    adjacent = _ON_SURFACE.search(subject)
    if adjacent and relative:
        return False
    while modifier := _MODIFIER.search(subject):
        subject = subject[: modifier.start()]
    if _ON_SURFACE.search(subject):
        return False
    return None if adjacent and participle else True  # "a man holding a sign saying"

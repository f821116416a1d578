"""A guess at the language of one spoken line. Lines are too short for statistical detectors."""

import re

STABLE_LANGUAGES = (
    "Arabic",
    "Chinese",
    "English",
    "French",
    "German",
    "Italian",
    "Japanese",
    "Korean",
    "Portuguese",
    "Russian",
    "Spanish",
)
# Japanese comes before Chinese, whose characters it shares.
_SCRIPTS = {
    "Japanese": "[\u3040-\u30ff]",
    "Korean": "[\uac00-\ud7af]",
    "Chinese": "[\u4e00-\u9fff]",
    "Arabic": "[\u0600-\u06ff]",
    "Russian": "[\u0400-\u04ff]",
    "Greek": "[\u0370-\u03ff]",
    "Hebrew": "[\u0590-\u05ff]",
    "Hindi": "[\u0900-\u097f]",
    "Thai": "[\u0e00-\u0e7f]",
}
# Telling letters, then common words. English comes first and wins ties.
_CLUES = {
    "English": (
        "",
        "the a an i you we he she it they is are was am be to of in on and not no my your this that what with for "
        "here there have do don t s will me come go let please hello never",
    ),
    "Spanish": (
        "¿¡ñ",
        "el la los las un una y es está estoy que qué de en por para con no yo te mi muy hola gracias buenos días "
        "dónde aquí vamos quiero adiós",
    ),
    "French": (
        "çœèêù",
        "le la les un une des du de et est je tu il elle nous vous ne pas que qui c j ce avec pour très bonjour "
        "bonsoir merci oui où suis voilà",
    ),
    "German": (
        "ßäöü",
        "der die das ein eine und ist sind ich du wir sie es nicht mit zu auf wo wie guten morgen danke bitte nein "
        "hallo dich hier",
    ),
    "Italian": (
        "ìò",
        "il lo la gli un una e è che di non per con io sono ti mi questo molto ciao grazie buongiorno buonasera "
        "dove andiamo",
    ),
    "Portuguese": (
        "ãõç",
        "o a os um uma e é está que de do em não eu te você com para muito olá obrigado obrigada bom dia onde "
        "vamos tudo bem",
    ),
}
_OTHERS = "Cantonese Danish Dutch Finnish Indonesian Norwegian Persian Polish Swedish Turkish Ukrainian Vietnamese"
KNOWN_LANGUAGES = (*_CLUES, *_SCRIPTS, *_OTHERS.split())
_NAMED = re.compile(rf"\bin ({'|'.join(KNOWN_LANGUAGES)}|Mandarin)(?=\s*(?:[^\w\s-]|$))", re.IGNORECASE)


def named_language(text: str) -> str | None:
    """The language in "she says in French:", and not in "a cook in French uniform"."""
    names = _NAMED.findall(text)
    return names[-1].title().replace("Mandarin", "Chinese") if names else None


def guess_language(words: str) -> str:
    for language, letters in _SCRIPTS.items():
        if re.search(letters, words):
            return language
    text = words.lower()
    tokens = set(re.findall(r"\w+", text))

    def score(language: str) -> float:
        letters, common = _CLUES[language]
        # One short word proves nothing: "la la" is not Spanish.
        found = sum(1 if len(word) > 2 else 0.5 for word in tokens & set(common.split()))
        return len(set(text) & set(letters)) + found + 0.5 * (language == "English")

    return max(_CLUES, key=score)

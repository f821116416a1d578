import pytest

from h3.prompt import find_quotes


def found(text):
    return [(quote.words, "said" if quote.spoken else "shown") for quote in find_quotes(text)]


@pytest.mark.parametrize(
    "marks", ['""', "“”", '“"', "''", "‘’", "«»", "»«", "„“", "「」", "『』", "＂＂", ("« ", " »")]
)
def test_every_keyboards_marks(marks):
    assert found(f"The dogs' owner says {marks[0]}Don't move.{marks[1]} and waits.") == [("Don't move.", "said")]


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ('"Run!" she screams.', ["Run!"]),
        ('"I know," he says, "but we have to try."', ["I know,", "but we have to try."]),
        ('A woman in a red shirt says "hello"', ["hello"]),
        ('A man under the neon sign says "Wait"', ["Wait"]),
        ('He holds a sign and says "Wait"', ["Wait"]),
        ('The sign painter says "Done"', ["Done"]),
        ('She says, pointing at the sign, "Turn left."', ["Turn left."]),
        ('She says "He wrote “stop” on it."', ["He wrote “stop” on it."]),
        ("She says “He wrote “stop” on it.”", ["He wrote “stop” on it."]),
        ('He says "One.\nTwo."', ["One. Two."]),
        ('He says "hello there', ["hello there"]),
        ("A nurse says: Mr. Ito owes $5.50. Then she leaves.", ["Mr. Ito owes $5.50."]),
        ("He says: Hello. How are you? She turns and says: Fine.", ["Hello. How are you?", "Fine."]),
        ("Elle dit : Bonjour tout le monde.", ["Bonjour tout le monde."]),
        ("老人笑着说：慢慢喝。", ["慢慢喝。"]),
        ("Camera: Slow pan.\nAnna: Where were you?\nOLD BEN (tired): Out.", ["Where were you?", "Out."]),
        ("Anna waits by the door.\nAnna: Is that you?", ["Is that you?"]),
        ('ANNA: "Well?"\nBEN: "Out"', ["Well?", "Out"]),
        ("A bird <d>[French] Salut</d>", ["Salut"]),
    ],
)
def test_speech(text, lines):
    assert found(text) == [(line, "said") for line in lines]


@pytest.mark.parametrize(
    "text",
    [
        'A sign that says "go home!"',
        'A neon sign says "go home!"',
        'The sign above the door says "go home!"',
        'On the wall a poster says "go home!"',
        'A robot with a screen that says "go home!"',
        'A phone displaying "go home!"',
        'A 27" panel displays "go home!"',
        '"go home!" appears on a mirror',
    ],
)
def test_text_on_screen(text):
    assert found(text) == [("go home!", "shown")]
    assert find_quotes(text)[0].certain


@pytest.mark.parametrize(
    "text",
    [
        'a "cosy" cabin in the style of "Spirited Away"',
        "rock 'n' roll in the '80s, the kids' favourite",
        "Epic trailer: A hero saves us all!",
        'a 6" nail and a 2" screw',
        "Weather: Heavy rain.\nMood: What a day!\nProps: One umbrella.",
    ],
)
def test_what_is_neither(text):
    assert found(text) == []


@pytest.mark.parametrize(
    "text", ['A robot beeps "Low battery"', 'A cow goes "moo"', 'A man holding a sign saying "STOP"']
)
def test_doubt_is_recorded(text):
    assert [quote.certain for quote in find_quotes(text)] == [False]


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ('says "¿Dónde está?"', "Spanish"),
        ('says "Ich bin hier."', "German"),
        ('says "Merci!"', "French"),
        ('says "明日また"', "Japanese"),
        ('says "明天见"', "Chinese"),
        ('says "Привет"', "Russian"),
        ('says in Italian: "No."', "Italian"),
        ('A cook in French uniform says "No."', "English"),
        ('sings "la la"', "English"),
    ],
)
def test_language(text, language):
    assert [quote.language for quote in find_quotes(text)] == [language]

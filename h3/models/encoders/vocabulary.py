"""Qwen's tokenizer from a transformers processor's folder, without transformers, whose import takes many seconds."""

import json
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers

# Where Qwen2 cuts text before merging: contractions, words, single digits, punctuation, line ends and spaces.
_CUTS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def read_tokenizer(folder: Path) -> Tokenizer:
    """Tokens that only tokenizer_config.json names, as the release's <d> is, take the next free ids in their order."""
    config = json.loads((folder / "tokenizer_config.json").read_bytes())
    if (folder / "tokenizer.json").exists():
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    elif (folder / "vocab.json").exists():
        tokenizer = Tokenizer(models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt")))
    else:
        raise FileNotFoundError("it has no vocabulary. It needs its tokenizer.json.")
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.normalizer = normalizers.NFC()
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=bool(config.get("add_prefix_space")), use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(_CUTS), "isolated"), as_bytes])

    numbered = config.get("added_tokens_decoder", {})
    tokenizer.add_tokens([AddedToken(**numbered[number]) for number in sorted(numbered, key=int)])
    special = config.get("extra_special_tokens") or config.get("additional_special_tokens") or []
    tokenizer.add_special_tokens(list(special.values() if isinstance(special, dict) else special))
    return tokenizer

"""Tiny random chat models on disk, with a tokenizer and a template of M3's kind."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from h3.expansion.instructions import lesson
from tests.m3.tiny import write_m3

PROCESSOR = transformers.MiniMaxM3VLProcessor
END, THOUGHT = "[e~[", "</mm:think>"
TEMPLATE = (
    "{% for message in messages %}]~b]{{ message.role }}\n"
    "{% if message.content is string %}{{ message.content }}{% else %}"
    "{% for part in message.content %}{{ part.text if part.type == 'text' else ']<]image[>[' }}{% endfor %}"
    "{% endif %}[e~[{% endfor %}]~b]ai\n{{ '<mm:think>' if thinking_mode == 'enabled' else '</mm:think>' }}"
)


def tokenizer():
    """Its tokens span words, so that the rules come to a few dozen."""
    media = [PROCESSOR.IMAGE_TOKEN, PROCESSOR.VIDEO_TOKEN, PROCESSOR.VISION_START_TOKEN, PROCESSOR.VISION_END_TOKEN]
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    core.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=[END, "]~b]", "<mm:think>", THOUGHT, *media],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        max_token_length=40,
        show_progress=False,
    )
    core.train_from_iterator([message.text for message in lesson(False)], trainer)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token=END, chat_template=TEMPLATE)


def write_chat_m3(folder):
    reader = tokenizer()
    pictures, videos = transformers.MiniMaxM3VLImageProcessor(), transformers.MiniMaxM3VLVideoProcessor()
    processor = PROCESSOR(pictures, reader, videos, TEMPLATE)
    processor.save_pretrained(folder)
    tokens = {"image_token": processor.image_token_id, "video_token": processor.video_token_id}
    return write_m3(folder, vocab_size=len(reader), eos_token_id=reader.eos_token_id, **tokens)


def write_chat_llama(folder):
    reader = tokenizer()
    reader.save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=len(reader), eos_token_id=reader.eos_token_id, **sizes)
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return str(folder)

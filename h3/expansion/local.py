"""A chat model in this process: M3 on our decode path, any other on transformers' `generate`."""

import gc
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from h3.config.expansion_settings import ExpansionSettings
from h3.core.paths import typed_path
from h3.errors import CheckpointError, InputError
from h3.expansion.chat import Message, Reply, thinking_switches
from h3.m3 import Decoder, is_m3

M3_TOP_K = 40  # from its model card


class LocalModel:
    def __init__(self, settings: ExpansionSettings) -> None:
        self._settings, name = settings, _located(settings.model or "")
        self._model: Any = None
        try:
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            self._m3 = is_m3(config)
            multimodal = getattr(config, "vision_config", None) is not None
            self._sees = multimodal and settings.vision
            reader = transformers.AutoProcessor if multimodal else transformers.AutoTokenizer
            self._processor = reader.from_pretrained(name, trust_remote_code=False)
            self._tokenizer = getattr(self._processor, "tokenizer", self._processor)
            self._template = None if self._tokenizer is self._processor else self._processor.chat_template
            if not (self._template or self._tokenizer.chat_template):
                raise InputError(f"The expansion model {name} has no chat template. Choose an instruction-tuned one.")
            if settings.draft and not self._m3:
                raise InputError(f"An EAGLE3 draft works only with MiniMax-M3, and {name} is a {config.model_type}.")
            self._context = min(
                settings.context, getattr(config.get_text_config(), "max_position_embeddings", settings.context)
            )
            self._model = self._load(name, multimodal)
        except InputError:
            raise
        except (OSError, ValueError, SafetensorError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise CheckpointError(f"Cannot load the expansion model {name}: {cause}") from error

    def _load(self, name: str, multimodal: bool) -> Any:
        settings = self._settings
        if self._m3:
            draft = settings.draft and _located(settings.draft)
            return Decoder.from_pretrained(name, draft=draft, draft_tokens=settings.draft_tokens, context=self._context)
        kind = transformers.AutoModelForImageTextToText if multimodal else transformers.AutoModelForCausalLM
        # Most CPUs have no fast half-precision products.
        place = {"device_map": "auto", "dtype": "auto"} if torch.cuda.is_available() else {"dtype": torch.float32}
        # On a GPU, transformers would otherwise download kernels from the Hub and run them.
        return kind.from_pretrained(name, trust_remote_code=False, use_kernels=False, **place)

    def reply(self, messages: Sequence[Message], seed: int, pulse: Callable[[], None]) -> Reply:
        settings, inputs = self._settings, self._encode(messages)
        length = inputs["input_ids"].shape[1]
        room = min(settings.max_tokens, self._context - length)
        if room < 1:
            raise InputError(f"Expansion needs over {length:,} tokens, but its context is {self._context:,}.")
        if self._m3:
            generation = self._model.generate(
                inputs,
                max_new_tokens=room,
                temperature=settings.temperature,
                top_p=settings.top_p,
                top_k=M3_TOP_K,
                seed=seed % 2**64,
                on_tokens=lambda count: pulse(),
            )
            tokens, finished = generation.tokens, generation.finished
        else:
            tokens, finished = self._generate(inputs, room, seed % 2**64, pulse)
        blind = not self._sees and any(message.pictures for message in messages)
        notes = (f"{settings.model} takes no pictures, so it wrote the prompt without seeing them.",) if blind else ()
        # Thinking tags may be special tokens, so those cannot be skipped wholesale.
        return Reply(self._plain(self._tokenizer.decode(tokens)), finished, notes)

    def release(self) -> None:
        self._model = None
        gc.collect()
        torch.cuda.empty_cache()

    def _plain(self, text: str) -> str:
        """`text` less the model's control tokens: in a user's words they would end a turn or stand for a picture."""
        added = (token.content for token in self._tokenizer.added_tokens_decoder.values() if token.special)
        media = (getattr(self._processor, name, None) for name in ("image_token", "video_token"))
        for token in filter(None, (*added, *media)):
            if not re.fullmatch(r"</?(?:d|think|mm:think)>", token):
                text = text.replace(token, " ")
        return text

    def _encode(self, messages: Sequence[Message]) -> Any:
        conversation = []
        for message in messages:
            content: Any = self._plain(message.text)
            if self._sees:
                shown = [
                    part
                    for picture in message.pictures
                    for part in ({"type": "text", "text": picture.caption}, {"type": "image", "image": picture.image})
                ]
                content = [*shown, {"type": "text", "text": content}]
            conversation.append({"role": message.role, "content": content})
        return (self._processor if self._sees else self._tokenizer).apply_chat_template(
            conversation,
            chat_template=self._template or self._tokenizer.get_chat_template(),
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            **thinking_switches(self._settings.thinking),
        )

    def _generate(self, inputs: Any, room: int, seed: int, pulse: Callable[[], None]) -> tuple[list[int], bool]:
        def never_stop(ids: torch.Tensor, scores: Any, **_: Any) -> torch.Tensor:
            pulse()
            return ids.new_zeros(len(ids), dtype=torch.bool)

        settings = self._settings
        sampling = {"temperature": settings.temperature, "top_p": settings.top_p} if settings.temperature else {}
        # `generate` takes no generator, so borrow the global ones and put them back.
        with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
            torch.manual_seed(seed)
            output = self._model.generate(
                **inputs.to(self._model.device),
                max_new_tokens=room,
                do_sample=bool(sampling),
                stopping_criteria=transformers.StoppingCriteriaList([never_stop]),
                **sampling,
            )
        tokens = output[0, inputs["input_ids"].shape[1] :].tolist()
        return tokens, len(tokens) < room


def _located(name: str) -> str:
    """A Hub id as it is, or a folder with "~" expanded."""
    if (folder := typed_path(name)).is_dir():
        return str(folder)
    if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name):
        raise CheckpointError(f"Cannot load the expansion model {name}: there is no such folder.")
    return name

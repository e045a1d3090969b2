"""A new vocabulary: byte-level, so that no text is unknown, and with no token across two words."""

from collections.abc import Iterable

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    trainers,
)
from tokenizers.processors import TemplateProcessing
from transformers import PreTrainedTokenizerFast

_SPECIAL = {
    "pad_token": "[PAD]",
    "cls_token": "[CLS]",
    "sep_token": "[SEP]",
    "mask_token": "[MASK]",
}
_WORD = Regex(r" ?[\p{L}\p{M}\p{N}]+| ?\S")
SMALLEST = len(_SPECIAL) + 256


def learn_vocabulary(texts: Iterable[str], size: int, cased: bool) -> PreTrainedTokenizerFast:
    tokenizer = Tokenizer(models.BPE())
    lower = [] if cased else [normalizers.Lowercase()]
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.NFC(), *lower, normalizers.Replace(Regex(r"\s+"), " ")]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Metaspace(" ", "always", split=False),  # a first word is like any other
            pre_tokenizers.Split(_WORD, "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=list(_SPECIAL.values()),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    frame = [(name, tokenizer.token_to_id(name)) for name in ("[CLS]", "[SEP]")]
    tokenizer.post_processor = TemplateProcessing("[CLS] $A [SEP]", special_tokens=frame)
    tokenizer.add_special_tokens([AddedToken("[MASK]", lstrip=True, special=True)])
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, **_SPECIAL)

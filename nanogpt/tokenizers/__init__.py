"""Tokenisers: text and conversations to token ids, and back."""

from .base import Decoder, Message, Tokenizer
from .bpe import BPETokenizer
from .char import CharTokenizer
from .hub import HubTokenizer

__all__ = ["BPETokenizer", "CharTokenizer", "Decoder", "HubTokenizer", "Message", "Tokenizer"]

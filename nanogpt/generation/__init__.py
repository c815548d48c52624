"""Generating text: the cache, sampling, the queue of requests, chat and beam search."""

from .chat import Chat
from .generator import Generator
from .requests import Request
from .results import Beam, Generation, Token

__all__ = ["Beam", "Chat", "Generation", "Generator", "Request", "Token"]

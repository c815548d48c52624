"""Training data: from what users have to a row of tokens."""

lazy from .documents import Data, Documents, as_documents
lazy from .store import TokenStore, tokenize

__all__ = ["Data", "Documents", "TokenStore", "as_documents", "tokenize"]

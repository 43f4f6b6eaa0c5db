"""A stretch of SQL as tokens. Tokens cost a fraction of a parse, and keep the text as its author wrote it."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, pairwise, repeat

from sqlglot import Dialect, Token, Tokenizer, TokenType

_DEPTH = {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1, TokenType.L_BRACKET: 1, TokenType.R_BRACKET: -1}


class Span:
    """Tokens that follow one another in `sql`. `kinds` has the type of each."""

    __slots__ = ("kinds", "sql", "tokens")

    def __init__(self, sql: str, tokens: list[Token], kinds: list[TokenType]) -> None:
        self.sql, self.tokens, self.kinds = sql, tokens, kinds

    @classmethod
    def of(cls, sql: str, dialect: str) -> Span:
        """Raises sqlglot's TokenError for a string or a comment that never ends."""
        tokens = _tokenizer(dialect, threading.get_ident()).tokenize(sql)
        return cls(sql, tokens, [token.token_type for token in tokens])

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, part: slice) -> Span:
        return Span(self.sql, self.tokens[part], self.kinds[part])

    @property
    def text(self) -> str:
        """The SQL from the first token to the last."""
        return self.sql[self.tokens[0].start : self.tokens[-1].end + 1] if self.tokens else ""

    @property
    def is_balanced(self) -> bool:
        """Whether each bracket that opens is closed, and none is closed before."""
        depths = [0, *self._depths()]
        return min(depths) == depths[-1] == 0

    @property
    def depth(self) -> int:
        """The most brackets that are open at once."""
        return max(self._depths(), default=0)

    def cut(self, kind: TokenType) -> tuple[Span, Span]:
        """What stands before the first such token outside brackets, and what after it. Without one, all and nothing."""
        at = next(self._outside_brackets(kind), len(self))
        return self[:at], self[at + 1 :]

    def items(self) -> list[Span]:
        """The parts between the commas that are outside brackets."""
        ends = [-1, *self._outside_brackets(TokenType.COMMA), len(self)]
        return [self[before + 1 : end] for before, end in pairwise(ends)] if self else []

    def _outside_brackets(self, kind: TokenType) -> Iterator[int]:
        depths = list(self._depths()) if kind in self.kinds else []
        return (at for at, depth in enumerate(depths) if depth == 0 and self.kinds[at] is kind)

    def _depths(self) -> Iterator[int]:
        """The number of brackets that are open after each token."""
        return accumulate(map(_DEPTH.get, self.kinds, repeat(0)))


@lru_cache(maxsize=32)
def _tokenizer(dialect: str, thread: int) -> Tokenizer:
    """One for each thread, since it keeps its place. Making one costs a quarter of what a short test's tokens do."""
    return Dialect.get_or_raise(dialect).tokenizer()

"""A stretch of SQL as tokens. Tokens cost a fraction of a parse, and keep the text as its author wrote it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import sqlglot
from sqlglot import Token, TokenType

_DEPTH = {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1, TokenType.L_BRACKET: 1, TokenType.R_BRACKET: -1}


@dataclass(frozen=True)
class Span:
    """Tokens that follow one another in `sql`."""

    sql: str
    tokens: Sequence[Token]

    @classmethod
    def of(cls, sql: str, dialect: str) -> Span:
        """Raises sqlglot's TokenError for a string or a comment that never ends."""
        return cls(sql, sqlglot.tokenize(sql, dialect))

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, part: slice) -> Span:
        return Span(self.sql, self.tokens[part])

    @property
    def text(self) -> str:
        """The SQL from the first token to the last."""
        return self.sql[self.tokens[0].start : self.tokens[-1].end + 1] if self.tokens else ""

    @property
    def kinds(self) -> list[TokenType]:
        """The type of each token."""
        return [token.token_type for token in self.tokens]

    @property
    def is_balanced(self) -> bool:
        """Whether each bracket that opens is closed, and none is closed before."""
        depths = [0, *(depth for _, depth in self._depths())]
        return min(depths) == depths[-1] == 0

    @property
    def depth(self) -> int:
        """The most brackets that are open at once."""
        return max((depth for _, depth in self._depths()), default=0)

    def cut(self, kind: TokenType) -> tuple[Span, Span]:
        """What stands before the first such token outside brackets, and what after it. Without one, all and nothing."""
        at = next(self._outside_brackets(kind), len(self))
        return self[:at], self[at + 1 :]

    def items(self) -> list[Span]:
        """The parts between the commas that are outside brackets."""
        ends = [-1, *self._outside_brackets(TokenType.COMMA), len(self)]
        return [self[before + 1 : end] for before, end in pairwise(ends)] if self else []

    def _outside_brackets(self, kind: TokenType) -> Iterator[int]:
        return (at for at, depth in self._depths() if depth == 0 and self.tokens[at].token_type is kind)

    def _depths(self) -> Iterator[tuple[int, int]]:
        """Each token's place, and the number of brackets that are open after it."""
        depth = 0
        for at, token in enumerate(self.tokens):
            depth += _DEPTH.get(token.token_type, 0)
            yield at, depth

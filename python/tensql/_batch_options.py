"""The arguments of `Frame.batches`, checked and in the form that the engine takes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tensql._arguments import whole_number
from tensql._native import Error

_WINDOW = "128MB"


@dataclass(frozen=True)
class Options:
    """The fills are numbers as text: one for all columns, or some by column. A window means blocks."""

    size: int
    fill: str | None
    fills: dict[str, str]
    side: str
    masks: bool
    bucket_by: str | None
    drop_last: bool
    shard: tuple[int, int]
    even: bool
    shuffle: bool
    window: str | None
    max_tokens: int | None
    sequence: int | None
    sequence_by: str | None
    pack: tuple[str, int] | None

    @staticmethod
    def checked(
        *,
        size: Any,
        pad_value: Any,
        side: Any,
        masks: Any,
        bucket_by: Any,
        drop_last: Any,
        shard: Any,
        even: Any,
        shuffle: Any,
        window: Any,
        max_tokens: Any,
        sequence: Any,
        sequence_by: Any,
        pack: Any,
    ) -> Options:
        by_column = pad_value if isinstance(pad_value, Mapping) else {}
        return Options(
            size=whole_number("size", size, 1),
            fill=None if pad_value is None or pad_value is by_column else _number_text(pad_value),
            fills={name: _number_text(value) for name, value in by_column.items()},
            side=str(side),
            masks=bool(masks),
            bucket_by=_column("bucket_by", bucket_by),
            drop_last=bool(drop_last),
            shard=(0, 1) if shard is None else _shard(shard),
            even=bool(even),
            shuffle=bool(shuffle),
            window=_window(shuffle, window),
            max_tokens=None if max_tokens is None else whole_number("max_tokens", max_tokens, 1),
            sequence=None if sequence is None else whole_number("sequence", sequence, 1),
            sequence_by=_column("sequence_by", sequence_by),
            pack=None if pack is None else _pack(pack),
        )


def _column(option: str, name: Any) -> str | None:
    if not isinstance(name, str | None):
        raise Error(f"{option} must be a column's name, not {name!r}")
    return name


def _window(shuffle: Any, window: Any) -> str | None:
    if not isinstance(shuffle, str) and (not shuffle or shuffle == 1):
        if window is not None:
            raise Error("window is for shuffle='blocks'")
        return None
    if shuffle != "blocks":
        raise Error(f"shuffle is True, False or 'blocks', not {shuffle!r}")
    if window is None or isinstance(window, str):
        return _WINDOW if window is None else window
    return str(whole_number("window", window, 1))


def _pack(pack: Any) -> tuple[str, int]:
    if not isinstance(pack, tuple | list) or len(pack) != 2 or not isinstance(pack[0], str):
        raise Error(f"pack must be (dimension, length), such as ('pos', 1024), not {pack!r}")
    return pack[0], whole_number("the length to pack", pack[1], 1)


def _shard(shard: Any) -> tuple[int, int]:
    if not isinstance(shard, tuple | list) or len(shard) != 2:
        raise Error(f"shard must be (rank, world_size), not {shard!r}")
    world_size = whole_number("the shard's world_size", shard[1], 1)
    return whole_number("the shard's rank", shard[0], 0, world_size - 1), world_size


def _number_text(value: Any) -> str:
    """A number as text, which keeps every 64-bit integer and float exact."""
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    if not isinstance(number, int | float):
        raise Error(f"pad_value must be a number, not {value!r}")
    return repr(number).lower()

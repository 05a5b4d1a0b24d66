"""Pins a batch's tensors, and moves them to a device."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tensql._extras import extra
from tensql._native import Error


@dataclass(frozen=True)
class Placement:
    pin: bool
    device: Any

    @staticmethod
    def checked(format: str, pin: bool, device: Any) -> Placement | None:
        """`None` if tensors stay as they are made."""
        if not pin and device is None:
            return None
        if format != "torch":
            raise Error("pin_memory and device need format='torch'")
        torch = extra("torch")
        accelerator = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
        if pin and accelerator is None:
            raise Error("pin_memory needs an accelerator such as a GPU, and torch finds none")
        if device is None:
            return Placement(True, None)
        try:
            return Placement(bool(pin), torch.empty(0, device=device).device)
        # Which of these torch raises depends on how it was built.
        except (RuntimeError, AssertionError, TypeError, ImportError) as error:
            raise Error(f"cannot use the device {device!r}: {str(error).splitlines()[0]}") from None

    def check_in_worker(self) -> None:
        if self.pin or self.device.type != "cpu":
            raise Error(
                "pin_memory and device do not work in a DataLoader's worker; "
                "give pin_memory=True to the DataLoader, and move each batch in the training loop"
            )

    def apply(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.apply(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.apply(item) for item in value]
        if not hasattr(value, "pin_memory"):
            return value
        value = value.pin_memory() if self.pin else value
        # torch keeps pinned memory from reuse until a copy from it has ended.
        return value if self.device is None else value.to(self.device, non_blocking=self.pin)

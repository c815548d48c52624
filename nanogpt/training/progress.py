"""The progress bar."""

from __future__ import annotations

from ..history import History


class ProgressBar:
    def __init__(self, steps: int, shown: bool) -> None:
        from tqdm import tqdm

        layout = "{percentage:3.0f}%|{bar}| {n}/{total} [{elapsed}<{remaining}{postfix}]"
        self._bar = tqdm(total=steps, disable=not shown, bar_format=layout, mininterval=0.25)

    def __enter__(self) -> ProgressBar:
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.close()

    def advance(self, history: History | None = None) -> None:
        """Counts a step, and shows the history's last figures."""
        if history:
            validation = history.validation_loss
            figures = [f"loss {history[-1].loss:.3f}"]
            figures += [] if validation is None else [f"validation {validation:.3f}"]
            figures += [f"{history[-1].tokens_per_second:,.0f} tokens/s"]
            self._bar.set_postfix_str(", ".join(figures), refresh=False)
        self._bar.update()

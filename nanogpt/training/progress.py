"""The progress bar: a widget in a notebook that has ipywidgets, and a line of text elsewhere."""

import math
import warnings

lazy from tqdm.auto import tqdm

from ..history import History

TICKS = 10**6


class ProgressBar:
    def __init__(self, shown: bool, steps: float, done: int) -> None:
        self._bar = None
        self._of = "" if steps == math.inf else f"/{steps}"
        if shown:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # that there is no ipywidgets
            layout = "{percentage:3.0f}%|{bar}| {desc} [{elapsed}<{remaining}{postfix}]"
            self._bar = tqdm(
                total=TICKS,
                initial=int(TICKS * min(done / steps, 1)),
                bar_format=layout,
                mininterval=0.25,
            )

    def __enter__(self) -> ProgressBar:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def note(self, text: str) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(text)

    def show(self, done: int, share: float, history: History | None) -> None:
        if self._bar is None:
            return
        if history:
            validation = history.validation_loss
            figures = [f"loss {history[-1].loss:.3f}"]
            figures += [] if validation is None else [f"validation {validation:.3f}"]
            figures += [f"{history[-1].tokens_per_second:,.0f} tokens/s"]
            self._bar.set_postfix_str(", ".join(figures), refresh=False)
        self._bar.set_description_str(f"{done}{self._of}", refresh=False)
        self._bar.update(int(TICKS * share) - self._bar.n)

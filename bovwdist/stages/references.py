"""Keeping the labelled vectors with a model, for a classifier that compares new ones with them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bovwdist.artifacts.split import Representation
from bovwdist.artifacts.vectors import Block
from bovwdist.engine.executor import Engine
from bovwdist.engine.tasks import Stage, Step, Task
from bovwdist.stages.gram import GRAM_TILE_ROWS
from bovwdist.store.outputs import Output, Result

REFERENCE = Stage("reference", 1, Step.CLASSIFY)


def keep_references(
    engine: Engine, data: Representation, prepare: Callable[[Block, Any], Result], how: object
) -> tuple[Output, ...]:
    """Store the training vectors that a classifier answers from.

    `prepare(block, how)` gives a block's `vectors` in the form that the classifier needs.
    """
    blocks = data.vectors.blocks(np.flatnonzero(data.usable), GRAM_TILE_ROWS)
    return tuple(engine.run(REFERENCE, [Task(prepare, block, how) for block in blocks]))

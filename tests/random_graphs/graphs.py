"""A valid ONNX graph for every seed."""

from random_graphs import arithmetic, layers, layout
from random_graphs.draft import Draft

DRAWS = [
    function
    for family in (arithmetic, layout, layers)
    for function in vars(family).values()
    for _ in range(getattr(function, "weight", 0))
]


def random_draft(seed):
    draft = Draft(seed)
    remaining = draft.random.randint(2, 8)
    while remaining:
        remaining -= draft.attempt(draft.choice(DRAWS))
    return draft

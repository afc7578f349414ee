"""What the ways to extend a draft share. Each adds a node or a few, and returns the result."""

from random_graphs.draft import F32, need

RANKED = range(1, 7)


def draw(weight=1):
    """Marks a way to extend a draft, and says how often it is tried."""

    def mark(function):
        function.weight = weight
        return function

    return mark


def rounded(bound):
    return {"exact": False, "bound": bound}


def number(g, value, dtype=F32):
    return g.constant(value, dtype)


def any_axis(g, x):
    return g.choice(range(x.rank))


def some_axes(g, axes):
    need(axes)
    return g.random.sample(axes, g.random.randint(1, len(axes)))


def at_least_one(g, x):
    return g.add("Add", [g.add("Abs", [x]), number(g, 1, x.dtype)], {"bound": x.bound + 1})

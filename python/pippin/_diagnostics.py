"""Notes and errors: each is its whole text, with the parts of that as attributes."""

Parts = tuple[str, str, str, str, str, str]  # The text, and then the attributes below.


class _HasParts:
    id: str
    severity: str
    place: str
    cause: str
    fix: str

    def _take(self, parts: Parts) -> None:
        self.id, self.severity, self.place, self.cause, self.fix = parts[1:]


class Diagnostic(_HasParts, str):
    """Something that the user should hear, which did not stop the work."""

    @classmethod
    def from_parts(cls, parts: Parts) -> "Diagnostic":
        note = cls(parts[0])
        note._take(parts)
        return note


class Error(_HasParts, ValueError):
    """Bad input or usage."""

    __module__ = "pippin"

    def __init__(self, message: str = "") -> None:
        super().__init__(message)
        cause, _, fix = message.partition("\n  help: ")
        self._take((message, "bad-input", "error", "", cause, fix))

    @classmethod
    def from_parts(cls, parts: Parts) -> "Error":
        error = cls(parts[0])
        error._take(parts)
        return error

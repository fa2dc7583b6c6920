"""A Griffe extension for the API reference."""

import griffe


class HideDataclassConstructors(griffe.Extension):
    """Structures are built by their ``from_`` methods: their fields are no public signature."""

    def on_class(self, *, cls: griffe.Class, **_: object) -> None:
        if "dataclass" in cls.labels:
            cls.members.pop("__init__", None)

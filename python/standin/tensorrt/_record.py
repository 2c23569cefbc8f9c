"""What only TensorRT's interface knows of an engine. NvInfer.h reads the same keys of its metadata."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from tensorrt._enums import HardwareCompatibilityLevel, ProfilingVerbosity

_PREFIX = "tensorrt."


@dataclass
class Record:
    """The defaults are for the engines of kiln's own tools."""

    # Each is stored as JSON under its name.
    verbosity: int = int(ProfilingVerbosity.DETAILED)
    compatibility: int = int(HardwareCompatibilityLevel.NONE)
    tactic_sources: int = 0
    roles: list[tuple[str, str, str]] = field(default_factory=list)  # layer, role and weight
    refittable: list[str] | None = None  # if not all weights
    # These have a key for each tensor, with a text that only `aliases` uses.
    debug: dict[str, str] = field(default_factory=dict)
    hidden: dict[str, str] = field(default_factory=dict)  # outputs only to kiln
    on_host: dict[str, str] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)  # the input that an output updates

    def to_metadata(self) -> dict[str, str]:
        metadata: dict[str, str] = {}
        for name, value in vars(self).items():
            if isinstance(value, dict):
                metadata |= {f"{_PREFIX}{name}.{tensor}": text for tensor, text in value.items()}
            else:
                metadata[_PREFIX + name] = json.dumps(value)
        return metadata

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> "Record":
        record = cls()
        for name, value in vars(record).items():
            if isinstance(value, dict):
                start = f"{_PREFIX}{name}."
                value.update(
                    {key.removeprefix(start): text for key, text in metadata.items() if key.startswith(start)}
                )
            elif _PREFIX + name in metadata:
                setattr(record, name, json.loads(metadata[_PREFIX + name]))
        return record

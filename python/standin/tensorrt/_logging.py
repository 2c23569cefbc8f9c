"""Loggers, and TensorRT's way of failing: a message to the logger, and False or None to the caller."""

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Concatenate, ParamSpec, TypeVar

from kiln import Error, _native
from tensorrt import _enums
from tensorrt._basics import Scoped
from tensorrt._enums import ErrorCodeTRT, Severity

_SEVERITIES = {
    "debug": Severity.VERBOSE,
    "info": Severity.INFO,
    "warning": Severity.WARNING,
    "error": Severity.ERROR,
}


class ILogger(Scoped):
    Severity = _enums.Severity
    INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = _enums.Severity

    def log(self, severity: Any, msg: str) -> None:
        raise NotImplementedError("a subclass of ILogger defines log()")


class Logger(ILogger):
    def __init__(self, min_severity: Any = Severity.WARNING) -> None:
        self.min_severity = min_severity

    def log(self, severity: Any, msg: str) -> None:
        if int(severity) <= int(self.min_severity):
            print(f"[TRT] [{'FEWIV'[int(severity)]}] {msg}", file=sys.stderr)


class IErrorRecorder:
    MAX_DESC_LENGTH = 127

    def report_error(self, val: Any, desc: str) -> bool:
        raise NotImplementedError("a subclass of IErrorRecorder defines report_error()")


class Logged(Scoped):
    """An object with a logger. It has only TensorRT's attributes, so that no setting is silently stored."""

    logger: ILogger
    # Takes the errors instead of the logger, also from the objects that this one goes on to make.
    error_recorder: IErrorRecorder | None = None

    def __setattr__(self, name: str, value: object) -> None:
        if not (name.startswith("_") or name == "logger" or hasattr(type(self), name)):
            raise AttributeError(f"kiln's {type(self).__name__} has no setting '{name}'")
        super().__setattr__(name, value)

    def _descend_from(self, parent: "Logged") -> None:
        self.logger, self.error_recorder = parent.logger, parent.error_recorder

    def _report(self, message: str) -> None:
        if self.error_recorder is None:
            self.logger.log(Severity.ERROR, message)
        else:
            self.error_recorder.report_error(ErrorCodeTRT.UNSPECIFIED_ERROR, message)

    def _hint(self, what: str, why: str) -> None:
        self.logger.log(Severity.WARNING, f"{what} has no effect in kiln: {why}")


class Hint:
    """A setting that changes nothing in kiln, and says so when it leaves its default."""

    def __init__(self, default: Any, why: str) -> None:
        self._default, self._why = default, why

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, holder: Logged | None, owner: type) -> Any:
        return self if holder is None else vars(holder).get(self._name, self._default)

    def __set__(self, holder: Logged, value: Any) -> None:
        if value != self._default:
            holder._hint(self._name, self._why)
        vars(holder)[self._name] = value


class Refused(Hint):
    """A setting that kiln cannot honour, and so raises for when it leaves its default."""

    def __set__(self, holder: Logged, value: Any) -> None:
        if value != self._default:
            raise Error(f"{self._name} cannot be set: {self._why}")


class ThreadCount(Hint):
    def __set__(self, holder: Logged, value: Any) -> None:
        if value < 1:
            holder._report(f"{self._name} must be at least 1, not {value}")
        else:
            super().__set__(holder, value)


Self = TypeVar("Self", bound=Logged)
P = ParamSpec("P")


def reports(
    failure: Any,
) -> Callable[[Callable[Concatenate[Self, P], Any]], Callable[..., Any]]:
    """Makes a method log an Error and return `failure` instead."""

    def decorate(method: Callable[Concatenate[Self, P], Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def reporting(self: Self, /, *arguments: P.args, **keywords: P.kwargs) -> Any:
            try:
                return method(self, *arguments, **keywords)
            except Error as error:
                self._report(f"{type(self).__name__}.{method.__name__}: {error}")
                return failure

        return reporting

    return decorate


_collectors: list[ILogger] = []
_collectors_lock = threading.Lock()


@contextmanager
def library_log(logger: ILogger) -> Iterator[None]:
    """Gives `logger` what the library says meanwhile."""
    with _collectors_lock:
        _collectors.append(logger)
        _native.collect_log(True)
    try:
        yield
    finally:
        with _collectors_lock:
            _collectors.remove(logger)
            _native.collect_log(bool(_collectors))
        for level, message in _native.take_log():
            logger.log(_SEVERITIES[level.name], message)

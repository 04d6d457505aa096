"""Inert modules in place of packages that only plot, log or show progress."""

import dis
import sys
import tempfile
import types
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NoReturn

from tpuready.records.failures import Raised
from tpuready.records.gaps import GapCode
from tpuready.rehearsal import frames
from tpuready.rehearsal.data import outcome
from tpuready.rehearsal.failures import Unavailable
from tpuready.rehearsal.session import Session

TRACKERS = {"wandb", "mlflow", "neptune", "comet_ml", "clearml", "aim", "trackio", "swanlab", "dvclive", "codecarbon"}
"""These are replaced even where they are installed, since they would sign in and send."""
_PROGRESS = {"tqdm", "alive_progress", "fastprogress", "progressbar"}
_BARS = {"tqdm", "tqdm_notebook", "alive_it", "progress_bar", "master_bar", "progressbar"}
_DISPLAYS = {
    *("matplotlib", "mpl_toolkits", "seaborn", "plotly", "bokeh", "altair", "livelossplot", "visualkeras", "wordcloud"),
    *("missingno", "scikitplot", "treescope", "ipywidgets", "tensorboardX", "loguru", "coloredlogs", "jax_smi"),
}
_RUN_NAME = "rehearsal"
_NAMES_OF_A_RUN = {"id", "name", "run_id", "run_name", "experiment_id", "url", "project", "entity"}
PACKAGES = TRACKERS | _PROGRESS | _DISPLAYS


class Inert:
    """Takes every call and does nothing. Asked for a real value, it ends the check without blaming the program."""

    _package = "a package"
    _session: Session | None = None
    _name = ""
    _items: Any = None
    """What a progress bar was wrapped around."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """The program's subclasses pass on their arguments."""

    def _another(self, *args: Any, **kwargs: Any) -> "Inert":
        return inert(self._session, self._package)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and not name.startswith("_implements_"):  # Keras 2 asks that of its callbacks
            raise AttributeError(name)
        if name == "trange":
            return lambda *numbers, **options: self.tqdm(range(*numbers))
        if name == "pandas" and self._package == "tqdm":
            return _add_to_pandas
        if self._package in TRACKERS and name in _NAMES_OF_A_RUN:
            return _RUN_NAME
        if self._package in TRACKERS and name in ("generate_id", "get_url"):
            return lambda *args, **options: _RUN_NAME
        member = self._another()
        member._name = name
        return member

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs and isinstance(args[0], types.FunctionType | type):
            return args[0]  # a decorator
        result = self._another()
        if self._package in _PROGRESS and self._name in _BARS:
            result._items = args[0] if args else kwargs.get("iterable")
        return result

    def __iter__(self) -> Iterator[Any]:
        if self._items is not None:
            return iter(self._items)
        if not (count := _names_to_fill(sys._getframe(1))):
            self._say_guessed()
        return iter([self._another() for _ in range(count)])

    def _say_guessed(self) -> None:
        if self._session:
            self._session.gap(GapCode.MADE_UP, "", "inert", f"{self._package}; {advice(self._package)}")

    def __eq__(self, other: object) -> bool:
        self._say_guessed()
        return self is other

    __hash__ = object.__hash__

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, Inert)

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type]:
        return (Inert,)

    def __bool__(self) -> bool:
        """A run or a bar is true, as the real one is. What one of their attributes holds is not known."""
        if self._package in TRACKERS | _PROGRESS and not self._name:
            return True
        self._say_guessed()
        return False

    def __exit__(self, *error: Any) -> None:
        return None

    def __enter__(self) -> "Inert":
        return self

    def __format__(self, specification: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return f"<Inert {self._package}>"

    def _no_value(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Unavailable(_why(self._package))

    __getitem__ = __setitem__ = __neg__ = __add__ = __radd__ = __sub__ = __rsub__ = __or__ = __ror__ = _another
    __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _another
    __array__ = __index__ = __float__ = __fspath__ = __lt__ = __le__ = __gt__ = __ge__ = _no_value


def inert(session: Session | None, package: str) -> Inert:
    """Make an inert object that knows its package."""
    made = Inert()
    made._session, made._package = session, package
    return made


def advice(package: str) -> str:
    """Say what to do about a value that an inert package cannot give."""
    return "give that value in the program itself" if package in TRACKERS else "install that package"


def describe(session: Session, error: BaseException, raised: Raised) -> Raised:
    """Hold no failure against the program if an operation on its line, or a library, has refused an inert object."""
    values = [getattr(error, "obj", None)]
    if isinstance(error, TypeError) and raised.origin == "user":
        values += outcome.read_on_failing_line(session, error).values()
    elif isinstance(error, TypeError | ValueError) and raised.origin != "user":
        *_, innermost = frames.entries(error.__traceback__)
        values += innermost.tb_frame.f_locals.values()
    for value in values:
        if issubclass(type(value), Inert | Module) and not raised.withheld:
            package = value.__name__.partition(".")[0] if isinstance(value, Module) else getattr(value, "_package", "")
            return replace(raised, withheld=_why(package))
    return raised


def _why(package: str) -> str:
    return f"it needs a value from {package}, which is inert in this check; {advice(package)}"


def _add_to_pandas(*args: Any, **options: Any) -> None:
    """Add the methods that `tqdm.pandas` does."""
    import pandas

    for kind in (pandas.DataFrame, pandas.Series):
        kind.progress_apply, kind.progress_map = kind.apply, kind.map


def _names_to_fill(frame: types.FrameType) -> int:
    """Return how many values the caller unpacks, as in `figure, axes = plt.subplots()`. A loop gets none."""
    current = next(each for each in dis.get_instructions(frame.f_code) if each.offset >= frame.f_lasti)
    return current.argval if current.opname == "UNPACK_SEQUENCE" else 0


class _Settings(dict[str, Any]):
    """The `config` of a tracker's run, which programs read their own settings back from."""

    __setattr__ = dict.__setitem__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __missing__(self, name: str) -> NoReturn:
        raise Unavailable(f"it reads the setting `{name}`, which only a sweep gives; pass it in `config` for the check")

    def update(self, settings: Any = (), allow_val_change: bool = False, **more: Any) -> None:  # type: ignore[override]
        if isinstance(settings, Mapping):
            super().update(settings)
        elif hasattr(settings, "to_dict"):
            super().update(settings.to_dict())
        else:
            super().update(getattr(settings, "__dict__", {}))

    def as_dict(self) -> dict[str, Any]:
        return dict(self)


class Module(types.ModuleType):
    """A package, or a part of one, whose every name is inert."""

    __version__ = "0"
    __all__: list[str] = []  # noqa: RUF012

    def __getattr__(self, name: str) -> Any:
        return getattr(inert(vars(self).get("_session"), self.__name__.partition(".")[0]), name)


def fill(session: Session, module: Module) -> None:
    """List a package as replaced, and give a tracker what programs read back from it."""
    vars(module).update(_session=session)
    if "." in module.__name__:
        return
    why = "logs nowhere in a check" if module.__name__ in TRACKERS else "is not installed"
    session.gap(GapCode.MADE_UP, f"{module.__name__} {why}, and was replaced by a module that does nothing")
    if module.__name__ not in ("wandb", "trackio", "swanlab"):
        return
    run, settings = inert(session, module.__name__), _Settings()
    vars(run).update(config=settings, dir=tempfile.gettempdir(), step=0)

    def init(*args: Any, config: Any = None, **options: Any) -> Inert:
        settings.update(config)
        vars(module).update(run=run)
        return run

    def agent(sweep: Any, function: Any = None, **options: Any) -> None:
        if function:
            function()

    vars(module).update(init=init, agent=agent, config=settings, run=None)

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from . import _runtime
from ._error import Error
from ._generation import Ids, make_request, tokens_of
from ._library import Library, State, quoted
from ._ports import to_array

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Stream:
    """One set of a model's states, from `Model.stream`. One thread may use it at a time."""

    __module__ = "tensorkiln"

    def __init__(self, library: Library) -> None:
        self._library = library
        self._handle = _runtime.Stream(library.handle)
        if not library.states:
            self._handle.close()
            raise Error(
                "the model has no states: no output was found to be the next run's input\n"
                '  help: name the pairs, as in compile(..., states={"h": "hn"}) or `kiln compile --state h=hn`'
            )

    def step(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """As `Model.run`, without the states among the inputs and outputs. If it fails, they stay as they were."""
        ports = self._library.step_ports
        return ports.decode(self._handle.step(ports.encode(feeds), ports.output_dtypes))

    def reset(self) -> None:
        """Makes every state as it was at first: empty if it grows, and otherwise zeros."""
        self._handle.reset()

    def get(self, name: str) -> NDArray[Any]:
        """A copy of the state that is that input."""
        state = self._state(name)
        return self._handle.get(state.number, state.input.dtype)

    def set(self, name: str, value: Any) -> None:
        """Copies an array to the state that is that input."""
        state = self._state(name)
        self._handle.set(state.number, to_array(value, state.input.dtype, f'input "{name}"'))

    def generate(
        self,
        prompt_ids: Ids,
        max_new_tokens: int = 64,
        stop: Ids | int = (),
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        *,
        suppress: Ids | int = (),
        inputs: Mapping[str, Any] | None = None,
    ) -> Iterator[int]:
        """As `Model.generate`, but keeps the cache of the stream's last text, as far as the prompt starts so."""
        library = self._library
        request = make_request(
            library, prompt_ids, max_new_tokens, stop, temperature, top_k, top_p, seed, suppress, inputs
        )
        self._handle.begin(request, True)
        return tokens_of(self._handle, request)

    def _state(self, name: str) -> State:
        if not isinstance(name, str) or name not in self._library.states:
            raise Error(f"the model has no state named {name!r}\n  help: its states are {quoted(self._library.states)}")
        return self._library.states[name]

    def __reduce__(self) -> tuple[Any, ...]:
        raise Error("a stream cannot be pickled or copied\n  help: `get` its states, and `set` those of another")

"""Keep in registers the single numbers that a loop hands from one step to the next.

Through memory, each step would wait three times as long for the one before.
"""

from ppl.backend.codegen.builder import Value
from ppl.backend.codegen.memory import Memory
from ppl.ir.plates import Access, Buffer, Call, Loop, Plate, Store

_Place = tuple[Buffer, int]


def _is_single(access: Access) -> bool:
    return not any(access.strides) and access.table is None and access.computed is None


class Carried:
    """Made before a loop opens. It holds the states, the gradients in them, and sums into buffers outside the loop.

    A view of the states holds those before a step and then, from `step` on, those after it.
    """

    def __init__(self, memory: Memory, loop: Loop) -> None:
        self.memory, self.builder, self._name = memory, memory.builder, loop.name
        self._states: dict[_Place, Value] = {}
        self._sums: dict[_Place, Value] = {}
        self._handed: dict[_Place, Value] = {}
        plates = [part for part in loop.body if isinstance(part, Plate)]
        if len(plates) < len(loop.body) or any(isinstance(step, Call) for plate in plates for step in plate.steps):
            return
        mixed = {access.buffer for plate in plates for access in plate.accesses() if not _is_single(access)}
        for store in (store for plate in plates for store in plate.stores if _is_single(store.access)):
            buffer, start = store.access.buffer, store.access.start
            of_states = buffer.loop is loop.name and buffer.size > buffer.step and buffer not in mixed
            if of_states and store.mode == "set":
                before = buffer, start - buffer.step
                self._states[before] = self.builder.variable(self.builder.reload(self._outside(*before)))
            elif store.mode == "add" and (of_states or (buffer.loop is not loop.name and buffer not in loop.own)):
                self._sums[buffer, start] = self.builder.variable(self.builder.literal(0))

    def _outside(self, buffer: Buffer, start: int) -> Value:
        """Its address at the first step."""
        whole = buffer.parent if buffer.parent and buffer.loop is self._name else buffer
        return self.builder.element(self.memory.buffer(whole), self.memory.integer(start))

    def begin_step(self) -> None:
        b = self.builder
        self._handed = {place: b.reload(variable) for place, variable in self._states.items()}
        for (buffer, start), variable in self._sums.items():
            if buffer.loop is self._name:
                self._handed[buffer, start + buffer.step] = b.reload(variable)
                b.store(b.literal(0), variable)

    def read(self, access: Access, loaded: Value) -> Value:
        """What an access gives, if memory holds `loaded`."""
        place = access.buffer, access.start
        if place not in self._handed:
            return loaded
        return self._handed[place] if place in self._states else loaded + self._handed[place]

    def takes(self, store: Store, value: Value) -> bool:
        """Note a store. True if memory need not have it."""
        b, access = self.builder, store.access
        if not _is_single(access):
            return False
        if store.mode == "set" and (variable := self._states.get((access.buffer, access.start - access.buffer.step))):
            b.store(value, variable)
        elif store.mode == "add" and (variable := self._sums.get((access.buffer, access.start))):
            b.store(b.reload(variable) + value, variable)
            return True
        return False

    def finish(self) -> None:
        for place, variable in self._sums.items():
            pointer = self._outside(*place)
            self.builder.store(self.builder.reload(pointer) + self.builder.reload(variable), pointer)

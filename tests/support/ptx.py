"""Runs the few PTX instructions of the recorder's kernel, a warp at a time, with checked memory."""

import operator
import re

_WARP = 32
_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_ARITHMETIC = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "xor")},
    **{"and": operator.and_, "shr": operator.rshift, "min": min},
    **{"mad": lambda a, b, c: a * b + c, "mov": int, "cvt": int},
}


class Kernel:
    def __init__(self, text):
        text = re.sub(r"//.*", "", text)
        self.memory, self._symbols, self._labels, self._program = {}, {}, {}, []
        for bits, name, count in re.findall(r"\.global .* \.b(\d+) (\w+)\[(\d+)\]", text):
            self._symbols[name] = address = len(self._symbols) + 1 << 24
            self.memory[address] = bytearray(int(bits) // 8 * int(count))
        declared = re.findall(r"\.reg \.(\w+) (.*);", text)
        self._bits = {
            name: int(kind[1:]) if kind != "pred" else 1
            for kind, names in declared
            for name in names.split(", ")
        }
        for line in map(str.strip, text.partition("\n{")[2].splitlines()):
            if line.endswith(":"):
                self._labels[line[:-1]] = len(self._program)
            elif match := re.fullmatch(r"(?:@(!?)(%\w+) )?(\w[\w.]*) ?(.*);", line):
                operands = re.findall(r"\{.*?\}|[^, ]+", match[4])
                self._program.append((bool(match[1]), match[2], match[3].split("."), operands))

    def variable(self, name):
        return self.memory[self._symbols[name]]

    def _bytes(self, address, size):
        start = max(each for each in self.memory if each <= address)
        view = memoryview(self.memory[start])[address - start :][:size]
        assert len(view) == size and address % size == 0, f"bad access at {address:#x}"
        return view

    def _thread(self, registers):
        """Yields at each shuffle: its value and its mask. It is sent its partner's value."""

        def value(word):
            if word[0] == "{":
                low, high = map(value, word[1:-1].split(", "))
                return high << 32 | low
            if word[0] == "[":
                return sum(map(value, word[1:-1].split("+")))
            return int(word, 0) if word[0] in "-0123456789" else registers[word]

        def assign(word, number):
            for name in word.strip("{}").split(", "):
                number, registers[name] = divmod(number, 1 << self._bits[name])

        at = 0
        while True:
            is_negated, guard, (name, *suffixes), operands = self._program[at]
            at += 1
            if guard and bool(registers[guard]) == is_negated:
                continue
            if name == "ret":
                return
            if name == "bra":
                at = self._labels[operands[0]]
                continue
            given, size = [*map(value, operands[1:])], int(suffixes[-1][1:]) // 8
            if name in ("st", "red"):
                place = self._bytes(value(operands[0]), size)
                old = int.from_bytes(place, "little") * (name == "red")
                place[:] = ((old + given[0]) % 256**size).to_bytes(size, "little")
            elif name == "ld" and "global" in suffixes:
                assign(operands[0], int.from_bytes(self._bytes(given[0], size), "little"))
            elif name == "shfl":
                assign(operands[0], (yield given[0], given[1]))
            elif name == "setp":
                half = 256**size // 2 * (suffixes[-1][0] == "s")
                holds = _COMPARISONS[suffixes[0]](
                    *((each + half) % 256**size for each in given[:2])
                )
                assign(operands[0], holds or ("or" in suffixes and given[2]))
            else:
                assign(operands[0], _ARITHMETIC["mov" if name == "ld" else name](*given))

    def launch(self, blocks, threads, **parameters):
        for block in range(blocks):
            for first in range(0, threads, _WARP):
                known = self._symbols | parameters | {"%ctaid.x": block}
                warp = [self._thread(known | {"%tid.x": first + lane}) for lane in range(_WARP)]
                offers = [next(each, None) for each in warp]
                while any(offers):
                    taken = [offers[lane ^ mask][0] for lane, (_, mask) in enumerate(offers)]
                    offers = [_resume(*each) for each in zip(warp, taken, strict=True)]


def _resume(thread, value):
    try:
        return thread.send(value)
    except StopIteration:
        return None

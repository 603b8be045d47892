"""Cycles of Cortex-M4 code on memory without wait states. docs/kernels.md has the rules' sources."""

from capstone import CS_ARCH_ARM, CS_MODE_MCLASS, CS_MODE_THUMB, Cs
from capstone.arm import ARM_OP_MEM

REFILL = 2  # of the pipeline, after a taken branch. Arm gives 1 to 3.

_DECODER = Cs(CS_ARCH_ARM, CS_MODE_THUMB | CS_MODE_MCLASS)
_DECODER.detail = True


def count(code: bytes) -> tuple[int, int]:
    """The instructions and cycles of a straight run of code, without the refill if it ends in a taken branch."""
    instructions = cycles = decoded = 0
    loaded, computed = set(), set()  # the registers that the last instruction gave a value
    for instruction in _DECODER.disasm(code, 0):
        name, operands = instruction.insn_name(), instruction.operands
        memory = next((operand.mem for operand in operands if operand.type == ARM_OP_MEM), None)
        address = {memory.base, memory.index} - {0} if memory else set()
        is_multiple = name.startswith(("ldm", "stm", "push", "pop"))
        is_single = memory is not None and name not in ("ldrd", "strd")
        if name in ("sdiv", "udiv", "tbb", "tbh") or name.startswith("v"):
            raise ValueError(f"no timing for {instruction.mnemonic}")
        if name in ("push", "pop"):
            cycles += 1 + len(operands)
        elif is_multiple:
            address = {operands[0].reg}
            cycles += len(operands)  # the base, and one for each register
        elif is_single:
            is_pipelined = loaded and not loaded & address
            cycles += 1 if is_pipelined or (name.startswith("str") and not memory.index) else 2
        else:
            cycles += 3 if memory else 1
        cycles += bool(computed & address)  # no result is forwarded to an address
        loaded = {operands[0].reg} if is_single and name.startswith("ldr") else set()
        computed = set() if memory or is_multiple else set(instruction.regs_access()[1])
        instructions, decoded = instructions + 1, decoded + instruction.size
    if decoded != len(code):
        raise ValueError(f"cannot decode {code[decoded:].hex()}")
    return instructions, cycles

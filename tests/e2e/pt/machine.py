"""Plays a log on a made-up machine, with a clock, a scheduler and a three-function kernel."""
from .container import Recording
from .encoder import DISABLE, FUP, TIP, TSC_PER_NS, Encoder, Settings
from .steps import Branch, Exec, Map, Steps, Thread

KERNEL_TSC = 900
SLICE = 150  # Branches between migrations.
KERNEL = 0xffffffff81000000
# `call handle; sysretq`, `call handle; iretq` and `ret`.
KERNEL_FUNCTIONS = {
    "enter_by_syscall": bytes.fromhex("e81b000000480f07"),
    "enter_by_interrupt": bytes.fromhex("e80b00000048cf"),
    "handle": bytes.fromhex("c3"),
}


class _Machine:
    def __init__(self, steps: Steps, settings: Settings):
        self.settings = settings
        self.tsc = settings.start_tsc
        self.recording = Recording(settings, steps.program.name)
        self.pids: dict[int, int] = {}
        self.ips: dict[int, int] = {}  # Of the threads that are in user code.
        self.cpu_of: dict[int, int] = {}
        self.encoders: dict[int, Encoder] = {}
        self.turn = 0
        if settings.kernel:
            self.recording.add_kernel(KERNEL, KERNEL_FUNCTIONS)

    def encoder(self, tid: int) -> Encoder:
        key = self.cpu_of[tid] if self.settings.cpus else tid
        if key not in self.encoders:
            self.encoders[key] = Encoder(self.settings)
        self.encoders[key].tsc = self.tsc
        return self.encoders[key]

    def switch(self, tid: int, leaves: bool) -> None:
        self.tsc += KERNEL_TSC
        self.recording.add_switch(self.tsc, self.pids[tid], tid, self.cpu_of[tid], leaves)
        self.tsc += KERNEL_TSC

    def preempt(self, tid: int) -> None:
        if tid in self.ips:
            self.encoder(tid).packet(FUP, self.ips[tid])
            self.encoder(tid).packet(DISABLE, 0)
        self.switch(tid, True)
        del self.cpu_of[tid]

    def schedule(self, tid: int) -> None:
        self.turn += 1
        if tid in self.cpu_of and self.turn % SLICE:
            return
        cpu = (self.cpu_of.get(tid, self.turn) + 1) % self.settings.cpus
        for other in [t for t, its in self.cpu_of.items() if its == cpu or t == tid]:
            self.preempt(other)
        self.cpu_of[tid] = cpu
        self.switch(tid, False)
        if tid in self.ips:
            self.encoder(tid).enable(self.ips[tid])

    def leave(self, branch: Branch) -> None:
        encoder = self.encoder(branch.tid)
        if branch.kind == "interrupt":
            encoder.packet(FUP, branch.source)
        if self.settings.kernel:
            entry = KERNEL + (16 if branch.kind == "interrupt" else 0)
            encoder.packet(TIP, entry)
            encoder.returns.append(entry + 5)
            self.tsc += KERNEL_TSC
            self.encoder(branch.tid).ret(entry + 5)
        else:
            encoder.packet(DISABLE, 0)
        self.tsc += KERNEL_TSC

    def encode(self, branch: Branch) -> None:
        encoder = self.encoder(branch.tid)
        if branch.kind in ("syscall", "interrupt"):
            self.leave(branch)
            return
        if branch.kind == "resume" and self.settings.kernel and encoder.data:
            encoder.packet(TIP, branch.target)
        elif branch.kind == "resume":
            encoder.enable(branch.target)
        elif branch.kind == "cond":
            encoder.condition(branch.target != branch.next)
        elif branch.kind == "ret":
            encoder.ret(branch.target)
        elif branch.kind in ("icall", "ijump"):
            encoder.indirect(branch.target)
        if branch.kind in ("call", "icall") and branch.target != branch.next:
            encoder.returns.append(branch.next)
        encoder.sync_if_due(branch.target)

    def run(self, index: int, branch: Branch) -> None:
        if self.settings.cpus:
            self.schedule(branch.tid)
        self.tsc += branch.instructions * (1 + index % 3)
        self.recording.times_ns[index] = (self.tsc - self.settings.start_tsc) // TSC_PER_NS
        if index not in self.settings.overflow:
            self.encode(branch)
        elif index == self.settings.overflow[-1]:
            self.encoder(branch.tid).overflow(branch.target)
        self.ips.pop(branch.tid, None)
        if branch.target:
            self.ips[branch.tid] = branch.target


def simulate(steps: Steps, settings: Settings = Settings()) -> Recording:
    machine = _Machine(steps, settings)
    recording = machine.recording
    for index, entry in enumerate(steps.log):
        if isinstance(entry, Branch):
            machine.run(index, entry)
            continue
        if isinstance(entry, Thread):
            machine.pids[entry.tid] = entry.pid
            recording.add_thread(machine.tsc, entry)
        elif isinstance(entry, Map):
            recording.add_map(machine.tsc, entry)
        elif isinstance(entry, Exec):
            recording.add_exec(machine.tsc, entry.pid)
        machine.tsc += KERNEL_TSC
    for key, encoder in machine.encoders.items():
        encoder.flush()
        recording.streams[key] = bytes(encoder.data)
        recording.stamps[key] = encoder.stamps
    recording.end_tsc = machine.tsc + KERNEL_TSC
    return recording
